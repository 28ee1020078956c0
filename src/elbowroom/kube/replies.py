"""Decodes what the API server sends: objects, the pages of a list, and watch events."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

import msgspec

from elbowroom.kube import errors, meta
from elbowroom.kube.manifests import field_error
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Query
from elbowroom.kube.transport import status_error

T = TypeVar("T", bound=Object)
Reply = TypeVar("Reply")

_LONGEST_HEAD = 4096


@dataclass(frozen=True)
class Unreadable:
    """An object that does not fit its struct. It is reported, and stops no other."""

    object: Object
    problem: str


@dataclass
class Listing(Generic[T]):
    version: int = 0
    items: list[T] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    # False for the later pages of a list.
    first: bool = True


@dataclass(slots=True)
class Change(Generic[T]):
    """One watch event. A bookmark has a version and no object."""

    version: int
    object: T | Unreadable | None
    deleted: bool = False


class _ListMeta(meta.Struct):
    resource_version: int | str = 0
    next: str = msgspec.field(name="continue", default="")


class _Page(meta.Struct, Generic[Reply]):
    metadata: _ListMeta
    items: list[Reply] | None = None


class _WatchEvent(meta.Struct, Generic[Reply]):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Reply


@functools.cache
def _event_decoder(type: type[Object]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_WatchEvent[type])  # type: ignore[valid-type]


def decode(body: bytes | msgspec.Raw, type: type[Reply]) -> Reply:
    try:
        return meta.decode(body, type)
    except msgspec.DecodeError as error:
        raise errors.OutcomeUnknown(
            f"the server's reply is not what the API sends: {error}"
        ) from None


def _item(raw: msgspec.Raw, type: type[T]) -> T | Unreadable:
    try:
        return meta.decode(raw, type)
    except msgspec.ValidationError as error:
        return Unreadable(decode(raw, Object), field_error(error))


def early_token(body: bytes) -> str:
    """The token for the next page, if it stands before the items, as for built-in kinds."""
    head, found, _ = body[:_LONGEST_HEAD].partition(b',"items":')
    try:
        return msgspec.json.decode(head + b"}", type=_Page[None]).metadata.next if found else ""
    except msgspec.DecodeError:
        return ""


def listing(body: bytes, query: Query[T]) -> tuple[Listing[T], str]:
    """One page, and the token for the next. Whoever keeps an item compacts it."""
    type = query.resource.type
    items: Sequence[T | Unreadable]
    try:
        page: _Page[Any] = msgspec.json.decode(body, type=_Page[type])  # type: ignore[valid-type]
        items = page.items or []
    except msgspec.DecodeError:
        # Slower, as it passes over each object twice.
        page = decode(body, _Page[msgspec.Raw])
        items = [_item(raw, type) for raw in page.items or []]
    found = Listing[T](int(page.metadata.resource_version))
    for item in items:
        if isinstance(item, Unreadable):
            found.unreadable.append(item)
        elif query.keeps(item):
            found.items.append(item)
    return found, page.metadata.next


def change(line: bytes, query: Query[T]) -> Change[T]:
    """Whoever keeps the object compacts it."""
    try:
        event = _event_decoder(query.resource.type).decode(line)
    except msgspec.DecodeError:
        event = None
    if event and event.type not in ("ERROR", "BOOKMARK"):
        return _change_of(event.object, event.type == "DELETED", query)
    raw = decode(line, _WatchEvent[msgspec.Raw])
    if raw.type == "ERROR":
        raise status_error(raw.object)
    if raw.type == "BOOKMARK":
        return Change(decode(raw.object, Object).version, None)
    return _change_of(_item(raw.object, query.resource.type), raw.type == "DELETED", query)


def _change_of(item: T | Unreadable, deleted: bool, query: Query[T]) -> Change[T]:
    if isinstance(item, Unreadable):
        return Change(item.object.version, item, deleted)
    return Change(item.version, item, deleted or not query.keeps(item))
