"""Finds the PodDisruptionBudgets that select a pod."""

from collections import Counter

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import BuiltInCondition, Object, Struct
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.selectors import LabelSelector


class _BudgetSpec(Struct):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class _BudgetStatus(Struct):
    expected_pods: int = 0
    desired_healthy: int = 0
    current_healthy: int = 0
    observed_generation: int = 0
    conditions: tuple[BuiltInCondition, ...] = ()


class PodDisruptionBudget(Object):
    spec: _BudgetSpec = msgspec.field(default_factory=_BudgetSpec)
    status: _BudgetStatus = msgspec.field(default_factory=_BudgetStatus)

    @property
    def forbids_evictions(self) -> bool:
        """Whether it is written to allow no eviction at any number of replicas."""
        return self.spec.max_unavailable in (0, "0%") or self.spec.min_available == "100%"

    @property
    def blocks_all_evictions(self) -> bool:
        """Whether the budget allows no eviction, even while all its pods are healthy."""
        status = self.status
        return self.forbids_evictions or 0 < status.expected_pods <= status.desired_healthy


BUDGETS = Query(
    Resource(
        "policy/v1",
        "PodDisruptionBudget",
        "poddisruptionbudgets",
        PodDisruptionBudget,
        namespaced=True,
        view="Budget",
    )
)


class DisruptionBudgets:
    """An index of PodDisruptionBudgets, by namespace and the rarest of their matchLabels."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._index: dict[tuple[str, tuple[str, str] | None], list[PodDisruptionBudget]] = {}
        selectors = [
            (x, x.spec.selector.match_labels) for x in snapshot[BUDGETS] if x.spec.selector
        ]
        uses = Counter(label for _, labels in selectors for label in labels.items())
        for budget, labels in selectors:
            label = min(labels.items(), key=uses.__getitem__, default=None)
            self._index.setdefault((budget.metadata.namespace, label), []).append(budget)

    def selecting(self, pod: Pod) -> list[PodDisruptionBudget]:
        labels = pod.metadata.labels
        found = (
            budget
            for label in (*labels.items(), None)
            for budget in self._index.get((pod.metadata.namespace, label), ())
            if budget.spec.selector and budget.spec.selector.matches(labels)
        )
        return sorted(found, key=lambda budget: budget.name)
