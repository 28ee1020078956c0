"""Running totals of pods by topology domain, which all pods with the same rule share.

A rule is counted once, from the pods that have one of its labels. After that, adding or removing a
pod costs one step for each rule that matches it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import msgspec

from elbowroom.kube import intern
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling import pod_topology, volume_affinity
from elbowroom.scheduling.node_index import NodeIndex, NodeSet, union, without
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pod_topology import (
    DomainCounts,
    NamespaceLabels,
    PodSelector,
    PodTopology,
    Rule,
    Spread,
)

# A namespace, or None for all; and a label, or None for any labels.
_Anchor = tuple[str | None, tuple[str, str] | None]
_encode = msgspec.json.Encoder().encode


class _Total(DomainCounts):
    """A rule's counts by domain. Where the domains are nodes, also the nodes with each count."""

    def __init__(self, rule: Rule) -> None:
        super().__init__(rule)
        self._by_node = volume_affinity.names_a_node(self.key)
        self._by_slot: dict[int, int] = {}
        self._nodes_by_count: dict[int, NodeSet] = {}
        # The groups to count once the total is first read, and None after that.
        self._uncounted: list[_PodGroup] | None = []

    def add_on(self, node_info: NodeInfo, step: int) -> None:
        if not (self.add(node_info.node, step) and self._by_node):
            return
        before = self._by_slot.pop(node_info.slot, 0)
        if before + step:
            self._by_slot[node_info.slot] = before + step
        for count in (before, before + step):
            if count and (nodes := self._nodes_by_count.pop(count, 0) ^ 1 << node_info.slot):
                self._nodes_by_count[count] = nodes

    def add_group(self, group: "_PodGroup") -> None:
        """Count the group's pods, now and as they change."""
        if self._uncounted is not None:
            self._uncounted.append(group)
            return
        group.totals.append(self)
        for node_info, count in group.nodes.items():
            self.add_on(node_info, count)

    def counted(self) -> "_Total":
        """Start counting. Most anti-affinity rules match no pending pod, and never need to."""
        groups, self._uncounted = self._uncounted, None
        for each in groups or ():
            self.add_group(each)
        return self

    def nodes_above(self, most: int, nodes: NodeIndex) -> NodeSet:
        """Return the nodes whose domain has more than `most` pods."""
        if self._by_node and nodes.is_per_node(self.key):
            return union(x for count, x in self._nodes_by_count.items() if count > most)
        domains = nodes.domains(self.key)
        return union(domains[value] for value, count in self.by_domain.items() if count > most)

    def least(self, nodes: NodeIndex) -> int:
        """Return the smallest count of a domain that has pods."""
        per_node = self._by_node and nodes.is_per_node(self.key)
        return min(self._nodes_by_count if per_node else self.by_domain.values(), default=0)


class _PodGroup:
    """Pods that no rule can tell apart, such as the replicas of a Deployment."""

    __slots__ = ("nodes", "pod", "totals")

    def __init__(self, pod: Pod) -> None:
        self.pod = pod
        self.nodes: dict[NodeInfo, int] = {}
        self.totals: list[_Total] = []

    def shares_fields_with(self, pod: Pod) -> bool:
        own, other = self.pod.metadata, pod.metadata
        return (
            own.labels is other.labels
            and self.pod.spec.affinity is pod.spec.affinity
            and own.namespace == other.namespace
            and (own.deletion_timestamp is None) == (other.deletion_timestamp is None)
        )


class _Totals:
    """Totals by their rule, and by one label that the rule requires."""

    def __init__(self, namespace_labels: NamespaceLabels) -> None:
        self.by_rule: dict[bytes, _Total] = {}
        self._namespace_labels = namespace_labels
        self._by_anchor: dict[_Anchor, list[_Total]] = {}

    def add(self, encoded: bytes, rule: Rule) -> _Total:
        total = self.by_rule[encoded] = _Total(rule)
        choices = _anchors(rule.selectors[0])
        rarest = min(choices, key=lambda x: sum(len(self._by_anchor.get(each, ())) for each in x))
        for anchor in rarest:
            self._by_anchor.setdefault(anchor, []).append(total)
        return total

    def matching(self, pod: Pod) -> Iterator[_Total]:
        for namespace in (pod.metadata.namespace, None) if self._by_anchor else ():
            for label in (*pod.metadata.labels.items(), None):
                for total in self._by_anchor.get((namespace, label), ()):
                    if total.rule.matches(pod, self._namespace_labels):
                        yield total


class TopologyIndex:
    def __init__(
        self, node_infos: Mapping[str, NodeInfo], namespace_labels: NamespaceLabels
    ) -> None:
        self.namespace_labels = namespace_labels
        # Rises with each change of a total.
        self.version = 0
        self._node_infos = node_infos
        # Until some pod has a rule of its own, only the pods with anti-affinity are grouped.
        self._groups_all = False
        self._groups: dict[bytes, _PodGroup] = {}
        # By the id() of the labels that a workload's pods share, which spares them a digest each.
        self._by_labels_id: dict[int, _PodGroup] = {}
        self._in_namespace: dict[str | None, list[_PodGroup]] = defaultdict(list)
        # By namespace and label key, and then by value. Built for the keys that rules use.
        self._by_label: dict[tuple[str | None, str], dict[str, list[_PodGroup]]] = {}
        # The pods that each rule matches, and the pods that have each anti-affinity rule.
        self._matched = _Totals(namespace_labels)
        self._holders = _Totals(namespace_labels)
        self._count_existing(with_anti_affinity=True)

    @property
    def anti_affinity_rules(self) -> int:
        """How many different anti-affinity rules have been seen. It never falls."""
        return len(self._holders.by_rule)

    def count_pod(self, pod: Pod, node_info: NodeInfo, step: int) -> None:
        if not (self._groups_all or (pod.spec.affinity and pod.spec.affinity.pod_anti_affinity)):
            return
        group = self._group_of(pod)
        if count := group.nodes.pop(node_info, 0) + step:
            group.nodes[node_info] = count
        for total in group.totals:
            total.add_on(node_info, step)
            self.version += 1

    def matched_by(self, rule: Rule) -> _Total:
        """Return the running total of the pods that the rule matches."""
        encoded = _encode(rule)
        if (total := self._matched.by_rule.get(encoded)) is None:
            if not self._groups_all:
                self._groups_all = True
                self._count_existing(with_anti_affinity=False)
            total = self._matched.add(encoded, rule)
            choices = ([*map(self._groups_at, each)] for each in _anchors(rule.selectors[0]))
            for group in chain(*min(choices, key=lambda lists: sum(map(len, lists)))):
                if rule.matches(group.pod, self.namespace_labels):
                    total.add_group(group)
        return total.counted()

    def avoiding(self, pod: Pod) -> list[_Total]:
        """Return the running totals of the pods whose anti-affinity matches this pod."""
        return [each.counted() for each in self._holders.matching(pod)]

    def _count_existing(self, *, with_anti_affinity: bool) -> None:
        for node_info in self._node_infos.values():
            for each in node_info.pods:
                affinity = each.pod.spec.affinity
                if bool(affinity and affinity.pod_anti_affinity) is with_anti_affinity:
                    self.count_pod(each.pod, node_info, 1)

    def _group_of(self, pod: Pod) -> _PodGroup:
        meta, affinity = pod.metadata, pod.spec.affinity
        if (group := self._by_labels_id.get(id(meta.labels))) and group.shares_fields_with(pod):
            return group
        holds = affinity and affinity.pod_anti_affinity
        fields = meta.namespace, meta.labels, holds, meta.deletion_timestamp is None
        key = intern.digest_of(_encode(fields))
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = self._new_group(pod)
            # The labels of a pod that is only planned may still change.
            if pod.spec.node_name:
                self._by_labels_id[id(meta.labels)] = group
        return group

    def _new_group(self, pod: Pod) -> _PodGroup:
        group = _PodGroup(pod)
        for namespace in (pod.metadata.namespace, None):
            self._in_namespace[namespace].append(group)
            for key, value in pod.metadata.labels.items() if self._by_label else ():
                if (by_value := self._by_label.get((namespace, key))) is not None:
                    by_value.setdefault(value, []).append(group)
        group.totals += self._matched.matching(pod)
        for rule in pod_topology.anti_affinity_rules(pod):
            encoded = _encode(rule)
            total = self._holders.by_rule.get(encoded) or self._holders.add(encoded, rule)
            total.add_group(group)
        return group

    def _groups_at(self, anchor: _Anchor) -> list[_PodGroup]:
        namespace, label = anchor
        if label is None:
            return self._in_namespace[namespace]
        key, value = label
        if (by_value := self._by_label.get((namespace, key))) is None:
            by_value = self._by_label[namespace, key] = {}
            for group in self._in_namespace[namespace]:
                if key in (labels := group.pod.metadata.labels):
                    by_value.setdefault(labels[key], []).append(group)
        return by_value.get(value, [])


def _anchors(selector: PodSelector) -> list[list[_Anchor]]:
    """Return lists of anchors. Each pod that the selector matches has one anchor of every list."""
    named = selector.namespace_requirements is None
    namespaces: Iterable[str | None] = set(selector.namespaces) if named else [None]
    choices: list[list[_Anchor]] = [
        [(namespace, (each.key, value)) for namespace in namespaces for value in set(each.values)]
        for each in selector.requirements
        if each.operator == "In"
    ]
    return choices or [[(namespace, None) for namespace in namespaces]]


class IndexedTopology(PodTopology):
    """The topology filters for one pod, which read the running totals and need no counting."""

    def __init__(self, pod: Pod, pods: TopologyIndex, nodes: NodeIndex) -> None:
        self._pods, self._nodes = pods, nodes
        super().__init__(pod, pods.namespace_labels)
        self._rules_seen = 0
        # For each spread: the versions of both indexes, and the least at that time.
        self._leasts: dict[Spread, tuple[tuple[int, int], int]] = {}

    def refresh(self) -> None:
        """Take in the anti-affinity rules that pods have brought. Call this before each use."""
        if self._rules_seen != self._pods.anti_affinity_rules:
            self._rules_seen = self._pods.anti_affinity_rules
            self._avoiding = [*self._pods.avoiding(self._pod)]

    def allowed(self, nodes: NodeSet) -> NodeSet:
        """Return those of the nodes that pass both topology filters."""
        nodes = self._without_conflicts(nodes)
        for each in () if self.is_first_of_its_group else self._affinity:
            nodes &= self._above(each, 0)
        for spread in self._spreads:
            nodes = without(nodes, self._above(spread.counts, self._least(spread) + spread.slack))
        return nodes

    def always_allowed(self, nodes: NodeSet) -> int:
        """Return how many of the nodes pass at least, wherever the cluster's pods move.

        The count can fall only by one for each node that gets a pod or is taken away.
        """
        per_node = self._nodes.is_per_node
        avoided = (*self._anti_affinity, *self._avoiding)
        wide = [each for each in self._spreads if not per_node(each.counts.key)]
        if self._affinity or len(wide) > 1 or not all(per_node(each.key) for each in avoided):
            return 0
        nodes = self._without_conflicts(nodes)
        for spread in self._spreads:
            if spread not in wide:
                nodes = without(nodes, self._above(spread.counts, spread.slack))
        for spread in wide:
            # The emptiest domain always passes, and any of them may become the emptiest.
            scope, domains = self._in_scope(spread), self._nodes.domains(spread.counts.key)
            counts = ((nodes & each).bit_count() for each in domains.values() if each & scope)
            return min(counts, default=0) if spread.constraint.min_domains <= 1 else 0
        return nodes.bit_count()

    def _without_conflicts(self, nodes: NodeSet) -> NodeSet:
        for each in (*self._affinity, *(spread.counts for spread in self._spreads)):
            nodes &= self._nodes.with_label(each.key)
        for each in (*self._anti_affinity, *self._avoiding):
            nodes = without(nodes, self._above(each, 0))
        return nodes

    def _above(self, counts: DomainCounts, most: int) -> NodeSet:
        assert isinstance(counts, _Total)
        return counts.nodes_above(most, self._nodes)

    def _counts_for(self, rule: Rule) -> DomainCounts:
        return self._pods.matched_by(rule)

    def _least(self, spread: Spread) -> int:
        versions, total = (self._pods.version, self._nodes.version), spread.counts
        if spread not in self._leasts or self._leasts[spread][0] != versions:
            assert isinstance(total, _Total)
            too_few = len(total.by_domain) < spread.constraint.min_domains
            some_empty = too_few or without(self._in_scope(spread), self._above(total, 0))
            self._leasts[spread] = versions, 0 if some_empty else total.least(self._nodes)
        return self._leasts[spread][1]

    def _in_scope(self, spread: Spread) -> NodeSet:
        scope, nodes = spread.scope, self._nodes.selected_by(spread.scope.spec)
        for key in scope.keys:
            nodes &= self._nodes.with_label(key)
        return nodes & self._nodes.tolerated_by(scope.spec) if scope.honours_taints else nodes
