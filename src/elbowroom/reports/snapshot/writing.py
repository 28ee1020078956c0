"""Writes a snapshot as one Kubernetes List."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import yamltext
from elbowroom.kube.meta import Json
from elbowroom.kube.resource import Query, Resource
from elbowroom.reports.snapshot import header, scrubbing


def items_of(snapshot: Snapshot, queries: Sequence[Query[Any]]) -> Iterator[Json]:
    """Yield the header, then one item for each object, with the fields of all its views."""
    # A plain file gets a header only if the objects that it has must not pass for all of a kind.
    is_partial = snapshot.unreadable or any(map(snapshot.unfiltered, snapshot.unknown))
    if snapshot.live or snapshot.recorded or is_partial:
        first = msgspec.to_builtins(header.header_of(snapshot, queries))
        yield _type_of(header.HEADERS.resource) | first
    by_kind: dict[tuple[str, str], list[Query[Any]]] = {}
    for query in queries:
        by_kind.setdefault((query.resource.api_version, query.resource.kind), []).append(query)
    for views in by_kind.values():
        found: dict[str, Json] = {}
        for query in views:
            for item in snapshot.unfiltered(query):
                fields = scrubbing.fields_of(item, query.resource)
                found[item.key] = _merged(found.get(item.key), fields)
        for key in sorted(found):
            yield _type_of(views[0].resource) | found[key]


def as_json(items: Iterator[Json]) -> Iterator[str]:
    """Write one object on each line, for grep."""
    yield '{"apiVersion":"v1","kind":"List","items":['
    for number, item in enumerate(items):
        yield f"{',' if number else ''}\n{msgspec.json.encode(item).decode()}"
    yield "\n]}\n"


def as_yaml(items: Iterator[Json]) -> Iterator[str]:
    """Write the List's kind last, as kubectl does, so that a truncated file is refused."""
    yield "apiVersion: v1\nitems:\n"
    for item in items:
        yield yamltext.dump_all([[item]])
    yield "kind: List\n"


def _type_of(resource: Resource[Any]) -> Json:
    return {"apiVersion": resource.api_version, "kind": resource.kind}


def _merged(first: Any, second: Any) -> Any:
    """Merge two views of an object. If it changed between the two reads, the first wins."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {key: _merged(first.get(key), value) for key, value in second.items()}
    if not (isinstance(first, list | tuple) and isinstance(second, list | tuple)):
        return second if first is None else first
    # A view may keep only some of a list, so entries with a name are paired by it.
    for key in ("name", "type"):
        by_key = [
            {x[key]: x for x in side if isinstance(x, dict) and key in x}
            for side in (first, second)
        ]
        if (len(by_key[0]), len(by_key[1])) == (len(first), len(second)):
            return list(_merged(*by_key).values())
    return list(map(_merged, first, second)) if len(first) == len(second) else first
