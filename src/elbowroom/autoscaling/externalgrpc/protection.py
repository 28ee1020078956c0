"""Annotates the nodes that have local volumes, so that the autoscaler does not remove them.

The autoscaler drains a node before it calls NodeGroupDeleteNodes. If only that call were refused,
it would evict the node's pods again and again.
"""

import functools

from elbowroom.api.common import GROUP
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.model.annotations import SCALE_DOWN_DISABLED
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.kube.objects.storage import PersistentVolume
from elbowroom.nodegroups.cluster_cache import CachedClusterState, state_of
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.model.local_volumes import Consent
from elbowroom.nodegroups.node_volumes import node_keys_of

# Marks a KEEP annotation as set by the operator, so that a user's own is never removed.
KEPT_FOR_VOLUMES = f"{GROUP}/kept-for-volumes"
# Catches the volumes that no PV ties to the node's name, such as retained ones.
_RECHECK_SECONDS = 30


def _nodes_of(group: NodeGroup | None) -> set[str]:
    if not (group and group.spec.scaling and group.spec.scaling.by == "ClusterAutoscaler"):
        return set()
    return {member.name for member in group.status.members if not member.external}


def _is_protected(node: Node) -> bool:
    return KEPT_FOR_VOLUMES in node.metadata.annotations


def _is_scale_down_disabled(node: Node) -> bool:
    return node.metadata.annotations.get(SCALE_DOWN_DISABLED) == "true"


def _protection(node: Node | None) -> tuple[bool, bool, Consent] | None:
    if node is None:
        return None
    return _is_protected(node), _is_scale_down_disabled(node), state_of(node).consent


class VolumeProtection:
    def __init__(self, caches: Caches) -> None:
        self._groups = caches.of(ALL_NODE_GROUPS)
        self._group_of = self._groups.index(_nodes_of)
        self._cluster = CachedClusterState(caches)

    async def run(self, client: Client) -> None:
        controller = Controller("volume-protection", functools.partial(self._reconcile, client))

        def on_group(old: NodeGroup | None, new: NodeGroup | None) -> None:
            for name in _nodes_of(old) ^ _nodes_of(new):
                controller.queue.add(name)

        def on_node(old: Node | None, new: Node | None) -> None:
            ours = new and (self._group_of[new.name] or _is_protected(new))
            if new and ours and _protection(old) != _protection(new):
                controller.queue.add(new.name)

        def on_volume(old: PersistentVolume | None, new: PersistentVolume | None) -> None:
            for name in node_keys_of(volume) if (volume := new or old) else ():
                if self._group_of[name]:
                    controller.queue.add(name)

        with (
            self._groups.subscribed(on_group),
            self._cluster.nodes.subscribed(on_node),
            self._cluster.volumes.subscribed(on_volume, replay=False),
        ):
            await controller.run()

    async def _reconcile(self, client: Client, name: str) -> float | None:
        if (node := self._cluster.nodes.get(name)) is None:
            return None
        scaled = bool(self._group_of[name])
        if scaled and scale_down.deletion_blocker(self._cluster, name):
            if not _is_scale_down_disabled(node):
                await self._annotate(client, node, "true")
        elif _is_protected(node):
            await self._annotate(client, node, None)
        return _RECHECK_SECONDS if scaled else None

    async def _annotate(self, client: Client, node: Node, value: str | None) -> None:
        patch = {
            "metadata": {
                "annotations": dict.fromkeys((SCALE_DOWN_DISABLED, KEPT_FOR_VOLUMES), value)
            }
        }
        self._cluster.nodes.assume(await client.patch(NODES, node, patch, if_unchanged=True))
