"""Inter-pod affinity, inter-pod anti-affinity and topology spread constraints."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import msgspec

from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Affinity, Pod, PodAffinityTerm, PodSpec, SpreadConstraint
from elbowroom.kube.selectors import Labels, Requirement
from elbowroom.scheduling import placement
from elbowroom.scheduling.failures import Code, FilterFailure

NamespaceLabels = Callable[[str], Labels]


def affinity_terms(pod: Pod) -> Sequence[PodAffinityTerm]:
    affinity = pod.spec.affinity and pod.spec.affinity.pod_affinity
    return affinity.required if affinity else ()


def anti_affinity_terms(pod: Pod) -> Sequence[PodAffinityTerm]:
    affinity = pod.spec.affinity and pod.spec.affinity.pod_anti_affinity
    return affinity.required if affinity else ()


def spread_constraints(pod: Pod) -> list[SpreadConstraint]:
    constraints = pod.spec.topology_spread_constraints
    return [each for each in constraints if each.when_unsatisfiable == "DoNotSchedule"]


def implied_namespace_labels(name: str) -> Labels:
    """Return the label that every namespace has, for a namespace that could not be read."""
    return {"kubernetes.io/metadata.name": name}


class PodSelector(msgspec.Struct, gc=False):
    """The pods that a term or constraint selects, with its pod's own values filled in."""

    namespaces: tuple[str, ...] = ()
    # What the labels of any further namespace must meet. None selects no further namespace.
    namespace_requirements: list[Requirement] | None = None
    requirements: list[Requirement] = []

    @classmethod
    def of(cls, term: PodAffinityTerm, holder: Pod) -> "PodSelector":
        if term.label_selector is None:
            return cls()
        own, requirements = holder.metadata.labels, term.label_selector.requirements
        for operator, keys in (("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys)):
            requirements += [Requirement(key, operator, [own[key]]) for key in keys if key in own]
        if term.namespace_selector is not None:
            return cls(term.namespaces, term.namespace_selector.requirements, requirements)
        return cls(term.namespaces or (holder.metadata.namespace,), None, requirements)

    def matches(self, pod: Pod, namespace_labels: NamespaceLabels) -> bool:
        namespace, labels = pod.metadata.namespace, pod.metadata.labels
        chosen = namespace in self.namespaces or (
            self.namespace_requirements is not None
            and all(x.matches(namespace_labels(namespace)) for x in self.namespace_requirements)
        )
        return chosen and all(each.matches(labels) for each in self.requirements)


class SpreadScope(msgspec.Struct, gc=False):
    """The nodes that count in a topology spread."""

    # The topology keys of all the pod's constraints.
    keys: list[str]
    # Only the node selector, node affinity and tolerations that the constraint honours.
    spec: PodSpec
    honours_taints: bool

    @classmethod
    def of(cls, constraint: SpreadConstraint, pod: Pod) -> "SpreadScope":
        own, spec = pod.spec, PodSpec()
        if constraint.node_affinity_policy == "Honor":
            node_affinity = own.affinity and own.affinity.node_affinity
            spec.node_selector = own.node_selector
            spec.affinity = Affinity(node_affinity) if node_affinity else None
        if honours_taints := constraint.node_taints_policy == "Honor":
            spec.tolerations = own.tolerations
        return cls([each.topology_key for each in spread_constraints(pod)], spec, honours_taints)

    def includes(self, node: Node) -> bool:
        spec = self.spec
        for key in self.keys:
            if key not in node.metadata.labels:
                return False
        if (spec.node_selector or spec.affinity) and not placement.selects(spec, node):
            return False
        return not self.honours_taints or placement.tolerates(spec, node)


class Rule(msgspec.Struct, gc=False):
    """What to count: the pods that all the selectors match, by the value of a node label."""

    key: str
    selectors: list[PodSelector]
    # Only for a spread, which also leaves out terminating pods.
    scope: SpreadScope | None = None

    def matches(self, pod: Pod, namespace_labels: NamespaceLabels) -> bool:
        if self.scope and pod.terminating:
            return False
        return all(each.matches(pod, namespace_labels) for each in self.selectors)


def anti_affinity_rules(pod: Pod) -> list[Rule]:
    return [Rule(x.topology_key, [PodSelector.of(x, pod)]) for x in anti_affinity_terms(pod)]


class DomainCounts:
    """How many pods each topology domain has, for one rule. A domain with none is absent."""

    def __init__(self, rule: Rule) -> None:
        self.rule, self.key = rule, rule.key
        self.by_domain: dict[str, int] = {}

    def add(self, node: Node, step: int) -> bool:
        """Count pods on the node, and return whether the node counts at all."""
        domain, scope = node.metadata.labels.get(self.key), self.rule.scope
        if domain is None or (scope and not scope.includes(node)):
            return False
        if count := self.by_domain.pop(domain, 0) + step:
            self.by_domain[domain] = count
        return True


class Spread(msgspec.Struct, eq=False):
    constraint: SpreadConstraint
    scope: SpreadScope
    counts: DomainCounts
    # How many pods a domain may have above the emptiest one, before it gets this pod.
    slack: int


class PodTopology:
    """The topology filters for one pod, over the nodes and pods that are counted into it."""

    def __init__(self, pod: Pod, namespace_labels: NamespaceLabels) -> None:
        self._pod = pod
        self._namespace_labels = namespace_labels
        terms = affinity_terms(pod)
        selectors = [PodSelector.of(each, pod) for each in terms]
        self._affinity = [self._counts_for(Rule(x.topology_key, selectors)) for x in terms]
        self._anti_affinity = [self._counts_for(each) for each in anti_affinity_rules(pod)]
        # The pods whose own anti-affinity matches this pod.
        self._avoiding: list[DomainCounts] = []
        self._spreads = [self._spread(each) for each in spread_constraints(pod)]
        # For each spread, the number of nodes in each domain.
        self._domains = {each: DomainCounts(each.counts.rule) for each in self._spreads}

    @property
    def spread_keys(self) -> list[str]:
        return [each.counts.key for each in self._spreads]

    @property
    def is_first_of_its_group(self) -> bool:
        """Whether the pod's affinity matches only itself so far, which lets it go to any node."""
        return (
            bool(self._affinity)
            and not any(each.by_domain for each in self._affinity)
            and self._affinity[0].rule.matches(self._pod, self._namespace_labels)
        )

    def matches(self, other: Pod) -> bool:
        """Whether one of the pod's own terms or constraints matches the other pod."""
        own = (*self._affinity, *self._anti_affinity, *(each.counts for each in self._spreads))
        return any(each.rule.matches(other, self._namespace_labels) for each in own)

    def count_node(self, node: Node, step: int) -> None:
        for each in self._domains.values():
            each.add(node, step)

    def count_pod(self, other: Pod, node: Node, step: int) -> None:
        self._count((*self._affinity, *(each.counts for each in self._spreads)), other, node, step)
        self.count_anti_affinity(other, node, step)

    def count_anti_affinity(self, other: Pod, node: Node, step: int) -> None:
        self._count(self._anti_affinity, other, node, step)
        for rule in anti_affinity_rules(other):
            if rule.matches(self._pod, self._namespace_labels):
                if not (same_key := [x for x in self._avoiding if x.key == rule.key]):
                    self._avoiding += (same_key := [DomainCounts(rule)])
                same_key[0].add(node, step)

    @contextlib.contextmanager
    def without(self, victims: Sequence[Pod], node: Node) -> Iterator[None]:
        """Leave out counted pods of one node, as preemption would."""
        for each in victims:
            self.count_pod(each, node, -1)
        yield
        for each in victims:
            self.count_pod(each, node, 1)

    def filter_anti_affinity(self, node: Node) -> FilterFailure | None:
        """Check anti-affinity, and that the node has each topology label."""
        labels = node.metadata.labels
        for key in (*self.spread_keys, *(each.key for each in self._affinity)):
            if key not in labels:
                return FilterFailure(Code.NoTopologyLabel, {"key": key})
        avoided = (*self._anti_affinity, *self._avoiding)
        if keys := [each.key for each in avoided if labels.get(each.key) in each.by_domain]:
            return FilterFailure(Code.PodAntiAffinity, {"key": min(keys)})
        return None

    def filter_affinity_and_spread(self, node: Node) -> FilterFailure | None:
        """Check pod affinity and topology spread, after `filter_anti_affinity` has passed.

        Do not cache a failure: placing another pod can clear it.
        """
        labels = node.metadata.labels
        for each in () if self.is_first_of_its_group else self._affinity:
            if labels[each.key] not in each.by_domain:
                return FilterFailure(Code.PodAffinity, {"key": each.key})
        for spread in self._spreads:
            key, max_skew = spread.counts.key, spread.constraint.max_skew
            if spread.counts.by_domain.get(labels[key], 0) > self._least(spread) + spread.slack:
                return FilterFailure(Code.TopologySpread, {"key": key, "maxSkew": max_skew})
        return None

    def _counts_for(self, rule: Rule) -> DomainCounts:
        return DomainCounts(rule)

    def _least(self, spread: Spread) -> int:
        """Return the pods of the emptiest domain, or zero if there are fewer than minDomains."""
        counts, domains = spread.counts.by_domain, self._domains[spread].by_domain
        if len(counts) < max(len(domains), spread.constraint.min_domains):
            return 0
        return min(counts.values(), default=0)

    def _count(self, counts: Sequence[DomainCounts], other: Pod, node: Node, step: int) -> None:
        for each in counts:
            if each.rule.matches(other, self._namespace_labels):
                each.add(node, step)

    def _spread(self, constraint: SpreadConstraint) -> Spread:
        pod, labels, keys = self._pod, constraint.label_selector, constraint.match_label_keys
        selector = PodSelector.of(PodAffinityTerm("", labels, match_label_keys=keys), pod)
        slack = constraint.max_skew - selector.matches(pod, self._namespace_labels)
        scope = SpreadScope.of(constraint, pod)
        # The scheduler counts no pod for a selector that is empty.
        counted = selector if selector.requirements or keys else PodSelector()
        counts = self._counts_for(Rule(constraint.topology_key, [counted], scope))
        return Spread(constraint, scope, counts, slack)
