"""Resource says where a kind lives in the API, and Query selects some of its objects."""

import builtins
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, Object, OwnerReference

T = TypeVar("T", bound=Object)
View = TypeVar("View", bound=Object)


@dataclass(frozen=True)
class Resource(Generic[T]):
    api_version: str
    kind: str
    plural: str
    type: type[T]
    namespaced: bool = False
    # Tells the structs of one kind apart in snapshot files, so it must never change. Empty: `kind`.
    view: str = ""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def type_meta(self) -> Json:
        return {"apiVersion": self.api_version, "kind": self.kind}

    def viewed_as(self, struct: builtins.type[View], view: str = "") -> "Resource[View]":
        """Return the same resource, decoded into another struct."""
        return Resource(self.api_version, self.kind, self.plural, struct, self.namespaced, view)

    def owner(self, item: Object) -> OwnerReference:
        """Return the ownerReference for an object that `item` controls."""
        return OwnerReference(self.api_version, self.kind, item.name, item.uid, controller=True)

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if self.namespaced and namespace:
            parts += ["namespaces", _segment(namespace)]
        parts += [self.plural, _segment(name), subresource]
        return "/".join(filter(None, parts))


def _segment(text: str) -> str:
    if text in (".", ".."):
        raise BadInput(f"{text!r} is not a valid name")
    return quote(text, safe="")


@dataclass(frozen=True)
class Query(Generic[T]):
    """Selects objects alike from a server, a cache or a file. Equal queries share one cache."""

    resource: Resource[T]
    namespace: str = ""
    name: str = ""
    # A client-side filter, for what the server cannot select by.
    keep: Callable[[T], bool] | None = None
    # A field selector, which only a server applies.
    fields: str = ""
    # For another project's kind, which most clusters do not serve. Its server may also be down.
    gate: "Gate | None" = None
    # A label selector, which only a server applies.
    labels: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.resource.plural}{'/' if self.name else ''}{self.name}{where}"

    @property
    def parameters(self) -> dict[str, str]:
        fields = ",".join(filter(None, (self.name and f"metadata.name={self.name}", self.fields)))
        selectors = {"fieldSelector": fields, "labelSelector": self.labels}
        return {name: text for name, text in selectors.items() if text}

    def covers(self, namespace: str, name: str) -> bool:
        return self.namespace in ("", namespace) and self.name in ("", name)

    def keeps(self, item: T) -> bool:
        return self.keep is None or self.keep(item)


@dataclass(frozen=True)
class Gate:
    """Has a query read only while another one has objects. Until then it counts as empty."""

    query: Query[Any]
    # Read it only while the other one has none instead.
    inverted: bool = False

    def is_open(self, objects: Sized) -> bool:
        return bool(len(objects)) != self.inverted
