"""What growth reads of a NodeGroup, and what it writes there."""

import contextlib
from collections.abc import Awaitable, Callable, Collection
from datetime import datetime

from elbowroom.api.nodegroup import NODE_GROUPS, REMOVE_NODES, NodeGroup
from elbowroom.api.nodegroup_status import CAN_GROW, Purchase
from elbowroom.kube import errors, meta
from elbowroom.kube.cache import Cache
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Condition
from elbowroom.kube.status import patch_status

_ATTEMPTS = 5


class GroupWriter:
    def __init__(
        self, client: Client, groups: Cache[NodeGroup], clock: Callable[[], datetime] = meta.utc_now
    ) -> None:
        self._client = client
        self._groups = groups
        self._clock = clock

    async def resize(self, group: NodeGroup, replicas: int, remove: Collection[str]) -> None:
        """In one write, so that no crash lets another node go in place of those that are meant."""
        annotations = {REMOVE_NODES: ",".join(sorted(remove)) or None}
        patch = {"metadata": {"annotations": annotations}, "spec": {"replicas": replicas}}
        await self._write(
            group, lambda fresh: self._client.patch(NODE_GROUPS, fresh, patch, if_unchanged=True)
        )

    async def judge(
        self, group: NodeGroup, verdict: Condition | None, purchases: list[Purchase]
    ) -> None:
        """Writes growth's part of the status."""

        def conditions(of: NodeGroup) -> list[Condition]:
            present, wanted = of.status.conditions, [verdict] if verdict else []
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
        """The status changes all the time while nodes come. Only a new spec voids a decision."""
        for _ in range(_ATTEMPTS):
            fresh = await self._client.get(NODE_GROUPS, group.name)
            self._groups.assume(fresh)
            if (fresh.uid, fresh.metadata.generation) != (group.uid, group.metadata.generation):
                break
            with contextlib.suppress(errors.Conflict):
                return self._groups.assume(await write(fresh))
        raise errors.Conflict(409, f"NodeGroup {group.name} has changed meanwhile")
