"""How many more nodes the walls allow: a group's maximum, pod blocks and node addresses."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker
from elbowroom.ipam.model import address_capacity, cluster_network
from elbowroom.ipam.model.allocation_failures import AllocationFailure
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.nodegroups.providers.traits import traits_of

QUERIES: tuple[Query[Any], ...] = (ALL_NODE_GROUPS, *address_capacity.QUERIES)


@dataclass(frozen=True)
class Remaining:
    # None if no wall is known.
    count: int | None
    # What stops the node after those.
    limit: Blocker | None = None


def size_of(group: NodeGroup) -> int:
    """How many nodes the group has or is getting, external ones apart."""
    if group.spec.replicas is not None:
        return group.spec.replicas
    return max(
        sum(member.counted for member in group.status.members), traits_of(group).counted_nodes
    )


def largest_size(group: NodeGroup) -> int:
    scaling = group.spec.scaling
    return max(scaling.max if scaling else 0, group.spec.replicas or 0)


class ScaleUpLimits:
    """Nodes that wait for a block, and the groups' nodes on their way, have had their share."""

    def __init__(
        self, snapshot: Snapshot, given: address_capacity.AddressCapacity | None = None
    ) -> None:
        """Spends the blocks of a supply that it is given."""
        self.ipam = given or address_capacity.capacity_of(snapshot)
        if _nothing_gives_blocks(snapshot, self.ipam):
            self.ipam = dataclasses.replace(self.ipam, unknown=None)
        self.groups = {x.name: x for x in sorted(snapshot[ALL_NODE_GROUPS], key=lambda x: x.name)}
        self.templates = {
            name: template_node.template_of(group) for name, group in self.groups.items()
        }
        # By group, the nodes that have not registered yet and that will get a block.
        self.coming: dict[str, list[Node]] = {name: [] for name in self.groups}
        # By name, the block of each node that has none yet and will get one.
        self.granted: dict[str, tuple[str, ...]] = {}
        # The nodes that wait or are on their way, for which there is no block.
        self.unserved: list[Node] = []
        self._added: Counter[str] = Counter()
        self._undeployed: Counter[Hashable] = Counter()
        self._numbers = {name: itertools.count(1) for name in self.groups}
        self._nodes = {node.name: node for node in snapshot[ALL_NODES]}
        for _, node in sorted(self._nodes.items()):
            if not node.pod_cidrs and not node.terminating and not self.ipam.unknown:
                self._serve(node)
        for name, group in self.groups.items():
            for node in self._unregistered(group):
                if self._serve(node):
                    self.coming[name].append(self._with_blocks(node))

    def blocks_for(self, model: TemplateNode) -> Remaining:
        """By pod blocks alone."""
        if self.ipam.unknown:
            return Remaining(None)
        count, wait = self.ipam.allocator.remaining_for(model.named("(next)"))
        return Remaining(count, Blocker("addresses", wait.message))

    def addresses_for(self, group: NodeGroup) -> Remaining:
        """By pod blocks and node addresses, as if the group had no maximum."""
        return _tightest(self.blocks_for(self.templates[group.name]), self.by_network(group))

    def remaining_in(self, group: NodeGroup) -> Remaining:
        """How many nodes this group can add, if no other adds any."""
        return _tightest(self.by_maximum(group), self.addresses_for(group))

    def obstacle(self, group: NodeGroup) -> Blocker | None:
        """Why the group cannot add even one node. Cheaper than `room_in`."""
        if (room := self.by_maximum(group)).count == 0:
            return room.limit
        if not self.ipam.unknown:
            choice = self.ipam.allocator.choose(self.templates[group.name].named("(next)"))
            if isinstance(choice, AllocationFailure):
                return Blocker("addresses", choice.message)
        room = self.by_network(group)
        return room.limit if room.count == 0 else None

    def next_node(self, group: NodeGroup) -> Node:
        """The node that `add` would give, whether or not there is room for it."""
        node = self.templates[group.name].named(f"{group.name} (next)")
        choice = None if self.ipam.unknown else self.ipam.allocator.choose(node)
        if choice and not isinstance(choice, AllocationFailure):
            node.spec.pod_cidrs = choice.cidrs
        return node

    def add(self, group: NodeGroup) -> Node:
        """Spends one node's share. Call it only while there is no obstacle."""
        self._added[group.name] += 1
        node = self._new_node(group)
        self._serve(node)
        return self._with_blocks(node)

    def _unregistered(self, group: NodeGroup) -> Iterator[Node]:
        if group.terminating:
            return
        members = [each for each in group.status.members if each.counted]
        for member in members:
            # One that has joined and has no Node was deleted, and does not come back by itself.
            if member.name not in self._nodes and member.phase != "Joined":
                self._undeployed[traits_of(group).network_key] += not member.address
                yield self.templates[group.name].named(member.name)
        # A CKS group knows its nodes only by number.
        for _ in range(size_of(group) - max(len(members), traits_of(group).counted_nodes)):
            yield self._new_node(group)

    def _new_node(self, group: NodeGroup) -> Node:
        self._undeployed[traits_of(group).network_key] += 1
        return self.templates[group.name].named(
            f"{group.name} (new {next(self._numbers[group.name])})"
        )

    def _serve(self, node: Node) -> bool:
        if self.ipam.unknown:
            return True
        ledger = self.ipam.allocator
        choice = ledger.choose(node)
        if isinstance(choice, AllocationFailure):
            self.unserved.append(node)
            return False
        ledger.observe(node)
        ledger.reserve(node, choice)
        self.granted[node.name] = choice.cidrs
        return True

    def _with_blocks(self, node: Node) -> Node:
        spec = msgspec.structs.replace(node.spec, pod_cidrs=self.granted.get(node.name, ()))
        return msgspec.structs.replace(node, spec=spec)

    def by_maximum(self, group: NodeGroup) -> Remaining:
        if group.spec.scaling is None:
            return Remaining(None)
        most = group.spec.scaling.max
        reason = (
            f"NodeGroup {group.name} may have at most {wording.counted(most, 'node')}:"
            " raise spec.scaling.max"
        )
        return Remaining(
            max(0, most - size_of(group) - self._added[group.name]), Blocker("nodes", reason)
        )

    def by_network(self, group: NodeGroup) -> Remaining:
        """Each group of a network reports the same figure, at its own time."""
        network = traits_of(group).network_key
        reports = (
            x.status.free_addresses
            for x in self.groups.values()
            if traits_of(x).network_key == network
        )
        free = min((each for each in reports if each is not None), default=None)
        if free is None:
            return Remaining(None)
        reason = (
            f"the network of NodeGroup {group.name} has no address for another node:"
            " give it a larger CIDR, or add a group on another network"
        )
        return Remaining(max(0, free - self._undeployed[network]), Blocker("addresses", reason))


def free_pod_cidrs(snapshot: Snapshot, group: NodeGroup) -> int | None:
    """Count the podCIDRs left for the group, beyond its members and other groups' new nodes."""
    as_it_is = msgspec.structs.replace(
        group, spec=msgspec.structs.replace(group.spec, replicas=None)
    )
    others = [each for each in snapshot[ALL_NODE_GROUPS] if each.name != group.name]
    snapshot[ALL_NODE_GROUPS] = [*others, as_it_is]
    limits = ScaleUpLimits(snapshot)
    return limits.blocks_for(limits.templates[group.name]).count


def _nothing_gives_blocks(snapshot: Snapshot, found: address_capacity.AddressCapacity) -> bool:
    """An allocator or a CNI that we cannot see would show in a node's block or readiness."""
    nodes = snapshot[ALL_NODES]
    unseen = any(node.pod_cidrs or node.ready for node in nodes)
    read = snapshot.live and not {ALL_NODES, ALL_POD_RANGES} & snapshot.unknown.keys()
    expected = bool(nodes or cluster_network.our_allocators(snapshot))
    return read and expected and not (found.source or found.cni_ignores_blocks or unseen)


def _tightest(*spaces: Remaining) -> Remaining:
    known = (room for room in spaces if room.count is not None)
    return min(known, key=lambda room: room.count or 0, default=Remaining(None))
