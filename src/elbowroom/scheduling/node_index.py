"""Finds the nodes that a pod may go to, with no pass over the nodes.

Each node has a slot, and a set of nodes is an integer with one bit for each slot. So combining two
filters over 5,000 nodes is one `&`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

from elbowroom.kube import taints
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.pod import PodSpec
from elbowroom.kube.selectors import NodeSelector, Requirement
from elbowroom.scheduling import placement
from elbowroom.scheduling.node_info import NodeInfo

NodeSet = int

# No resource can have this name, so free pod addresses are indexed as one more resource.
_ADDRESSES = ""
_NAME_FIELD = "metadata.name"


class _Amounts:
    """A bit-sliced index of one number for each node: for each binary digit, the nodes with a 1."""

    def __init__(self, amount_of: Callable[[NodeInfo], int]) -> None:
        self._amount_of = amount_of
        self._amounts: dict[int, int] = {}
        self._digits: list[NodeSet] = []

    def update(self, node_info: NodeInfo) -> None:
        amount = max(0, self._amount_of(node_info))
        if changed := amount ^ self._amounts.get(node_info.slot, 0):
            self._amounts[node_info.slot] = amount
            self._digits += [0] * (changed.bit_length() - len(self._digits))
            node = 1 << node_info.slot
            for digit in _bits(changed):
                self._digits[digit] ^= node

    def at_least(self, amount: int, nodes: NodeSet) -> NodeSet:
        """Compare the nodes' numbers with a positive amount, from the highest digit down.

        Where every node has plenty, the first digit or two decide for all.
        """
        if amount.bit_length() > len(self._digits):
            return 0
        too_small, tied = 0, nodes
        for digit in range(len(self._digits) - 1, (amount & -amount).bit_length() - 2, -1):
            ones = tied & self._digits[digit]
            if amount >> digit & 1:
                too_small |= tied ^ ones
                tied = ones
            elif ones == tied:
                break
            elif ones:
                tied ^= ones
            if not tied:
                break
        return without(nodes, too_small)


class NodeIndex:
    """The nodes by label, taint and free resources. Each part is built when it is first used."""

    def __init__(self) -> None:
        self.all: NodeSet = 0
        # Rises whenever a node is added or removed.
        self.version = 0
        # A name keeps its slot, so a node that a trial removes and restores keeps its place.
        self._slots: dict[str, int] = {}
        self._node_infos: dict[int, NodeInfo] = {}
        self._by_label: dict[str, dict[str, NodeSet]] = {}
        self._with_label: dict[str, NodeSet] = {}
        self._count_with_label: Counter[str] = Counter()
        # By key, effect and value.
        self._by_taint: dict[tuple[str, str, str], NodeSet] = {}
        self.lost: NodeSet = 0
        self._not_ready: NodeSet = 0
        self._resources = {_ADDRESSES}
        # By resource, and by whether the placeholders count as preempted.
        self._free: dict[tuple[str, bool], _Amounts] = {}
        self._changed: set[NodeInfo] = set()

    def add(self, node_info: NodeInfo) -> None:
        node_info.slot = self._slots.setdefault(node_info.name, len(self._slots))
        self._node_infos[node_info.slot] = node_info
        self._resources.update(node_info.allocatable)
        self._toggle(node_info)
        self.note_change(node_info)

    def remove(self, node_info: NodeInfo) -> None:
        del self._node_infos[node_info.slot]
        self._changed.discard(node_info)
        self._toggle(node_info)

    def note_change(self, node_info: NodeInfo) -> None:
        """Note that the node's pods have changed."""
        self._changed.add(node_info)

    def each(self, nodes: NodeSet) -> Iterator[NodeInfo]:
        return map(self._node_infos.__getitem__, _bits(nodes))

    def named(self, name: str) -> NodeSet:
        return (1 << self._slots[name]) & self.all if name in self._slots else 0

    def domains(self, key: str) -> Mapping[str, NodeSet]:
        """Return the nodes with each value of a label."""
        if key not in self._by_label:
            self._by_label[key], self._with_label[key] = {}, 0
            for each in self._node_infos.values():
                self._toggle_label(key, each)
        return self._by_label[key]

    def with_label(self, key: str) -> NodeSet:
        self.domains(key)
        return self._with_label[key]

    def is_per_node(self, key: str) -> bool:
        """Whether no two nodes have the same value of the label."""
        return len(self.domains(key)) == self._count_with_label[key]

    def matching(self, selector: NodeSelector | str) -> NodeSet:
        """Return the nodes that a selector matches, or the node with this name."""
        if isinstance(selector, str):
            return self.named(selector)
        found = 0
        for term in selector.node_selector_terms:
            nodes = self.all if term.match_expressions or term.match_fields else 0
            for each in term.match_expressions:
                nodes &= self._meeting(each)
            for each in term.match_fields:
                nodes = self._meeting_field(each, nodes)
            found |= nodes
        return found

    def selected_by(self, spec: PodSpec) -> NodeSet:
        """Return the nodes for which `placement.selects` holds."""
        nodes = self.all
        for key, value in spec.node_selector.items() if spec.node_selector else ():
            nodes &= self.domains(key).get(value, 0)
        affinity = spec.affinity and spec.affinity.node_affinity
        return nodes & self.matching(affinity.required) if affinity and affinity.required else nodes

    def tolerated_by(self, spec: PodSpec) -> NodeSet:
        """Return the nodes for which `placement.tolerates` holds."""
        nodes = self.all
        for taint, tainted in self._by_taint.items():
            if not taints.tolerates_all([taints.Taint(*taint)], spec.tolerations):
                nodes = without(nodes, tainted)
        return nodes

    def admitting(self, spec: PodSpec) -> NodeSet:
        """Return the nodes that pass `filter_constraints` and `filter_ready`."""
        nodes = self.selected_by(spec) & self.tolerated_by(spec)
        if down := self.lost if spec.host_network else self.lost | self._not_ready:
            nodes = without(nodes, down)
        return nodes & self.named(spec.node_name) if spec.node_name else nodes

    def with_room(
        self, requests: Mapping[str, int], nodes: NodeSet, *, preempting: bool = False
    ) -> NodeSet:
        """Return those of the nodes that have the requests free.

        With `preempting`, return only nodes with placeholders, and count those as gone.
        """
        for node_info in self._changed:
            for amounts in self._free.values():
                amounts.update(node_info)
        self._changed.clear()
        for resource, amount in requests.items():
            if nodes and amount > 0:
                if resource not in self._resources:
                    return 0
                nodes = self._amounts(resource, preempting).at_least(amount, nodes)
        return nodes

    def with_address(self, nodes: NodeSet) -> NodeSet:
        """Return those of the nodes that have a pod address free."""
        return nodes and self.with_room({_ADDRESSES: 1}, nodes)

    def _amounts(self, resource: str, preempting: bool) -> _Amounts:
        if (amounts := self._free.get((resource, preempting))) is None:
            amounts = self._free[resource, preempting] = _Amounts(_free_of(resource, preempting))
            for each in self._node_infos.values():
                amounts.update(each)
        return amounts

    def _meeting(self, requirement: Requirement) -> NodeSet:
        key, domains = requirement.key, self.domains(requirement.key)
        listed = union(domains.get(value, 0) for value in requirement.values)
        match requirement.operator:
            case "In":
                return listed
            case "NotIn":
                return ~listed
            case "Exists":
                return self.with_label(key)
            case "DoesNotExist":
                return ~self.with_label(key)
        return union(x for value, x in domains.items() if requirement.matches({key: value}))

    def _meeting_field(self, requirement: Requirement, nodes: NodeSet) -> NodeSet:
        if (requirement.key, requirement.operator) == (_NAME_FIELD, "In"):
            return nodes & union(map(self.named, requirement.values))
        meeting = (x for x in self.each(nodes) if requirement.matches({_NAME_FIELD: x.name}))
        return union(1 << each.slot for each in meeting)

    def _toggle(self, node_info: NodeInfo) -> None:
        """Add the node to its sets, or take it out if it is in them."""
        node, bit = node_info.node, 1 << node_info.slot
        self.version += 1
        self.all ^= bit
        if node_info.lost:
            self.lost ^= bit
        ready = find_condition(node.status.conditions, "Ready")
        if ready and ready.status != "True":
            self._not_ready ^= bit
        for taint in {(x.key, x.effect, x.value) for x in placement.taints_of(node)}:
            if tainted := self._by_taint.pop(taint, 0) ^ bit:
                self._by_taint[taint] = tainted
        for key in self._by_label.keys() & node.metadata.labels.keys():
            self._toggle_label(key, node_info)

    def _toggle_label(self, key: str, node_info: NodeInfo) -> None:
        if (value := node_info.node.metadata.labels.get(key)) is not None:
            bit, domains = 1 << node_info.slot, self._by_label[key]
            self._with_label[key] ^= bit
            self._count_with_label[key] += 1 if node_info.slot in self._node_infos else -1
            if nodes := domains.pop(value, 0) ^ bit:
                domains[value] = nodes


def union(sets: Iterable[NodeSet]) -> NodeSet:
    found = 0
    for each in sets:
        found = found | each if found else each
    return found


def without(nodes: NodeSet, others: NodeSet) -> NodeSet:
    """Return `nodes & ~others`. Python needs several more passes over a negative number."""
    return nodes ^ (nodes & others) if others else nodes


def _bits(number: int) -> Iterator[int]:
    """Yield the position of each binary 1, the lowest first."""
    while number:
        rest = number - 1
        yield (number ^ rest).bit_length() - 1
        number &= rest


def _free_of(resource: str, preempting: bool) -> Callable[[NodeInfo], int]:
    if resource == _ADDRESSES:
        return lambda x: x.addresses is None or x.addresses > x.addresses_used
    if preempting:
        return lambda x: x.free_without(resource, x.placeholders) if x.placeholders else 0
    return lambda x: x.free[resource]
