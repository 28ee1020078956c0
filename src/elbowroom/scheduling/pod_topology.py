"""Inter-pod affinity, inter-pod anti-affinity and topology spread constraints."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Pod, PodAffinityTerm, SpreadConstraint
from elbowroom.kube.selectors import Labels
from elbowroom.scheduling import placement
from elbowroom.scheduling.failures import Code, FilterFailure

K = TypeVar("K")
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


class PodTopology:
    """Counts, by topology domain, the pods that one pod's terms and constraints match."""

    def __init__(self, pod: Pod, namespace_labels: NamespaceLabels) -> None:
        self._pod = pod
        self._namespace_labels = namespace_labels
        self._affinity = affinity_terms(pod)
        self._anti_affinity = anti_affinity_terms(pod)
        self._spreads = [_Spread(pod, each) for each in spread_constraints(pod)]
        # By topology key and value.
        self._affinity_counts: Counter[tuple[str, str]] = Counter()
        self._anti_affinity_counts: Counter[tuple[str, str]] = Counter()

    @property
    def has_rules(self) -> bool:
        """Whether the pod has terms or constraints. If not, only others' anti-affinity counts."""
        return bool(self._affinity or self._anti_affinity or self._spreads)

    @property
    def spread_keys(self) -> list[str]:
        return [each.key for each in self._spreads]

    @property
    def is_first_of_its_group(self) -> bool:
        """Whether the pod's affinity matches only itself so far, which lets it go to any node."""
        return (
            bool(self._affinity) and not self._affinity_counts and self._matches_affinity(self._pod)
        )

    def count_node(self, node: Node, step: int) -> None:
        for spread in self._spreads:
            spread.count_node(node, step)

    def count_pod(self, other: Pod, node: Node, step: int) -> None:
        if self._affinity and self._matches_affinity(other):
            _tally(self._affinity_counts, self._affinity, node.metadata.labels, step)
        self.count_anti_affinity(other, node, step)
        for spread in self._spreads:
            spread.count_pod(other, node, step)

    def count_anti_affinity(self, other: Pod, node: Node, step: int) -> None:
        ours = (term for term in self._anti_affinity if self._matches(term, self._pod, other))
        theirs = (x for x in anti_affinity_terms(other) if self._matches(x, other, self._pod))
        _tally(self._anti_affinity_counts, (*ours, *theirs), node.metadata.labels, step)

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
        for key in (*self.spread_keys, *(term.topology_key for term in self._affinity)):
            if key not in labels:
                return FilterFailure(Code.NoTopologyLabel, {"key": key})
        for domain in labels.items() if self._anti_affinity_counts else ():
            if domain in self._anti_affinity_counts:
                return FilterFailure(Code.PodAntiAffinity, {"key": domain[0]})
        return None

    def filter_affinity_and_spread(self, node: Node) -> FilterFailure | None:
        """Check pod affinity and topology spread, after `filter_anti_affinity` has passed.

        Do not cache a failure: placing another pod can clear it.
        """
        labels = node.metadata.labels
        for term in () if self.is_first_of_its_group else self._affinity:
            if (term.topology_key, labels[term.topology_key]) not in self._affinity_counts:
                return FilterFailure(Code.PodAffinity, {"key": term.topology_key})
        for spread in self._spreads:
            if spread.is_skewed_by(node):
                return FilterFailure(
                    Code.TopologySpread, {"key": spread.key, "maxSkew": spread.max_skew}
                )
        return None

    def _matches_affinity(self, other: Pod) -> bool:
        return all(self._matches(term, self._pod, other) for term in self._affinity)

    def _matches(self, term: PodAffinityTerm, holder: Pod, other: Pod) -> bool:
        namespace, labels = other.metadata.namespace, other.metadata.labels
        if term.namespace_selector is not None:
            chosen = term.namespace_selector.matches(self._namespace_labels(namespace))
        else:
            chosen = not term.namespaces and namespace == holder.metadata.namespace
        own = holder.metadata.labels
        return (
            (chosen or namespace in term.namespaces)
            and term.label_selector is not None
            and term.label_selector.matches(labels)
            and _agree(term.match_label_keys, own, labels)
            and all(labels.get(key) != own[key] for key in term.mismatch_label_keys if key in own)
        )


class _Spread:
    def __init__(self, pod: Pod, constraint: SpreadConstraint) -> None:
        self.key, self.max_skew = constraint.topology_key, constraint.max_skew
        self._pod = pod
        self._rule = constraint
        self._all_keys = {each.topology_key for each in spread_constraints(pod)}
        self._domain_of: dict[str, str] = {}
        self._nodes: Counter[str] = Counter()
        self._pods: Counter[str] = Counter()
        # How many domains have each number of pods, so that the least is found at once.
        self._levels: Counter[int] = Counter()
        self._own = int(self._selects(pod))
        # The scheduler counts no pod for a selector that is empty.
        selector = constraint.label_selector
        self._counts = bool(selector and (selector.requirements or constraint.match_label_keys))

    def count_node(self, node: Node, step: int) -> None:
        """Count an empty node that is added (1) or removed (-1)."""
        spec, labels = self._pod.spec, node.metadata.labels
        if not (
            self._all_keys <= labels.keys()
            and (self._rule.node_affinity_policy != "Honor" or placement.selects(spec, node))
            and (self._rule.node_taints_policy != "Honor" or placement.tolerates(spec, node))
        ):
            return
        domain = self._domain_of[node.name] = labels[self.key]
        existed = domain in self._nodes
        _add(self._nodes, domain, step)
        _add(self._levels, 0, (domain in self._nodes) - existed)
        if step < 0:
            del self._domain_of[node.name]

    def count_pod(self, other: Pod, node: Node, step: int) -> None:
        domain = self._domain_of.get(node.name)
        if domain is not None and self._counts and not other.terminating and self._selects(other):
            _add(self._levels, self._pods[domain], -1)
            self._pods[domain] += step
            _add(self._levels, self._pods[domain], 1)

    def is_skewed_by(self, node: Node) -> bool:
        least = min(self._levels) if len(self._nodes) >= max(self._rule.min_domains, 1) else 0
        here = self._pods[node.metadata.labels[self.key]]
        return here + self._own - least > self.max_skew

    def _selects(self, other: Pod) -> bool:
        own, selector = self._pod.metadata, self._rule.label_selector
        return (
            other.metadata.namespace == own.namespace
            and selector is not None
            and selector.matches(other.metadata.labels)
            and _agree(self._rule.match_label_keys, own.labels, other.metadata.labels)
        )


def _agree(keys: Iterable[str], own: Labels, others: Labels) -> bool:
    return all(others.get(key) == own[key] for key in keys if key in own)


def _tally(
    counts: Counter[tuple[str, str]],
    terms: Iterable[PodAffinityTerm],
    labels: Mapping[str, str],
    step: int,
) -> None:
    for term in terms:
        if term.topology_key in labels:
            _add(counts, (term.topology_key, labels[term.topology_key]), step)


def _add(counts: Counter[K], key: K, step: int) -> None:
    """Add to a count, and delete it at zero so that `in` and `len` are right."""
    counts[key] += step
    if not counts[key]:
        del counts[key]
