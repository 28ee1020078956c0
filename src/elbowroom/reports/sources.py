"""Reads a snapshot from a cluster or from files."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.api.schema import schema_of, unknown_fields
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import UNREADABLE, Snapshot
from elbowroom.cluster.trust import DEFAULT_TRUST, EvidenceQuery, Trust
from elbowroom.kube import documents, dumps, errors, manifests, meta, quantity, tasks
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.kube.unreadable import Unreadable
from elbowroom.reports.snapshot import header

if TYPE_CHECKING:
    from elbowroom.kube.client import Client


async def from_cluster(
    client: "Client", queries: Sequence[Query[Any]], trust: Trust = DEFAULT_TRUST
) -> Snapshot:
    """List the queries. A forbidden kind is unknown, and one that is not installed is empty."""
    snapshot = Snapshot(meta.utc_now(), trust=trust)
    done = {each: asyncio.Event() for query in queries for each in _with_gates(query)}

    async def read(query: Query[Any]) -> None:
        try:
            if gate := query.gate:
                await done[gate.query].wait()
            if gate is None or gate.is_open(snapshot.unfiltered(gate.query)):
                await store(query)
        finally:
            done[query].set()

    async def store(query: Query[Any]) -> None:
        try:
            listing = await client.list(query)
        except errors.NotFound:
            # Core kinds always exist, so a 404 for one means that this is not an API server.
            if not query.resource.group:
                raise
            return
        except errors.ApiError as error:
            if not errors.leaves_unknown(error, gated=bool(query.gate)):
                raise
            snapshot.unknown[query] = str(error)
            return
        snapshot[query] = sorted(listing.items, key=lambda item: item.key)
        snapshot.note_unreadable(query, listing.unreadable)

    await tasks.for_each(done, read, at_once=len(done))
    # The replies come in any order.
    snapshot.unknown = {x: snapshot.unknown[x] for x in queries if x in snapshot.unknown}
    snapshot.unreadable = {x: snapshot.unreadable[x] for x in queries if x in snapshot.unreadable}
    return snapshot


def _with_gates(query: Query[Any]) -> list[Query[Any]]:
    return [*(_with_gates(query.gate.query) if query.gate else ()), query]


def from_files(
    paths: Sequence[Path], queries: Sequence[Query[Any]], trust: Trust = DEFAULT_TRUST
) -> Snapshot:
    """Read the files in order. Of two objects with one name, the later wins."""
    files = _Files([*queries, header.HEADERS])
    for path in paths:
        with documents.naming_file(path):
            files.add(dumps.read(path, (query.resource for query in files.objects)))
    found = files.objects
    headers = found.pop(header.HEADERS)
    snapshot = Snapshot(meta.utc_now(), live=False, trust=trust)
    snapshot.answered = frozenset(files.answered)
    snapshot.source = wording.listed(list(map(_name_of, paths)), 3)
    for query, items in found.items():
        readable = (each for each in _in_order(items) if not isinstance(each, Unreadable))
        snapshot[query] = filter(query.keeps, readable)
    for each in headers.values():
        header.restore(snapshot, each, queries)
        if each.of_files:
            continue
        stored = (item.metadata.resource_version for x in found.values() for item in x.values())
        snapshot.live = all(stored)
        for query, reason in snapshot.unknown.items():
            # Another query may have stored some of these objects, which must not pass for all.
            if not reason.startswith(UNREADABLE):
                snapshot[query] = filter(snapshot.is_preview, snapshot.unfiltered(query))
    for query, items in found.items():
        why = snapshot.unknown.get(query) or files.gap(query)
        unreadable = [each for each in items.values() if isinstance(each, Unreadable)]
        snapshot.note_unreadable(query, [*snapshot.unreadable.get(query, ()), *unreadable])
        if why:
            snapshot.unknown[query] = why
    if ALL_NODES in found and (why := snapshot.why_unknown(ALL_NODES)) and not _is_draft(snapshot):
        snapshot.unknown[ALL_NODES] = why
    return snapshot


def _name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else path.absolute().name


class _Files:
    """Collects the objects of each query from several dumps."""

    def __init__(self, queries: Sequence[Query[Any]]) -> None:
        self.objects: dict[Query[Any], dict[str, Any]] = {query: {} for query in queries}
        self.answered: set[Query[Any]] = set()
        self._gaps: dict[Query[Any], str] = {}
        # The queries that some dump answers in full, which makes up for the gaps of another.
        self._whole: set[Query[Any]] = set()
        self._by_kind: dict[tuple[str, str], list[tuple[Query[Any], dict[str, Any]]]] = {}
        for query, items in self.objects.items():
            kind = query.resource.group, query.resource.kind
            self._by_kind.setdefault(kind, []).append((query, items))

    def add(self, dump: dumps.Dump) -> None:
        # By the id of a query's objects, since hashing a query is slow: whether one is stored.
        seen: dict[int, bool] = {}
        for manifest in dump.manifests:
            for query, items in self._by_kind.get((manifest.group, manifest.kind), ()):
                if query.covers(manifest.namespace, manifest.name):
                    item = _decode_or_note(manifest, query, manifest.kind in dump.listed)
                    if isinstance(item, Pod):
                        # As in a list from a server, the pods of a workload share their fields.
                        item.compact()
                    items[item.key] = item
                    seen[id(items)] = seen.get(id(items)) or bool(item.metadata.resource_version)
        for query, items in self.objects.items():
            listed, gap = query.resource.kind in dump.listed, dump.gaps.get(query.resource.kind)
            if gap and not _is_within(query, gap.namespaces):
                self._gaps.setdefault(query, gap.reason)
            elif listed or id(items) in seen:
                self.answered.add(query)
                if listed or seen[id(items)]:
                    self._whole.add(query)

    def gap(self, query: Query[Any]) -> str | None:
        return None if query in self._whole else self._gaps.get(query)


def _is_draft(snapshot: Snapshot) -> bool:
    """Whether the files are manifests that try out a PodRange on a cluster with no nodes yet."""
    ranges = snapshot[ALL_POD_RANGES]
    is_unused = all(snapshot.is_preview(each) and not each.status.nodes for each in ranges)
    return bool(ranges) and is_unused and not any(x.spec.node_name for x in snapshot[ALL_PODS])


def _is_within(query: Query[Any], namespaces: frozenset[str]) -> bool:
    """Whether these namespaces answer the query. A cluster's components run in kube-system."""
    usual = "kube-system" if isinstance(query, EvidenceQuery) else ""
    return (query.namespace or usual) in namespaces


def _decode_or_note(manifest: manifests.Manifest, query: Query[Any], is_listed: bool) -> Any:
    """Return an Unreadable for a bad object from a server. A bad manifest is an error."""
    try:
        return decode(manifest, query)
    except errors.BadInput as error:
        problem = str(error).removeprefix(str(manifest.error("")))
        with contextlib.suppress(msgspec.ValidationError):
            item = Unreadable.of(manifest.json, problem)
            if item.name and (is_listed or item.uid or item.metadata.resource_version):
                return item
        raise


def _in_order(items: dict[str, Any]) -> Iterator[Any]:
    """Yield the objects by name, and make their UIDs unique: a manifest may have been copied."""
    uids = set()
    for key, item in sorted(items.items()):
        if item.uid in uids:
            item.metadata.uid += f"/{key}"
        uids.add(item.uid)
        yield item


def decode(manifest: manifests.Manifest, query: Query[Any]) -> Any:
    if not manifest.name:
        where = manifest.file and f"{manifest.file}: "
        raise errors.BadInput(f"{where}a {manifest.kind} has no metadata.name")
    item = manifest.decode(query.resource.type)
    try:
        for amounts in _quantities(item):
            for amount in amounts.values():
                quantity.parse(amount)
    except errors.BadInput as error:
        raise manifest.error(str(error)) from None
    if query.resource.group == GROUP and not item.metadata.resource_version:
        # A misspelt field of ours would be previewed as its default, where kubectl refuses it.
        spec = schema_of(query.resource.type)["properties"].get("spec", {})
        for path in unknown_fields(manifest.decode(Json).get("spec"), spec, "spec"):
            raise manifest.error(f"{path}: unknown field")
    if not query.resource.namespaced:
        item.metadata.namespace = ""
    item.metadata.uid = item.uid or f"{manifest.kind}/{item.key}"
    return item


def _quantities(item: object) -> list[dict[str, quantity.Quantity]]:
    """Return the quantities that every report adds up. A file, unlike etcd, may hold a bad one."""
    if isinstance(item, Pod):
        containers = item.spec.containers + item.spec.init_containers
        return [each.resources.requests for each in containers if each.resources]
    if isinstance(item, Node):
        return [item.status.capacity, item.status.allocatable]
    if isinstance(item, PersistentVolumeClaim):
        return [item.spec.resources.requests, item.status.capacity]
    return [item.spec.capacity] if isinstance(item, PersistentVolume) else []
