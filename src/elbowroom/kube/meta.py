"""What all objects share: metadata, conditions, timestamps and decoding."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
from msgspec import Meta

from elbowroom.kube import intern, jsontext
from elbowroom.kube.errors import BadInput

T = TypeVar("T")
AnyCondition = TypeVar("AnyCondition", bound="Condition")
Json = dict[str, Any]
# The start of the UID of an object that exists only in a simulation.
PLANNED = "planned/"

_TIME_FIELDS = {"creationTimestamp", "deletionTimestamp", "acquireTime", "renewTime"}
_TIME_FIELDS |= {"lastTransitionTime", "lastPhaseTransitionTime"}
# Kubernetes writes years that Python does not have. Each is read as the nearest valid datetime.
_BEYOND_DATETIME = re.compile(
    r"(?:(-[0-9]+|0000)|[0-9]{5,})-[0-9]{2}-[0-9]{2}T[0-9:.]+(?:Z|[+-][0-9:]{5})"
)
_EARLIEST, _LATEST = "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"
# As for metav1.Condition. A message that quotes a tenant must not make a status too large to store.
_MAX_MESSAGE_LENGTH = 32768
# A second copy of the whole object, which nothing here reads.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Struct(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Base of all wire types. Fields that a subclass does not name are skipped when decoding."""


class OwnerReference(Struct):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Struct):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    def __post_init__(self) -> None:
        if _LAST_APPLIED in self.annotations:
            del self.annotations[_LAST_APPLIED]


class Object(Struct):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone for a cluster-scoped object."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name

    @property
    def version(self) -> int:
        """The resourceVersion as a number, which orders the writes to one resource."""
        return int(self.metadata.resource_version or 0)

    @property
    def creation_order(self) -> tuple[str, str]:
        """A sort key that puts the oldest first."""
        return str(self.metadata.creation_timestamp), self.name

    @property
    def is_planned(self) -> bool:
        return self.metadata.uid.startswith(PLANNED)

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    def compact(self) -> None:
        """Intern the fields, to save memory. Called on each object of a list or watch."""
        # Interning is optional, so a field that holds very deep JSON goes without it.
        try:
            intern.with_shared_text(self)
        except RecursionError:
            return


class Condition(Struct):
    type: Annotated[str, Meta(description="What the condition is about.")]
    status: Annotated[Literal["True", "False", "Unknown"], Meta(description="Whether it holds.")]
    reason: Annotated[str, Meta(description="A stable word for programs.")] = ""
    message: Annotated[str, Meta(description="The cause and the next step.")] = ""
    last_transition_time: Annotated[
        datetime | None, Meta(description="When the status last changed.")
    ] = None
    observed_generation: Annotated[int, Meta(description="The generation that was judged.")] = 0

    @classmethod
    def of(cls, type: str, holds: bool, reason: str, message: str) -> Self:
        return cls(type, "True" if holds else "False", reason, message[:_MAX_MESSAGE_LENGTH])


class BuiltInCondition(Condition):
    """A condition of a built-in kind, where the API server accepts any `status`."""

    status: str  # type: ignore[assignment]


def find_condition(conditions: Iterable[Condition], type: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == type), None)


def stamp_conditions(
    desired: Iterable[AnyCondition], current: Iterable[Condition], generation: int, now: datetime
) -> list[AnyCondition]:
    """Set the generation and the time. An unchanged status keeps its time, to avoid a write."""
    since = {(old.type, old.status): old.last_transition_time for old in current}
    return [
        msgspec.structs.replace(
            new,
            last_transition_time=since.get((new.type, new.status)) or now.replace(microsecond=0),
            observed_generation=generation,
        )
        for new in desired
    ]


def utc_now() -> datetime:
    return datetime.now(UTC)


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def decode(data: bytes | msgspec.Raw, type: type[T]) -> T:
    """Decode JSON as Kubernetes does. Whatever the text, raise only msgspec.DecodeError."""
    try:
        try:
            return msgspec.json.decode(data, type=type)
        except msgspec.ValidationError:
            raise
        except jsontext.DECODE_ERRORS:
            return msgspec.json.decode(jsontext.repaired(data), type=type)
    except msgspec.ValidationError:
        return convert(jsontext.values(data), type)


def convert(value: object, type: type[T]) -> T:
    """Convert to `type`. As in Kubernetes, null counts as absent, and a time may have any year."""
    return msgspec.convert(_normalized(value, jsontext.KEPT_DEPTH), type)


def _normalized(value: object, levels: int, field: str = "") -> object:
    if isinstance(value, dict | list) and not levels:
        return None
    if isinstance(value, dict):
        return {k: _normalized(x, levels - 1, k) for k, x in value.items() if x is not None}
    if isinstance(value, list):
        return [_normalized(item, levels - 1) for item in value]
    if field in _TIME_FIELDS and (beyond := _BEYOND_DATETIME.fullmatch(str(value))):
        return _EARLIEST if beyond[1] else _LATEST
    return value


@contextlib.contextmanager
def naming_object(item: Object) -> Iterator[None]:
    """Prefix a BadInput with the object's name. A file, unlike etcd, may hold a bad quantity."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{type(item).__name__} {item.key}: {error}") from None
