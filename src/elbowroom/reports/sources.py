"""Reads a snapshot from a cluster or from files."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elbowroom.api.common import GROUP
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.api.schema import schema_of, unknown_fields
from elbowroom.cluster.snapshot import UNREADABLE, Snapshot
from elbowroom.cluster.trust import DEFAULT_TRUST, Trust
from elbowroom.kube import documents, errors, manifests, meta, tasks
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.resource import Query
from elbowroom.reports.snapshot import header

if TYPE_CHECKING:
    from elbowroom.kube.client import Client


async def from_cluster(
    client: "Client", queries: Sequence[Query[Any]], trust: Trust = DEFAULT_TRUST
) -> Snapshot:
    """List the queries. A forbidden kind is unknown, and one that is not installed is empty."""
    snapshot = Snapshot(meta.utc_now(), trust=trust)

    async def read(query: Query[Any]) -> None:
        try:
            listing = await client.list(query)
        except errors.NotFound:
            # Core kinds always exist, so a 404 for one means that this is not an API server.
            if not query.resource.group:
                raise
            return
        except errors.Forbidden as error:
            snapshot.unknown[query] = str(error)
            return
        snapshot[query] = sorted(listing.items, key=lambda item: item.key)
        snapshot.note_unreadable(query, listing.unreadable)

    await tasks.for_each(queries, read, at_once=len(queries))
    # The replies come in any order.
    snapshot.unknown = {x: snapshot.unknown[x] for x in queries if x in snapshot.unknown}
    snapshot.unreadable = {x: snapshot.unreadable[x] for x in queries if x in snapshot.unreadable}
    return snapshot


def from_files(
    paths: Sequence[Path], queries: Sequence[Query[Any]], trust: Trust = DEFAULT_TRUST
) -> Snapshot:
    """Read the files in order. Of two objects with one name, the later wins."""
    found = _objects_in(paths, [*queries, header.HEADERS])
    headers = found.pop(header.HEADERS)
    snapshot = Snapshot(meta.utc_now(), live=False, trust=trust)
    for query, items in found.items():
        snapshot[query] = filter(query.keeps, _in_order(items))
    for each in headers.values():
        header.restore(snapshot, each, queries)
        stored = (item.metadata.resource_version for x in found.values() for item in x.values())
        snapshot.live = all(stored)
        for query, why in snapshot.unknown.items():
            # Another query may have stored some of these objects, which must not pass for all.
            if not why.startswith(UNREADABLE):
                snapshot[query] = filter(snapshot.is_preview, snapshot.unfiltered(query))
    if ALL_NODES in found and not snapshot.is_complete(ALL_NODES) and _refers_to_nodes(snapshot):
        snapshot.unknown.setdefault(ALL_NODES, "the file has no Nodes")
    return snapshot


def _refers_to_nodes(snapshot: Snapshot) -> bool:
    return any(each.status.nodes for each in snapshot[ALL_POD_RANGES]) or any(
        pod.spec.node_name for pod in snapshot[ALL_PODS]
    )


def _objects_in(
    paths: Sequence[Path], queries: Sequence[Query[Any]]
) -> dict[Query[Any], dict[str, Any]]:
    found: dict[Query[Any], dict[str, Any]] = {query: {} for query in queries}
    by_kind: dict[tuple[str, str], list[tuple[Query[Any], dict[str, Any]]]] = {}
    for query, items in found.items():
        kind = _normalized(query.resource.api_version, query.resource.kind)
        by_kind.setdefault(kind, []).append((query, items))
    for path in paths:
        with documents.naming_file(path):
            for manifest in manifests.read(path):
                for query, items in by_kind.get(
                    _normalized(manifest.api_version, manifest.kind), []
                ):
                    if query.covers(manifest.namespace, manifest.name):
                        item = decode(manifest, query)
                        items[item.key] = item
    return found


def _in_order(items: dict[str, Any]) -> Iterator[Any]:
    """Yield the objects by name, and make their UIDs unique: a manifest may have been copied."""
    uids = set()
    for key, item in sorted(items.items()):
        if item.uid in uids:
            item.metadata.uid += f"/{key}"
        uids.add(item.uid)
        yield item


@functools.cache
def _normalized(api_version: str, kind: str) -> tuple[str, str]:
    """Normalize the group and kind, so that a misspelt one is reported and not ignored."""
    group, name = (
        "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))
        for text in (api_version.rpartition("/")[0], kind)
    )
    return group, name


def decode(manifest: manifests.Manifest, query: Query[Any]) -> Any:
    resource = query.resource
    if (manifest.group, manifest.kind) != (resource.group, resource.kind):
        raise errors.BadInput(
            f"{manifest}: unknown kind in {manifest.api_version}:"
            f" did you mean {resource.kind} in {resource.api_version}?"
        )
    if not manifest.name:
        raise errors.BadInput(f"a {manifest.kind} has no metadata.name")
    item = manifest.decode(query.resource.type)
    if query.resource.group == GROUP and not item.metadata.resource_version:
        # A misspelt field of ours would be previewed as its default, where kubectl refuses it.
        spec = schema_of(query.resource.type)["properties"].get("spec", {})
        for path in unknown_fields(manifest.decode(Json).get("spec"), spec, "spec"):
            raise errors.BadInput(f"{manifest}: {path}: unknown field")
    if not query.resource.namespaced:
        item.metadata.namespace = ""
    item.metadata.uid = item.uid or f"{manifest.kind}/{item.key}"
    return item
