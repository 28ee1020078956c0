"""Notices by time that Machines do not come, and backs off. v1beta2 reports no failure."""

from collections.abc import Sequence

from elbowroom.api.nodegroup_status import LaunchBackoff, MachineDeploymentRecord
from elbowroom.cluster import wording
from elbowroom.nodegroups.model import launch_backoff
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.clusterapi.plan_input import (
    NEVER_JOINED,
    MachineMember,
    PlanInput,
)
from elbowroom.nodegroups.providers.traits import traits_of

# In the order in which a Machine passes them.
_STAGES = ("BootstrapConfigReady", "InfrastructureReady", "NodeHealthy")
_MAX_QUOTE = 400


def review(
    inputs: PlanInput,
    plan: GroupPlan,
    machines: Sequence[MachineMember],
    seen: MachineDeploymentRecord,
) -> None:
    """Put the overdue Machines into the phase Lost, and set `plan.setback`."""
    now, timeout = inputs.now.replace(microsecond=0), traits_of(inputs.group).join_timeout
    waiting = [each for each in machines if each.member.phase == "Joining"]
    joined = sum(each.has_joined for each in machines)
    has_grown = any(x.has_joined and (not x.last or x.was("Joining", "Lost")) for x in machines)
    # A MachineHealthCheck replaces a Machine that has no Node, which resets its age.
    since = now if has_grown else seen.short_since or now
    expired = joined < seen.replicas and now >= since + timeout
    overdue = [
        each
        for each in waiting
        if each.machine.status.failure_message or now >= (each.member.created or now) + timeout
    ] or (waiting if expired else [])
    for each in overdue:
        each.member.phase, each.member.reason = "Lost", NEVER_JOINED
    lost = [each for each in machines if each.is_lost and not each.machine.terminating]
    last = launch_backoff.stored(inputs.group)
    wanted, staying = inputs.group.spec.replicas, sum(x.member.phase == "Joined" for x in machines)
    if overdue or (expired and not lost) or (lost and not last):
        failures, generation = last.failures + 1 if last else 1, inputs.group.metadata.generation
        message = _cause(inputs, overdue or lost)
        plan.setback, since = LaunchBackoff(NEVER_JOINED, message, failures, now, generation), now
    elif lost or (not has_grown and staying < (seen.replicas if wanted is None else wanted)):
        plan.setback = last
    seen.short_since = since if joined < seen.replicas else None
    plan.deadlines += [since + timeout] if seen.short_since and not expired else []


def allowed_size(
    inputs: PlanInput, plan: GroupPlan, machines: Sequence[MachineMember], wanted: int
) -> int:
    """Return the size to scale to. After a failure, try one Machine at a time until one joins."""
    if plan.setback is None:
        return wanted
    live = [each for each in machines if not each.machine.terminating]
    size = sum(not each.is_lost for each in live)
    if size < len(live):
        return min(wanted, size)
    # A MachineSet counts a Machine until it is gone.
    size += sum(each.has_joined and each.machine.terminating for each in machines)
    if inputs.now < (due := launch_backoff.retry_time(plan.setback)):
        plan.deadlines.append(due)
    elif all(each.has_joined for each in live):
        size += 1
    return min(wanted, size)


def _cause(inputs: PlanInput, lost: Sequence[MachineMember]) -> str:
    seconds = int(traits_of(inputs.group).join_timeout.total_seconds())
    deployment = inputs.state.deployment
    assert deployment
    if not lost:
        finding = f"MachineDeployment {deployment.key} has made no Machine in {seconds} s"
        if obstacle := inputs.state.obstacle:
            return quoting(finding, obstacle)
        if not inputs.state.is_observed:
            return f"{finding}: is Cluster API's controller running?"
        statuses = [each.status for each in (inputs.state.current_set, deployment) if each]
        found = (status.condition("ScalingUp") for status in statuses)
        return quoting(finding, next((x.message for x in found if x and x.message), ""))
    status, names = lost[0].machine.status, wording.listed([x.machine.name for x in lost], 3)
    if status.failure_message:
        return quoting(f"Machine {names} failed", status.failure_message)
    stages = filter(None, map(status.condition, _STAGES))
    stuck = next((each for each in stages if each.status != "True"), None)
    detail = f"{stuck.type}: {stuck.message or stuck.reason}" if stuck else ""
    return quoting(f"Machine {names} got no Node in {seconds} s", detail)


def quoting(finding: str, detail: str) -> str:
    line = wording.shortened(" ".join(detail.split()), _MAX_QUOTE)
    return f"{finding} ({line})" if line else finding
