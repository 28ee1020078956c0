"""PodDisruptionBudgets, and the pods that they guard."""

from collections import Counter

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.selectors import LabelSelector


class _Spec(Struct):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _Status(Struct):
    expected_pods: int = 0
    desired_healthy: int = 0


class PodDisruptionBudget(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def allows_nothing(self) -> bool:
        """Even while all its pods are healthy."""
        return (
            self.spec.max_unavailable in (0, "0%")
            or self.spec.min_available == "100%"
            or 0 < self.status.expected_pods <= self.status.desired_healthy
        )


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
    """Each is filed under the rarest label that its pods must have, if there is one."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._filed: dict[tuple[str, tuple[str, str] | None], list[PodDisruptionBudget]] = {}
        asked = [(x, x.spec.selector.match_labels) for x in snapshot[BUDGETS] if x.spec.selector]
        uses = Counter(label for _, labels in asked for label in labels.items())
        for budget, labels in asked:
            label = min(labels.items(), key=uses.__getitem__, default=None)
            self._filed.setdefault((budget.metadata.namespace, label), []).append(budget)

    def selecting(self, pod: Pod) -> list[PodDisruptionBudget]:
        labels = pod.metadata.labels
        found = (
            budget
            for label in (*labels.items(), None)
            for budget in self._filed.get((pod.metadata.namespace, label), ())
            if budget.spec.selector and budget.spec.selector.matches(labels)
        )
        return sorted(found, key=lambda budget: budget.name)
