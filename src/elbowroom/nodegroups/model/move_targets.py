"""Ranks the nodes that a leaving node's volumes may go to, so that each volume moves once."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from elbowroom.api.consolidation import record_of
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import OUTDATED, Member
from elbowroom.api.nodestorage import NodeStorage
from elbowroom.cluster.movable import VolumeSet
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.local_volumes import Consent
from elbowroom.nodegroups.model.state import ClusterState
from elbowroom.nodegroups.providers.traits import traits_of


@dataclass
class MoveTargets:
    cluster: ClusterState
    # By name, the nodes whose agent takes moves.
    storages: dict[str, NodeStorage]
    # These take no volume at all, and these only if no other node does.
    leaving: set[str] = field(default_factory=set)
    outdated: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls, cluster: ClusterState, groups: Iterable[NodeGroup], storages: Iterable[NodeStorage]
    ) -> "MoveTargets":
        found = cls(cluster, {x.name: x for x in storages if x.status.moves_enabled})
        for group in groups:
            revision = template.revision(group)
            found.leaving |= group.nodes_to_remove
            found.outdated.update(record.queued if (record := record_of(group)) else ())
            for member in (each for each in group.status.members if not each.external):
                if not member.is_replica or group.terminating:
                    found.leaving.add(member.name)
                elif member.revision != revision:
                    found.outdated.add(member.name)
        for name in found.storages:
            node = cluster.node(name)
            if node is None or node.consent != Consent():
                found.leaving.add(name)
            elif node.marked_for_deletion:
                found.outdated.add(name)
        return found

    def awaited(self, group: NodeGroup, now: datetime) -> list[str]:
        """Return the group's nodes that will soon take volumes, and so are worth waiting for."""
        timeout, names = traits_of(group).join_timeout, []
        for member in (each for each in group.status.members if each.is_replica):
            node, storage = self.cluster.node(member.name), self.storages.get(member.name)
            pools = {each.name for each in storage.status.pools} if storage else None
            has_disks = pools is not None and pools >= {
                disk.pool for disk in group.spec.node_template.disks
            }
            is_new = member.created is not None and now < member.created + timeout
            starting = is_new and not (node and node.ready and node.initialized and has_disks)
            if member.name not in self.outdated and (starting or (node and node.cordoned_by_us)):
                names.append(member.name)
        return names

    def choices(self, group: NodeGroup, source: Member, has_pods: bool) -> list[list[str]]:
        """Return ever longer lists of nodes. The next is tried if no node of a list will do."""
        own = {member.name for member in group.status.members}
        # Without a pod, nothing tells whether the next one could run on another group's node.
        usable = (self.storages.keys() if has_pods else own & self.storages.keys()) - self.leaving
        current = usable - self.outdated
        lists = [current & own, current]
        replicas = [member.revision for member in group.status.members if member.is_replica]
        # The settings have changed again, so the node's replacement is outdated too. The provider
        # has its turn first, because it may replace that node instead.
        seen = group.status.observed_generation >= group.metadata.generation
        changed_again = seen and template.revision(group) not in replicas
        # If the node's replacement cannot take its volumes, the roll must halt, and not crowd the
        # old nodes while it destroys them.
        if source.reason != OUTDATED or changed_again or len(replicas) < (group.spec.replicas or 0):
            lists.append(usable)
        return [list(x) for x in dict.fromkeys(tuple(sorted(each)) for each in lists if each)]

    def have_space(self, sets: Iterable[VolumeSet], nodes: Iterable[str]) -> bool:
        """Whether each set fits on one of these nodes, by the free space that they report."""
        free = [{x.name: x.free for x in self.storages[name].status.pools} for name in nodes]
        for moving in sets:
            needs: dict[str, int] = {}
            for volume in (each.disk_volume for each in moving.volumes):
                needs[volume.spec.pool] = needs.get(volume.spec.pool, 0) + volume.status.size
            fitting = (x for x in free if all(x.get(pool, 0) >= needs[pool] for pool in needs))
            if (space := next(fitting, None)) is None:
                return False
            for pool, size in needs.items():
                space[pool] -= size
        return True
