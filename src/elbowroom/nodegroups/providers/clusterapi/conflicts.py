"""Finds who else decides a MachineDeployment's size, so that Elbowroom does not fight them."""

from collections.abc import Iterable
from datetime import timedelta

from msgspec.structs import replace

from elbowroom.api.leadership import FIELD_MANAGER
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import MachineDeploymentRecord, OutsideScale
from elbowroom.kube import meta
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.providers.clusterapi import objects
from elbowroom.nodegroups.providers.clusterapi.objects import MachineDeployment
from elbowroom.nodegroups.providers.clusterapi.plan_input import PlanInput
from elbowroom.nodegroups.providers.traits import traits_of

SCALED_ELSEWHERE = "ScaledElsewhere"
# Longer than a GitOps tool's interval, in which it writes the same number again.
_REMEMBERED = timedelta(hours=2)
_LEFT_ALONE = timedelta(minutes=30)
# Cluster API's webhook keeps the present number only while both annotations are set.
_REMOVE_REPLICAS = (
    f"replace replicas by the annotations {objects.MIN_SIZE} and {objects.MAX_SIZE}, and remove"
    " those once that is applied. Without them, removing replicas scales it to 1"
)


def rivals(group: NodeGroup, groups: Iterable[NodeGroup]) -> list[NodeGroup]:
    """Return the other NodeGroups that name this MachineDeployment, unless they are deleted."""
    target = traits_of(group).machine_deployment
    others = (each for each in groups if each.name != group.name and not each.terminating)
    return [each for each in others if traits_of(each).machine_deployment == target]


def already_managed(group: NodeGroup, groups: Iterable[NodeGroup]) -> ConditionError | None:
    """The group that has taken the MachineDeployment keeps it. If none has, the oldest gets it."""

    def rank(of: NodeGroup) -> tuple[bool, str, str]:
        return of.status.machine_deployment is None, *of.creation_order

    if (first := min([group, *rivals(group, groups)], key=rank)) is group:
        return None
    message = f"NodeGroup {first.name} has the same MachineDeployment: delete one of the two groups"
    return ConditionError(message, "AlreadyManaged")


def record(inputs: PlanInput, deployment: MachineDeployment) -> MachineDeploymentRecord:
    """Return the next `status.machineDeployment`, with any change that someone else has made."""
    group, last, now = inputs.group, inputs.group.status.machine_deployment, inputs.now
    replicas, generation = deployment.spec.replicas, deployment.metadata.generation
    if last is None:
        return MachineDeploymentRecord(replicas, generation)
    outside, managers = last.scaled_elsewhere, inputs.state.replicas_managers
    if outside and now > outside.time + _REMEMBERED and outside.generation is None:
        outside = None
    # Our write and the one that undoes it can both fall between two observations.
    undone = last.scaling_to is not None and generation >= last.generation + 2
    changed = replicas != last.replicas or undone
    if changed and replicas != last.scaling_to and managers != [FIELD_MANAGER]:
        repeated = outside is not None and outside.replicas == replicas
        others = ", ".join(sorted({*managers} - {FIELD_MANAGER}))
        since = now.replace(microsecond=0)
        outside = OutsideScale(replicas, since, group.metadata.generation, others, repeated)
    settled = group.spec.replicas == replicas
    if outside and (settled or outside.generation != group.metadata.generation):
        outside = replace(outside, generation=None)
    return MachineDeploymentRecord(replicas, generation, None, last.short_since, outside)


def paused(inputs: PlanInput, deployment: MachineDeployment) -> ConditionError | None:
    state, name = inputs.state, f"MachineDeployment {deployment.key}"
    if state.cluster and state.cluster.spec.paused:
        cause = f"Cluster {state.cluster.key} has spec.paused"
    elif deployment.spec.paused:
        cause = f"{name} has spec.paused"
    elif objects.PAUSED in deployment.metadata.annotations:
        cause = f"{name} has the annotation {objects.PAUSED}"
    elif state.current_set and objects.PAUSED in state.current_set.metadata.annotations:
        cause = f"MachineSet {state.current_set.key} has the annotation {objects.PAUSED}"
    else:
        return None
    return ConditionError(f"{cause}: the group is not scaled until that is removed", "Paused")


def why_not_scaled(
    inputs: PlanInput, deployment: MachineDeployment, seen: MachineDeploymentRecord
) -> ConditionError | None:
    """Return why `replicas` must be left as it is."""
    cluster, name = inputs.state.cluster, f"MachineDeployment {deployment.key}"
    if problem := next(template.spec_problems(inputs.group), None):
        return ConditionError(problem, "InvalidSpec")
    if deployment.terminating:
        return ConditionError(f"{name} is being deleted", "NoMachineDeployment")
    if error := inputs.state.cluster_error or paused(inputs, deployment):
        return error
    if cluster and cluster.sets_replicas_of(deployment):
        entry = deployment.metadata.labels[objects.TOPOLOGY_NAME_LABEL]
        return ConditionError(
            f"Cluster {cluster.key} would write the replicas of {name} back: in the entry {entry}"
            f" of its spec.topology.workers.machineDeployments, {_REMOVE_REPLICAS}",
            "ReplicasSetByTopology",
        )
    if deployment.has_autoscaler_bounds:
        return ConditionError(
            f"cluster-autoscaler may scale {name} too: first remove replicas from any manifest of"
            f" it, and then its annotations {objects.MIN_SIZE} and {objects.MAX_SIZE}",
            "ClusterAutoscalerConflict",
        )
    return _scaled_elsewhere(inputs, name, seen.scaled_elsewhere)


def _scaled_elsewhere(
    inputs: PlanInput, name: str, outside: OutsideScale | None
) -> ConditionError | None:
    if outside is None:
        return None
    spec, count = inputs.group.spec, outside.replicas
    finding = f"{outside.manager or 'someone else'} has scaled {name} to {count}"
    if spec.scaling and outside.repeated and inputs.now < (end := outside.time + _LEFT_ALONE):
        advice = f"in its manifest, {_REMOVE_REPLICAS}. Scaling resumes at {meta.timestamp(end)}"
        return ConditionError(f"{finding} again: {advice}", SCALED_ELSEWHERE)
    if outside.generation is None or spec.replicas is None:
        return None
    if not spec.scaling:
        advice = f"set spec.replicas to {count}, or scale it back to {spec.replicas}"
    elif spec.scaling.min <= count <= spec.scaling.max:
        advice = "the group adopts that size"
    else:
        advice = "widen spec.scaling, or scale it back"
    return ConditionError(f"{finding}, which is not undone: {advice}", SCALED_ELSEWHERE)
