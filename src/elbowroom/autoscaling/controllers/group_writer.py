"""Writes the fields of a NodeGroup that the autoscaler owns."""

import contextlib
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime

import msgspec

from elbowroom.api.consolidation import RECORD, ConsolidationRecord, record_of
from elbowroom.api.nodegroup import NODE_GROUPS, REMOVE_NODES, NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW, ScaleUpRecord
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Condition
from elbowroom.kube.status import patch_status

_ATTEMPTS = 5


def _resizing(replicas: int, remove: Collection[str]) -> meta.Json:
    annotations = {REMOVE_NODES: ",".join(sorted(remove)) or None}
    return {"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}}


class GroupWriter:
    def __init__(
        self, client: Client, groups: Cache[NodeGroup], clock: Callable[[], datetime] = meta.utc_now
    ) -> None:
        self._client, self._groups, self._clock = client, groups, clock

    async def resize(self, group: NodeGroup, replicas: int, remove: Collection[str]) -> None:
        """Set `replicas`, and name the nodes to remove.

        Both go in one write, so that no crash lets another node be removed in their place.
        """
        patch = _resizing(replicas, remove)
        await self._write(
            group, lambda fresh: self._client.patch(NODE_GROUPS, fresh, patch, if_unchanged=True)
        )

    async def consolidate(
        self,
        group: NodeGroup,
        replicas: int,
        remove: Collection[str],
        record: ConsolidationRecord | None,
    ) -> None:
        """As `resize`, and store the record of the consolidation in the same write."""
        patch = _resizing(replicas, remove)
        patch["metadata"]["annotations"][RECORD] = record and msgspec.json.encode(record).decode()

        async def store(fresh: NodeGroup) -> NodeGroup:
            # A change of annotations makes no new generation.
            if (record_of(fresh), fresh.nodes_to_remove) != (
                record_of(group),
                group.nodes_to_remove,
            ):
                raise errors.Conflict(409, f"NodeGroup {group.name} has changed meanwhile")
            return await self._client.patch(NODE_GROUPS, fresh, patch, if_unchanged=True)

        await self._write(group, store)

    async def set_status(
        self, group: NodeGroup, can_grow: Condition | None, purchases: list[ScaleUpRecord]
    ) -> None:
        """Write the CanGrow condition and `status.purchases`, if either has changed."""

        def conditions(of: NodeGroup) -> list[Condition]:
            present, wanted = of.status.conditions, [can_grow] if can_grow else []
            ours = meta.stamp_conditions(wanted, present, of.metadata.generation, self._clock())
            return [each for each in present if each.type != CAN_GROW] + ours

        async def store(fresh: NodeGroup) -> NodeGroup:
            status = {"conditions": conditions(fresh)} | (entries if changed else {})
            return await patch_status(self._client, self._groups, fresh, status, if_unchanged=True)

        changed, entries = purchases != group.status.purchases, {"purchases": purchases or None}
        if changed or conditions(group) != group.status.conditions:
            await self._write(group, store)

    async def _write(
        self, group: NodeGroup, write: Callable[[NodeGroup], Awaitable[NodeGroup]]
    ) -> None:
        """Retry a write until the spec changes. The status changes all the time as nodes join."""
        for _ in range(_ATTEMPTS):
            fresh = await self._client.get(NODE_GROUPS, group.name)
            self._groups.assume(fresh)
            if (fresh.uid, fresh.metadata.generation) != (group.uid, group.metadata.generation):
                break
            with contextlib.suppress(errors.Conflict):
                return self._groups.assume(await write(fresh))
        raise errors.Conflict(409, f"NodeGroup {group.name} has changed meanwhile")
