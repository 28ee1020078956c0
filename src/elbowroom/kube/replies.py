"""Decodes what the API server sends: objects, the pages of a list, and watch events."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

import msgspec

from elbowroom.kube import errors, jsontext, meta
from elbowroom.kube.manifests import field_error
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Query
from elbowroom.kube.transport import status_error
from elbowroom.kube.unreadable import Unreadable

T = TypeVar("T", bound=Object)
Reply = TypeVar("Reply")

_MAX_HEAD_BYTES = 4096


@dataclass
class Listing(Generic[T]):
    version: int = 0
    items: list[T] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    # False for the later pages of a list.
    first: bool = True

    def complete(self) -> list[T]:
        """Return the items. Raise if one is unreadable, so that it is not taken for absent."""
        for each in self.unreadable:
            raise errors.Failure(f"cannot read {each.key}: {each.problem}")
        return self.items


@dataclass(slots=True)
class WatchEvent(Generic[T]):
    """One watch event. A bookmark has a version and no object."""

    version: int
    object: T | Unreadable | None
    deleted: bool = False


class _ListMeta(meta.Struct):
    resource_version: int | str = 0
    next: str = msgspec.field(name="continue", default="")


class _ListPage(meta.Struct, Generic[Reply]):
    metadata: _ListMeta
    items: list[Reply] | None = None


class _WatchFrame(meta.Struct, Generic[Reply]):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Reply


@functools.cache
def _event_decoder(type: type[Object]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_WatchFrame[type])  # type: ignore[valid-type]


def _checked(read: Callable[[], Reply]) -> Reply:
    try:
        return read()
    except (msgspec.DecodeError, ValueError) as error:
        raise errors.OutcomeUnknown(f"cannot decode the API server's reply: {error}") from None


def decode(body: bytes | msgspec.Raw, type: type[Reply]) -> Reply:
    return _checked(lambda: meta.decode(body, type))


def _decode_item(raw: msgspec.Raw, query: Query[T]) -> tuple[T | Unreadable, bool]:
    """Decode one object. Return it, or an Unreadable, and whether the query keeps it."""
    try:
        item = meta.decode(raw, query.resource.type)
        return item, query.keeps(item)
    except msgspec.ValidationError as error:
        return Unreadable.of(raw, field_error(error)), True
    except Exception as error:
        return Unreadable.of(raw, repr(error)), True


def peek_token(body: bytes) -> str:
    """Return the continue token if it comes before the items, as it does for built-in kinds."""
    head, found, _ = body[:_MAX_HEAD_BYTES].partition(b',"items":')
    try:
        return msgspec.json.decode(head + b"}", type=_ListPage[None]).metadata.next if found else ""
    except jsontext.DECODE_ERRORS:
        return ""


def listing(body: bytes, query: Query[T]) -> tuple[Listing[T], str]:
    """Decode one page, and return it with its continue token. The caller compacts the items."""
    try:
        page: _ListPage[T] = msgspec.json.decode(body, type=_ListPage[query.resource.type])  # type: ignore[name-defined]
        items = page.items or []
        kept = list(filter(query.keep, items)) if query.keep else items
        return Listing(int(page.metadata.resource_version), kept), page.metadata.next
    except Exception:
        # Whatever went wrong, one object may be the cause.
        return _checked(functools.partial(_listing_by_object, body, query))


def _listing_by_object(body: bytes, query: Query[T]) -> tuple[Listing[T], str]:
    """Decode a page object by object. This is slower, as it passes over each object twice."""
    page = meta.decode(body, _ListPage[msgspec.Raw])
    found = Listing[T](int(page.metadata.resource_version))
    for raw in page.items or []:
        item, kept = _decode_item(raw, query)
        if isinstance(item, Unreadable):
            found.unreadable.append(item)
        elif kept:
            found.items.append(item)
    return found, page.metadata.next


def watch_event(line: bytes, query: Query[T]) -> WatchEvent[T]:
    """Decode one line of a watch. The caller compacts the object."""
    try:
        event = _event_decoder(query.resource.type).decode(line)
        if event.type not in ("ERROR", "BOOKMARK"):
            item = event.object
            return WatchEvent(item.version, item, event.type == "DELETED" or not query.keeps(item))
    except Exception:
        # As for a page, the slower way tells a bad object from a bad reply.
        pass
    return _checked(functools.partial(_watch_event_by_parts, line, query))


def _watch_event_by_parts(line: bytes, query: Query[T]) -> WatchEvent[T]:
    event = meta.decode(line, _WatchFrame[msgspec.Raw])
    if event.type == "ERROR":
        raise status_error(jsontext.repaired(event.object))
    if event.type == "BOOKMARK":
        return WatchEvent(meta.decode(event.object, Object).version, None)
    item, kept = _decode_item(event.object, query)
    return WatchEvent(item.version, item, event.type == "DELETED" or not kept)
