"""Counts PodDisruptionBudgets as the disruption controller does, and evicts as the API does."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.scheduling.budgets import BUDGETS, DisruptionBudgets, PodDisruptionBudget

# Built-in owners of pods that have no scale subresource. A static pod's owner is its Node.
_WITHOUT_SCALE = ("DaemonSet", "Job", "Node")
_PERCENTAGE = re.compile(r"([0-9]{1,3})%")


def is_healthy(pod: Pod) -> bool:
    """Whether a budget counts the pod. A bound pod that was written with no status counts."""
    if pod.terminating or not pod.spec.node_name or pod.status.phase not in ("Running", ""):
        return False
    return all(each.type != "Ready" or each.status == "True" for each in pod.status.conditions)


@dataclass(frozen=True, eq=False)
class BudgetCount:
    """A budget with the figures that the disruption controller would put in its status."""

    budget: PodDisruptionBudget
    expected: int
    desired: int
    healthy: int
    # Why the controller cannot count the budget's pods, and so allows no disruption.
    problem: str | None = None

    def allowed(self, gained: int = 0) -> int:
        """Return how many pods may be evicted, once `gained` more pods are healthy."""
        return max(0, self.healthy + gained - self.desired) if self.expected > 0 else 0

    def refusal(self, pod: Pod, gained: int = 0) -> str | None:
        """Say why the budget does not let the pod go, in a phrase that follows its name."""
        healthy = self.healthy + gained
        if not is_healthy(pod):
            always = self.budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            if always or healthy >= self.desired > 0:
                return None
        if self.allowed(gained):
            return None
        if self.problem:
            return f"allows no eviction, because {self.problem}"
        if not self.desired:
            return "allows no eviction while none of its pods is healthy"
        needs = f"needs {wording.counted(self.desired, 'healthy pod')}"
        if self.desired >= self.expected:
            return f"{needs} of {self.expected:,}, so it never allows an eviction"
        return f"{needs}, and {healthy:,} of {self.expected:,} {'is' if healthy == 1 else 'are'}"


class BudgetCounts:
    """Every budget of a snapshot, counted from the pods: a status may be absent or out of date."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._index = DisruptionBudgets(snapshot)
        self._namespaces = {each.metadata.namespace for each in snapshot[BUDGETS]}
        self._selecting: dict[tuple[object, ...], list[PodDisruptionBudget]] = {}
        pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in snapshot[ALL_PODS] if self._namespaces else ():
            for budget in self._budgets_of(pod):
                pods[budget.key].append(pod)
        self._counts = {x.key: _counted(x, pods[x.key]) for x in snapshot[BUDGETS]}

    def of(self, pod: Pod) -> list[BudgetCount]:
        return [self._counts[each.key] for each in self._budgets_of(pod)]

    def guarding(self, pod: Pod) -> list[BudgetCount]:
        """Return the budgets that the eviction API checks. It refuses a pod that has several."""
        exempt = not pod.is_live or pod.status.phase == "Pending"
        return [] if exempt else self.of(pod)

    def _budgets_of(self, pod: Pod) -> Sequence[PodDisruptionBudget]:
        if pod.metadata.namespace not in self._namespaces:
            return ()
        key = pod.metadata.namespace, *pod.metadata.labels.items()
        if (found := self._selecting.get(key)) is None:
            found = self._selecting[key] = self._index.selecting(pod)
        return found


def _counted(budget: PodDisruptionBudget, pods: list[Pod]) -> BudgetCount:
    spec, status, healthy = budget.spec, budget.status, sum(map(is_healthy, pods))
    if spec.max_unavailable is None and isinstance(spec.min_available, int):
        return BudgetCount(budget, len(pods), spec.min_available, healthy)
    if (
        amount := spec.min_available if spec.max_unavailable is None else spec.max_unavailable
    ) is None:
        return BudgetCount(budget, 0, 0, healthy, "it sets neither minAvailable nor maxUnavailable")
    owners = [owner for pod in pods if (owner := pod.controller)]
    if problem := _why_no_scale(budget, {each.kind for each in owners}):
        return BudgetCount(budget, 0, 0, healthy, f"{problem}: it needs a number as minAvailable")
    # The controller adds up the owners' replicas. Only a current status tells of missing pods.
    seen = status.observed_generation, status.current_healthy
    current = status.expected_pods > 0 and seen == (budget.metadata.generation, healthy)
    # A pod that a drain has released has its Deployment as controller, and is above the replicas.
    counted = (x for x in pods if x.controller and x.controller.kind != "Deployment")
    living = (x for x in counted if x.is_live)
    expected = status.expected_pods if current else sum(1 for _ in living)
    scaled = _scaled(budget, amount, expected)
    desired = scaled if spec.max_unavailable is None else max(0, expected - scaled)
    return BudgetCount(budget, expected, desired, healthy)


def _why_no_scale(budget: PodDisruptionBudget, kinds: set[str]) -> str | None:
    if not kinds:
        return "none of its pods has a controller"
    if unscalable := sorted(kinds.intersection(_WITHOUT_SCALE)):
        return f"it selects pods of a {unscalable[0]}, which has no replicas to count"
    allowed = find_condition(budget.status.conditions, "DisruptionAllowed")
    if allowed and allowed.reason == "SyncFailed":
        return "the disruption controller cannot read the replicas of its pods' owner"
    return None


def _scaled(budget: PodDisruptionBudget, amount: int | str, total: int) -> int:
    """Return a number as it is, and a percentage of the total rounded up."""
    if isinstance(amount, int):
        return amount
    if not (percent := _PERCENTAGE.fullmatch(amount)):
        raise BadInput(
            f"PodDisruptionBudget {budget.key}: {amount!r} is neither a number nor a percentage"
        )
    return -(-int(percent[1]) * total // 100)
