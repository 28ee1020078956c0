"""Counts how many more nodes each NodeGroup can add: by its maximum, podCIDRs and node IPs."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.autoscaling.model.groups import counted_members, idle_cordoned
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker
from elbowroom.ipam.model import address_capacity, cluster_network
from elbowroom.ipam.model.address_capacity import AddressCapacity
from elbowroom.ipam.model.pod_ipam.supply import Grant, Refusal
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.model.template_node import TemplateNode, template_of
from elbowroom.nodegroups.providers.traits import traits_of

QUERIES: tuple[Query[Any], ...] = (ALL_NODE_GROUPS, *address_capacity.QUERIES)


@dataclass(frozen=True)
class Remaining:
    # None if no limit is known.
    count: int | None
    # What stops the next node after `count`.
    limit: Blocker | None = None


def size_of(group: NodeGroup) -> int:
    """Return how many nodes the group has or is getting, without its external nodes."""
    traits = traits_of(group)
    if traits.adopted_size is not None:
        return traits.adopted_size
    if group.spec.replicas is not None:
        return group.spec.replicas
    return max(counted_members(group), traits.counted_nodes)


def largest_size(group: NodeGroup) -> int:
    scaling = group.spec.scaling
    return max(scaling.max if scaling else 0, group.spec.replicas or 0)


class ScaleUpLimits:
    """The limits that are left after reserving for pending nodes and for launching ones."""

    def __init__(self, snapshot: Snapshot, ipam: AddressCapacity | None = None) -> None:
        """`ipam` saves reading the snapshot's addresses again. Its allocator is changed."""
        self.ipam = ipam or address_capacity.capacity_of(snapshot)
        if _has_no_allocator(snapshot, self.ipam):
            self.ipam = dataclasses.replace(self.ipam, unknown=None)
        self.groups = {x.name: x for x in sorted(snapshot[ALL_NODE_GROUPS], key=lambda x: x.name)}
        groups = self.groups
        self.templates = {name: template_of(group) for name, group in self.groups.items()}
        # By group, the nodes that have not registered yet and that will get a podCIDR.
        self.launching: dict[str, list[Node]] = {name: [] for name in self.groups}
        # By name, the podCIDRs of each node that has none yet and will get them.
        self.allocated: dict[str, tuple[str, ...]] = {}
        # The pending and launching nodes for which there is no podCIDR.
        self.without_pod_cidr: list[Node] = []
        self.idle_cordoned = functools.cache(lambda name: idle_cordoned(snapshot, groups[name]))
        self._added: Counter[str] = Counter()
        self._ips_needed: Counter[Hashable] = Counter()
        self._numbers = {name: itertools.count(1) for name in self.groups}
        self._nodes = {node.name: node for node in snapshot[ALL_NODES]}
        for _, node in sorted(self._nodes.items()):
            if not self.ipam.unknown and self.ipam.supply.lacks_addresses(node):
                self._allocate(node)
        for name, group in self.groups.items():
            for node in self._unregistered(group):
                if self._allocate(node):
                    self.launching[name].append(self._with_pod_cidrs(node))

    def pod_cidrs_for(self, template: TemplateNode) -> Remaining:
        """Count how many more nodes like the template would get pod addresses."""
        if self.ipam.unknown:
            return Remaining(None)
        count, wait = self.ipam.supply.remaining_nodes(template.named("(next)"))
        return Remaining(count, Blocker("addresses", wait.message))

    def addresses_for(self, group: NodeGroup) -> Remaining:
        """Count the nodes that podCIDRs and node IPs allow, as if the group had no maximum."""
        return _tightest(self.pod_cidrs_for(self.templates[group.name]), self.by_network(group))

    def remaining_in(self, group: NodeGroup) -> Remaining:
        """Count the nodes that the group can add, if no other group adds any."""
        return _tightest(self.by_maximum(group), self.addresses_for(group))

    def blocker(self, group: NodeGroup) -> Blocker | None:
        """Return why the group cannot add even one node. Cheaper than `remaining_in`."""
        if (remaining := self.by_maximum(group)).count == 0:
            return remaining.limit
        if not self.ipam.unknown:
            choice = self.ipam.supply.choose(self.templates[group.name].named("(next)"))
            if isinstance(choice, Refusal):
                return Blocker("addresses", choice.message)
        remaining = self.by_network(group)
        return remaining.limit if remaining.count == 0 else None

    def next_node(self, group: NodeGroup) -> Node:
        """Return the node that `add` would, without checking or reserving anything."""
        node = self.templates[group.name].named(f"{group.name} (next)")
        choice = None if self.ipam.unknown else self.ipam.supply.choose(node)
        if isinstance(choice, Grant):
            node.spec.pod_cidrs = choice.pod_cidrs
        return node

    def add(self, group: NodeGroup) -> Node:
        """Count one more node against the limits, and return it. Check `blocker` first."""
        self._added[group.name] += 1
        node = self._new_node(group)
        self._allocate(node)
        return self._with_pod_cidrs(node)

    def _unregistered(self, group: NodeGroup) -> Iterator[Node]:
        if group.terminating:
            return
        members = [each for each in group.status.members if each.is_replica]
        for member in members:
            # A joined member's missing Node was deleted, and does not come back by itself.
            if member.name not in self._nodes and member.phase != "Joined":
                self._ips_needed[traits_of(group).network_key] += not member.address
                yield self.templates[group.name].named(member.name)
        # A CKS group knows its nodes only by number.
        for _ in range(size_of(group) - max(len(members), traits_of(group).counted_nodes)):
            yield self._new_node(group)

    def _new_node(self, group: NodeGroup) -> Node:
        self._ips_needed[traits_of(group).network_key] += 1
        number = next(self._numbers[group.name])
        return self.templates[group.name].named(f"{group.name} (new {number})")

    def _allocate(self, node: Node) -> bool:
        if self.ipam.unknown:
            return True
        choice = self.ipam.supply.reserve(node)
        if isinstance(choice, Refusal):
            self.without_pod_cidr.append(node)
            return False
        self.allocated[node.name] = choice.pod_cidrs
        return True

    def _with_pod_cidrs(self, node: Node) -> Node:
        spec = replace(node.spec, pod_cidrs=self.allocated.get(node.name, ()))
        return replace(node, spec=spec)

    def by_maximum(self, group: NodeGroup) -> Remaining:
        if group.spec.scaling is None:
            return Remaining(None)
        left = max(0, group.spec.scaling.max - size_of(group) - self._added[group.name])
        nodes = wording.counted(group.spec.scaling.max, "node")
        reason = f"NodeGroup {group.name} may have at most {nodes}: raise spec.scaling.max"
        if not left and (idle := self.idle_cordoned(group.name)):
            reason += f", or uncordon or remove {idle}"
        return Remaining(left, Blocker("nodes", reason))

    def by_network(self, group: NodeGroup) -> Remaining:
        """Count the free node IPs. A network's groups report at different times: take the least."""
        network = traits_of(group).network_key
        sharing = (x.status for x in self.groups.values() if traits_of(x).network_key == network)
        free = min((n for x in sharing if (n := x.free_addresses) is not None), default=None)
        if free is None:
            return Remaining(None)
        reason = (
            f"the network of NodeGroup {group.name} has no address for another node:"
            " give it a larger CIDR, or add a group on another network"
        )
        return Remaining(max(0, free - self._ips_needed[network]), Blocker("addresses", reason))


def free_pod_cidrs(snapshot: Snapshot, group: NodeGroup) -> int | None:
    """Count the podCIDRs left for the group, beyond its members and other groups' new nodes."""
    others = [each for each in snapshot[ALL_NODE_GROUPS] if each.name != group.name]
    snapshot = snapshot.copy()
    snapshot[ALL_NODE_GROUPS] = [*others, replace(group, spec=replace(group.spec, replicas=None))]
    limits = ScaleUpLimits(snapshot)
    return limits.pod_cidrs_for(limits.templates[group.name]).count


def _has_no_allocator(snapshot: Snapshot, found: AddressCapacity) -> bool:
    """Whether nothing assigns podCIDRs.

    An allocator or a CNI that cannot be seen would show in some node's podCIDR or readiness.
    """
    nodes = snapshot[ALL_NODES]
    unseen = any(node.pod_cidrs or node.ready for node in nodes)
    read = snapshot.live and not {ALL_NODES, ALL_POD_RANGES} & snapshot.unknown.keys()
    expected = bool(nodes or cluster_network.our_allocators(snapshot))
    return read and expected and not (found.source or found.cni_ignores_blocks or unseen)


def _tightest(*limits: Remaining) -> Remaining:
    known = (each for each in limits if each.count is not None)
    return min(known, key=lambda each: each.count or 0, default=Remaining(None))
