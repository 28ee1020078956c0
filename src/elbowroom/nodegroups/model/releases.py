"""Decides which pods a drain releases from their ReplicaSet, and what becomes of each afterwards.

All state is on the pod: `scheduling/surge.py` describes it. A tenant can write it too, so it never
leads to more than the eviction of that pod, within its budget.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Literal, NamedTuple

import msgspec

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.kube import jsontext, meta
from elbowroom.kube.meta import BuiltInCondition, Json, OwnerReference, Struct
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.templates import Workload
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.scheduling import surge
from elbowroom.scheduling.budgets import PodDisruptionBudget
from elbowroom.scheduling.eviction import is_healthy
from elbowroom.scheduling.pods import is_pending

# How long a new pod has to become Ready, and its budget to let the released one go.
PATIENCE = timedelta(minutes=10)
# How long a new pod may be unschedulable when no node is coming. The scheduler's backoff is 10 s.
_SCHEDULING_TIME = timedelta(seconds=20)


class _Status(Struct):
    available_replicas: int = 0
    conditions: tuple[BuiltInCondition, ...] = ()


class SurgingDeployment(Workload):
    status: _Status = msgspec.field(default_factory=_Status)


SURGING_DEPLOYMENTS = DEPLOYMENTS.viewed_as(SurgingDeployment)


class Release(Struct):
    at: Annotated[datetime, msgspec.Meta(tz=True)]
    # How many Ready pods the Deployment had, with this one.
    ready: int
    # Whether the pod stays if no new one becomes Ready. Otherwise it is then evicted.
    required: bool = False

    @classmethod
    def of(cls, pod: Pod) -> "Release | None":
        try:
            return msgspec.json.decode(pod.metadata.annotations.get(surge.RELEASED, ""), type=cls)
        except jsontext.DECODE_ERRORS:
            return None


class Verdict(NamedTuple):
    pod: Pod
    # A ReplicaSet asks no budget before it deletes its surplus pod.
    action: Literal["wait", "evict", "restore", "restore-within-budget"]
    # Why no new pod has taken its place. If the eviction is refused, the pod is then restored.
    failure: str = ""
    # Whether the Deployment has enough Ready pods without it. A restore then ends a Ready pod.
    replaced: bool = False


def released_among(pods: Collection[Pod]) -> list[Pod]:
    released = (pod for pod in pods if surge.is_released(pod) and not pod.terminating)
    return sorted(released, key=lambda pod: pod.name)


def next_release(
    deployment: Workload, pods: Collection[Pod], now: datetime, *, required: bool
) -> Release | None:
    """Return the record for one more released pod, or None if maxSurge allows no more now."""
    released = released_among(pods)
    if len(released) >= surge.max_surge(deployment):
        return None
    # The replacement of an earlier pod may be Ready already, and must not count twice.
    earlier = [each.ready for each in map(Release.of, released) if each]
    ready = min(earlier, default=sum(map(is_healthy, pods)))
    return Release(now.replace(microsecond=0), ready, required)


def judge(
    deployment: SurgingDeployment | None,
    pods: Collection[Pod],
    draining: Collection[str],
    nodes_may_come: bool,
    now: datetime,
) -> Iterator[Verdict]:
    """Judge each released pod among a Deployment's `pods`. `draining` names nodes."""
    released = released_among(pods)
    managed = [pod for pod in pods if not surge.is_released(pod)]
    for index, pod in enumerate(released):
        if not (deployment and surge.max_surge(deployment)):
            yield Verdict(pod, "restore")
            continue
        if not (release := Release.of(pod)):
            # A failure, or the drain would release the pod again at once, and without end.
            yield Verdict(pod, "restore", f"its annotation {surge.RELEASED} was changed")
            continue
        # The status knows of minReadySeconds, but may still count the released pod.
        available = min(sum(map(is_healthy, managed)), deployment.status.available_replicas)
        # Pods go in one order, so none counts on a pod whose eviction the cache does not show yet.
        later = sum(map(is_healthy, released[index + 1 :]))
        replaced = available + later >= min(release.ready, deployment.spec.replicas or 1)
        waited = abs(now - release.at)
        if pod.spec.node_name not in draining:
            guarded = replaced and waited < PATIENCE
            yield Verdict(pod, "restore-within-budget" if guarded else "restore", "", replaced)
            continue
        if waited >= PATIENCE:
            failure = "its eviction was refused" if replaced else "no new pod became Ready"
            failure += f" for {PATIENCE.seconds // 60} minutes"
        elif replaced:
            failure = ""
        else:
            # An older Pending pod says nothing until the ReplicaSet has had time to add one.
            may_fit_later = nodes_may_come or waited < _SCHEDULING_TIME
            failure = _why_no_new_pod(deployment, pods, may_fit_later, now)
        if replaced or (failure and not release.required):
            yield Verdict(pod, "evict", failure, replaced)
        else:
            yield Verdict(pod, "restore" if failure else "wait", failure)


def _why_no_new_pod(
    deployment: SurgingDeployment, pods: Collection[Pod], may_fit_later: bool, now: datetime
) -> str:
    """Say why it is no use to wait. A pod that is ending may yet free a quota or a node."""
    if any(pod.terminating and (pod.metadata.deletion_timestamp or now) > now for pod in pods):
        return ""
    unready = [x for x in pods if x.is_live and not is_healthy(x)]
    if any(not (is_pending(x) and x.unschedulable) for x in unready if not surge.is_released(x)):
        return ""
    refused = meta.find_condition(deployment.status.conditions, "ReplicaFailure")
    if refused and refused.status == "True":
        return f"no new pod can be created: {refused.message}"
    for pod in () if may_fit_later else filter(is_pending, unready):
        waited = now - (pod.metadata.creation_timestamp or now)
        if waited >= _SCHEDULING_TIME and not pod.status.nominated_node_name:
            return f"the new pod {pod.name} fits on no node"
    return ""


def replica_set_of(pod: Pod) -> OwnerReference | None:
    """Return the pod's ReplicaSet. The garbage collector drops the reference to a deleted one."""
    return next((x for x in pod.metadata.owner_references if x.kind == "ReplicaSet"), None)


def releasing(pod: Pod, deployment: Workload, release: Release) -> Json:
    """Return the strategic merge patch that hands the pod to its Deployment, and marks it."""
    assert pod.controller
    owners = [
        {"uid": pod.controller.uid, "controller": False},
        msgspec.to_builtins(DEPLOYMENTS.owner(deployment)),
    ]
    notes = {surge.RELEASED: msgspec.json.encode(release).decode(), surge.SURGE_FAILED: None}
    names = {"ownerReferences": owners, "annotations": notes, "finalizers": [surge.FINALIZER]}
    return {"metadata": names}


def restoring(pod: Pod, failed: datetime | None) -> Json:
    """Return the patch that undoes `releasing`. The ReplicaSet then deletes its surplus pod.

    It keeps the finalizer. A patch that removes a deleted pod's last one is not stored, so the
    ReplicaSet would not see it.
    """
    replica_set = replica_set_of(pod)
    assert pod.controller and replica_set
    owners = [
        {"uid": pod.controller.uid, "$patch": "delete"},
        {"uid": replica_set.uid, "controller": True},
    ]
    notes = {surge.RELEASED: None, surge.SURGE_FAILED: failed and meta.timestamp(failed)}
    return {"metadata": {"ownerReferences": owners, "annotations": notes}}


def has_spare_after_surge(budgets: Sequence[PodDisruptionBudget]) -> bool:
    """Whether one more healthy pod would make the budgets allow an eviction."""
    return all(x.status.current_healthy >= x.status.desired_healthy for x in budgets)


def may_add_nodes(group: NodeGroup) -> bool:
    """Whether a node of the group is starting, or its autoscaler could add one."""
    scaling = None if group.terminating else group.spec.scaling
    has_room = scaling is not None and (group.spec.replicas or 0) < scaling.max
    return has_room or any(member.launching for member in group.status.members)
