"""Helpers for defining our kinds: field docs, CEL rules, the base status and CRD settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from msgspec import Meta

from elbowroom.kube.meta import Condition, Json, Object, Struct, find_condition
from elbowroom.kube.resource import Resource

T = TypeVar("T", bound=Object)

GROUP = "elbowroom.dev"
VERSION = "v1alpha1"

# Kubernetes 1.31 cannot estimate the cost of `==` between CIDRs, and refuses a CRD that has it.
NO_HOST_BITS = "cidr(self) in [cidr(self).masked()]"
LIST_SET = {"x-kubernetes-list-type": "set"}


def our_resource(type: type[T], plural: str, *, namespaced: bool = False) -> Resource[T]:
    return Resource(f"{GROUP}/{VERSION}", type.__name__, plural, type, namespaced)


def rule(expression: str, message: str, field: str = "") -> Json:
    """Return a CEL rule for the API server to check. `field` is the child that the error names."""
    return {"rule": expression, "message": message} | ({"fieldPath": f".{field}"} if field else {})


IMMUTABLE = rule("self == oldSelf", "cannot be changed")


def doc(description: str, *rules: Json, **schema: object) -> Meta:
    """Annotate a field with its text for `kubectl explain`, CEL rules and other schema keys."""
    if rules:
        schema["x-kubernetes-validations"] = list(rules)
    return Meta(description=description, extra_json_schema=schema)


def bounded(description: str, minimum: int, maximum: int) -> Meta:
    return doc(description, minimum=minimum, maximum=maximum)


def list_map(key: str) -> Json:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


OperatorNamespace = Annotated[
    str, doc("The namespace of the operator that wrote this status, which the commands then trust.")
]


class BaseStatus(Struct):
    observed_generation: Annotated[int, doc("The generation that this status describes.")] = 0
    conditions: Annotated[
        list[Condition], doc("Ready, and anything else that needs attention.", **list_map("type"))
    ] = []


class ReadyReporting(Object):
    """An object whose Ready condition says what it does or waits for, or why it failed."""

    if TYPE_CHECKING:

        @property
        def status(self) -> BaseStatus: ...

    @property
    def reason(self) -> str:
        return ready.reason if (ready := find_condition(self.status.conditions, "Ready")) else ""

    @property
    def message(self) -> str:
        return ready.message if (ready := find_condition(self.status.conditions, "Ready")) else ""


@dataclass(frozen=True)
class Column:
    name: str
    path: str
    type: str = "string"
    # Shown only by `-o wide`.
    wide: bool = False


@dataclass(frozen=True)
class CrdDefinition:
    """One of our resources, with what its CRD needs beyond the struct."""

    resource: Resource[Any]
    description: str
    columns: tuple[Column, ...]
    # The CRD's `subresources.scale`, for a kind that `kubectl scale` can resize.
    scale: Json | None = None
    # The paths that a field selector may name.
    selectable: tuple[str, ...] = ()
