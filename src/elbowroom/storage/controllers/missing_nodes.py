"""Shows a DiskVolume whose Node does not exist as not Ready, since no agent is there to say so."""

import contextlib

from elbowroom.api.diskvolume import DiskVolume
from elbowroom.kube import errors, meta
from elbowroom.kube.controller import Controller
from elbowroom.kube.meta import Condition, find_condition
from elbowroom.kube.objects.node import Node
from elbowroom.kube.status import patch_status
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker

# An agent that has outlived its Node writes Ready again, and must not be raced.
_PAUSE_SECONDS = 30


def _node_of(volume: DiskVolume) -> list[str]:
    return [volume.spec.node]


class MissingNodeReporter:
    """Reconciles the name of a node. Its agent corrects the condition if the node comes back."""

    def __init__(self, tracker: CapacityTracker) -> None:
        self._tracker = tracker
        self._listers = tracker.listers
        self._on_node = tracker.listers.disk_volumes.cache.index(_node_of)
        self._controller = Controller("disk-missing-nodes", self._reconcile, workers=2)

    async def run(self) -> None:
        with self._listers.nodes.subscribed(self._on_node_change, replay=False):
            async with self._listers.disk_volumes.subscribed_async(self._on_disk_volume):
                await self._controller.run()

    def _on_node_change(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._controller.queue.add(old.name)

    def _on_disk_volume(self, old: DiskVolume | None, new: DiskVolume | None) -> None:
        if new and not self._listers.nodes.exists(new.spec.node):
            self._controller.queue.add_after(new.spec.node, _PAUSE_SECONDS if old else 0)

    async def _reconcile(self, node: str) -> None:
        advice = f"if it is gone for good, run `elbowroom disks retire {node}`"
        message = f"node {node} does not exist: {advice}"
        gone = Condition.of("Ready", False, "NodeGone", message)
        for volume in self._on_node[node]:
            current = volume.status.conditions
            ready = find_condition(current, "Ready")
            # Any other reason is the agent's answer, on which the operator may have to act.
            if ready and ready.status == "True" and not self._listers.nodes.exists(node):
                [new] = meta.stamp_conditions(
                    [gone], (), ready.observed_generation, self._tracker.clock()
                )
                status = {"conditions": [new if each is ready else each for each in current]}
                client, cache = self._tracker.client, self._listers.disk_volumes.cache
                with contextlib.suppress(errors.NotFound):
                    await patch_status(client, cache, volume, status, if_unchanged=True)
