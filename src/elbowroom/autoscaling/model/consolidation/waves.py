"""Chooses which pods of the cordoned nodes are evicted next, and tells when they have new nodes.

kube-scheduler spreads pods, so small ones that come first can take the room that a large one
needs. Pods are evicted together only if the rest fit after the worst order among them.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from elbowroom.autoscaling.model.consolidation.packing import BoundPod, Packer
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling.eviction import BudgetCount, BudgetCounts, is_healthy
from elbowroom.scheduling.node_index import NodeSet

# The record of a wave must fit into an annotation.
_MOST_PODS = 500
_MOST_TRIED_ALONE = 20


@dataclass
class Replicas:
    """The living pods of some controllers, by the controller's UID."""

    total: Counter[str] = field(default_factory=Counter)
    scheduled: Counter[str] = field(default_factory=Counter)
    healthy: Counter[str] = field(default_factory=Counter)
    # When the last of them was created.
    newest: datetime | None = None

    @classmethod
    def of(cls, pods: Iterable[Pod], controllers: Collection[str]) -> "Replicas":
        found = cls()
        for pod in pods if controllers else ():
            uid = controller_of(pod)
            if uid in controllers and pod.is_live:
                found.total[uid] += 1
                found.scheduled[uid] += bool(pod.spec.node_name)
                found.healthy[uid] += is_healthy(pod)
                times = filter(None, (found.newest, pod.metadata.creation_timestamp))
                found.newest = max(times, default=None)
        return found


def controller_of(pod: Pod) -> str:
    return owner.uid if (owner := pod.controller) else ""


def next_wave(
    packer: Packer,
    pods: Sequence[BoundPod],
    closed: NodeSet,
    replicas: Replicas,
    budgets: BudgetCounts,
    is_replaced_first: Callable[[Pod], bool],
) -> list[BoundPod]:
    """Return the pods to evict now. `pods` are all that must leave, the hardest to place first."""
    allowed = list(_within_limits(pods, replicas, budgets, is_replaced_first))[:_MOST_PODS]
    count = len(allowed)
    while count > 1:
        if _fits_in_any_order(packer, allowed[:count], pods, closed):
            return allowed[:count]
        count //= 2
    # The hardest pod may have to wait for one that it has an affinity to.
    alone = ([each] for each in allowed[:_MOST_TRIED_ALONE])
    return next((x for x in alone if _fits_in_any_order(packer, x, pods, closed)), [])


def _within_limits(
    pods: Iterable[BoundPod],
    replicas: Replicas,
    budgets: BudgetCounts,
    is_replaced_first: Callable[[Pod], bool],
) -> Iterator[BoundPod]:
    """Yield the pods that can go at once. Even with no budget, half the replicas stay Ready."""
    by_budget, by_controller = Counter[BudgetCount](), Counter[str]()
    for each in pods:
        pod, uid = each.pod_info.pod, controller_of(each.pod_info.pod)
        guarding = budgets.guarding(pod)
        extra = int(is_replaced_first(pod))
        if guarding[1:] or any(x.refusal(pod, extra - by_budget[x]) for x in guarding):
            continue
        if is_healthy(pod) and not extra:
            total, left = replicas.total[uid], replicas.healthy[uid] - by_controller[uid] - 1
            if total > 1 and 2 * left < total and each.pod_info not in each.node_info.placeholders:
                continue
            by_budget.update(guarding)
            by_controller[uid] += 1
        yield each


def _fits_in_any_order(
    packer: Packer, wave: Sequence[BoundPod], pods: Sequence[BoundPod], closed: NodeSet
) -> bool:
    chosen = {each.pod_info for each in wave}
    rest = [each for each in pods if each.pod_info not in chosen]
    with packer.scheduler.trial():
        for each in wave:
            packer.scheduler.remove_pod(*each)
        placed = all(packer.replace(each, closed) for each in reversed(wave))
        return placed and not packer.move(rest, closed)
