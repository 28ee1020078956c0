"""Tells which pods a NodeGroup's drain replaces before it evicts them.

The drain releases such a pod from its ReplicaSet, which then creates another. The released pod
keeps its labels and has the Deployment as its controller, so Services, PodDisruptionBudgets and the
garbage collector treat it as before.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import HOSTNAME_LABEL
from elbowroom.kube.objects.pod import Pod, PodAffinityTerm, SpreadConstraint
from elbowroom.kube.objects.templates import ALL_DEPLOYMENTS, Workload
from elbowroom.scheduling import pod_topology
from elbowroom.scheduling.budgets import DisruptionBudgets, PodDisruptionBudget
from elbowroom.scheduling.eviction import is_healthy
from elbowroom.scheduling.pods import only_pauses

# On a released pod, a `Release` as JSON.
RELEASED = f"{GROUP}/released"
# On a pod that went back to its ReplicaSet because no new pod became Ready: when that was.
SURGE_FAILED = f"{GROUP}/surge-failed"
# Keeps a released pod that is deleted until it has been given back to its ReplicaSet.
FINALIZER = f"{GROUP}/released-pod"

_RETRY_AFTER = timedelta(minutes=30)


def is_released(pod: Pod) -> bool:
    """Whether the pod's ReplicaSet has replaced it already, so that no pod follows its eviction."""
    owner, names = pod.controller, pod.metadata
    if owner is None or owner.kind != "Deployment":
        return False
    # The two owners also show it, in case someone has removed the annotation.
    return RELEASED in names.annotations or any(
        each.kind == "ReplicaSet" for each in names.owner_references
    )


def deployment_key(pod: Pod) -> str | None:
    """Return the key of the Deployment whose pod this is, released or not."""
    owner, namespace = pod.controller, pod.metadata.namespace
    if owner and is_released(pod):
        return f"{namespace}/{owner.name}"
    suffix = f"-{pod.metadata.labels.get('pod-template-hash')}"
    if owner and owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"{namespace}/{owner.name.removesuffix(suffix)}"
    return None


def max_surge(deployment: Workload) -> int:
    """Return how many pods the Deployment allows above its replicas. A percentage rounds up."""
    spec = deployment.spec
    if spec.strategy.type == "Recreate" or deployment.terminating or spec.replicas == 0:
        return 0
    amount = spec.strategy.rolling_update.max_surge
    if isinstance(amount, int):
        return amount
    percent = (amount or "25%").removesuffix("%")
    return -(-int(percent) * (spec.replicas or 1) // 100) if percent.isdecimal() else 0


def budgets_permit(budgets: Sequence[PodDisruptionBudget]) -> bool:
    """Whether a pod's budgets may let it go once it has a replacement.

    An extra pod would also satisfy `maxUnavailable: 0` and `minAvailable: 100%`, but those are how
    an owner forbids all evictions. The eviction API refuses a pod that has several budgets.
    """
    return len(budgets) < 2 and not any(each.forbids_evictions for each in budgets)


def is_replaced_first(
    pod: Pod, deployment: Workload | None, budgets: Sequence[PodDisruptionBudget]
) -> bool:
    """Whether a new pod is Ready before this one is evicted. `budgets` are those that select it."""
    return (
        deployment is not None
        and max_surge(deployment) > 0
        and can_run_twice(pod)
        and budgets_permit(budgets)
        and not ((deployment.spec.replicas or 1) > 1 and _has_rule_over_zones(pod))
    )


def can_run_twice(pod: Pod) -> bool:
    """Whether the pod is Ready, has no claim, and is no placeholder."""
    spec = pod.spec
    if not is_healthy(pod) or spec.volumes or spec.resource_claims:
        return False
    return not (spec.priority < 0 and only_pauses(pod))


def _has_rule_over_zones(pod: Pod) -> bool:
    """Whether a released pod would keep its replacement out of its zone, and so skew the replicas.

    A rule by hostname only keeps it off the node that is drained anyway.
    """
    labels = pod.metadata.labels
    rules: tuple[PodAffinityTerm | SpreadConstraint, ...]
    rules = (*pod_topology.anti_affinity_terms(pod), *pod_topology.spread_constraints(pod))
    return any(
        x.topology_key != HOSTNAME_LABEL and x.label_selector and x.label_selector.matches(labels)
        for x in rules
    )


def failed_recently(pod: Pod, now: datetime) -> bool:
    """Whether an attempt to replace the pod has failed, and it is too soon for the next."""
    if not (text := pod.metadata.annotations.get(SURGE_FAILED)):
        return False
    try:
        failed = msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        return False
    return failed.tzinfo is not None and abs(now - failed) < _RETRY_AFTER


class Surges:
    """Answers `is_replaced_first` for the pods of a snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._deployments = {each.key: each for each in snapshot[ALL_DEPLOYMENTS]}
        self._budgets = DisruptionBudgets(snapshot)

    def is_replaced_first(self, pod: Pod) -> bool:
        deployment = self._deployments.get(deployment_key(pod) or "")
        return deployment is not None and is_replaced_first(
            pod, deployment, self._budgets.selecting(pod)
        )
