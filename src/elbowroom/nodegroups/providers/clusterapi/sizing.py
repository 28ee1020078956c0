"""Brings a MachineDeployment to a size, so that only the chosen, drained Machines go.

A MachineSet that has too many Machines picks those that are being deleted, then those with the
annotation `delete-machine`, and then any. So `replicas` is lowered to the number of Machines that
are neither, and only while no other MachineSet could be the one that shrinks.
"""

from collections.abc import Iterable, Sequence

from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.providers.base import WHOLE_GROUP, GroupPlan
from elbowroom.nodegroups.providers.clusterapi import launches
from elbowroom.nodegroups.providers.clusterapi.objects import DELETE_MACHINE, Machine
from elbowroom.nodegroups.providers.clusterapi.plan_input import MachineMember, PlanInput


def committed(
    inputs: PlanInput, live: Sequence[MachineMember], replicas: int
) -> list[MachineMember]:
    """Return the Machines for which `replicas` has been lowered, or may be at any moment.

    They keep their marks, or another Machine would go in their place.
    """
    # A rollout has spare Machines too, and they do not show that `replicas` was lowered.
    lowered = not inputs.state.rolling or replicas == inputs.group.spec.replicas
    if not ((lowered and len(live) > replicas) or WHOLE_GROUP in inputs.progress.busy()):
        return []
    return [x for x in live if x.is_marked_by_us or (x.is_marked and x.was("Destroying"))]


def with_replacements(inputs: PlanInput, machines: Sequence[MachineMember], wanted: int) -> int:
    """Add a replica for each held Machine, until its replacement exists.

    A MachineSet counts a Machine until it is gone, so the pods and volumes would have no new node.
    Lowering `replicas` again removes no other Machine. A RollingUpdate has its own `maxSurge`.
    With OnDelete, the added replica stays until the rollout ends.
    """
    deleted = [each for each in machines if each.machine.terminating]
    deployment = inputs.state.deployment
    surges = inputs.state.rolling and not (deployment and deployment.rolls_on_delete)
    if surges or len(machines) - len(deleted) >= wanted:
        return wanted
    return wanted + sum(each.member.phase == "Draining" for each in deleted)


def choose_leaving(
    inputs: PlanInput, plan: GroupPlan, others: Sequence[MachineMember], surplus: int
) -> None:
    """Put up to `surplus` of the uncommitted Machines into the phase Draining or Destroying."""
    group, cluster = inputs.group, inputs.cluster
    marked = [each for each in others if each.is_marked and not each.is_marked_by_us]
    named = group.nodes_to_remove & {x.name for x in others} or {x.name for x in marked}
    begun = [each for each in others if each.is_lost or each.was("Draining", "Destroying")]
    begun.sort(key=lambda each: (not each.is_lost, each.name not in named))
    leaving = []
    for each in begun[:surplus]:
        each.leave("Draining")
        scale_down.review(cluster, group, each.member, "", inputs.now)
        if each.member.phase == "Draining":
            leaving.append(each)
    members, count = [each.member for each in others], surplus - len(leaving)
    chosen, problems = scale_down.choose(cluster, members, count, named, group=group)
    plan.problems += problems
    names = {member.name for member in chosen}
    leaving += [each for each in others if each.name in names]
    if leaving and (ahead := [each.machine.name for each in marked if each not in leaving]):
        plan.report(
            f"Machine {wording.listed(ahead, 3)} has the annotation {DELETE_MACHINE}, and could go"
            f" in place of {wording.listed([x.name for x in leaving], 3)}: remove the annotation",
            "OtherMachineMarked",
        )
        for each in leaving:
            each.stay()
        return
    for each in leaving:
        each.leave("Destroying" if _is_drained(inputs, each) else "Draining")


def next_replicas(
    inputs: PlanInput, live: Sequence[MachineMember], replicas: int, wanted: int
) -> int:
    """Return the `replicas` to write now, while no Machine is committed."""
    state = inputs.state
    if wanted >= replicas:
        return wanted
    if state.rolling or not state.is_observed or len(live) > replicas:
        return replicas
    going = [each for each in live if each.member.phase == "Destroying"]
    busy = inputs.progress.busy()
    exact = (
        going == [each for each in live if each.is_marked]
        # A running step could still add or remove a mark, or uncordon a node.
        and not any(x.name in busy and x.member.phase != "Draining" for x in live)
        and state.current_set is not None
        and state.current_set.spec.replicas == replicas
    )
    return max(wanted, len(live) - (len(going) if exact else 0))


def removes_only_marked(machines: Iterable[Machine], replicas: int) -> bool:
    """Check a lower `replicas` against a fresh list: a Machine may have come since the plan."""
    spared = (
        x for x in machines if not (x.terminating or DELETE_MACHINE in x.metadata.annotations)
    )
    return sum(1 for _ in spared) <= replicas


def progress_of(
    inputs: PlanInput, machines: Sequence[MachineMember], replicas: int, wanted: int
) -> ConditionError | None:
    """Describe the work that only Cluster API can finish."""
    state = inputs.state
    if state.obstacle:
        finding = "Cluster API cannot act on the MachineDeployment"
        return ConditionError(launches.quoting(finding, state.obstacle), "Changing")
    if state.rolling:
        left = wording.counted(sum(map(state.is_outdated, state.machines)), "node")
        then = "; the scale-down waits for that" if wanted < replicas else ""
        on_delete = state.deployment and state.deployment.rolls_on_delete
        how = " as you delete their Machines" if on_delete else ""
        return ConditionError(f"Cluster API is replacing nodes{how}: {left} to go{then}", "Rolling")
    if (missing := wanted - sum(not each.machine.terminating for each in machines)) > 0:
        text = wording.counted(missing, "Machine")
        return ConditionError(f"waiting for Cluster API to create {text}", "ScalingUp")
    if not state.is_observed:
        return ConditionError("waiting for Cluster API to act on the MachineDeployment", "Changing")
    return None


def _is_drained(inputs: PlanInput, each: MachineMember) -> bool:
    if scale_down.deletion_blocker(inputs.cluster, each.name):
        return False
    if (node := inputs.cluster.node(each.name)) is None:
        return True
    # A Machine that was chosen before it had a Node can get one since, which is not cordoned.
    return node.cordoned and (each.was("Destroying") or inputs.progress.done(each.name, "drain"))
