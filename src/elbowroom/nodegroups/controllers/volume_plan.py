"""Adds to any provider's plan what happens to the volumes of the nodes that leave."""

from collections.abc import Mapping
from dataclasses import dataclass

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import MOVING_VOLUMES, GivenUp, Member
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.state import ClusterState
from elbowroom.nodegroups.providers.base import GroupPlan, Progress, Step


@dataclass(frozen=True)
class RetireStep(Step):
    given_up: GivenUp
    # The outdated nodes, which are cordoned until the pods have their new claims.
    avoid: tuple[str, ...] = ()


def report_moves(
    group: NodeGroup, plan: GroupPlan, cluster: ClusterState, waits: Mapping[str, ConditionError]
) -> None:
    """Say what each draining node's volumes wait for. A fault goes before mere progress."""
    names = [x.name for x in plan.members if x.phase == "Draining" and group.moves_volumes]
    found = [
        waits.get(name) or ConditionError(f"moving the volumes of {name}", MOVING_VOLUMES)
        for name in names
        if cluster.local_volumes(name)
    ]
    plan.problems += sorted(found, key=lambda wait: wait.reason == MOVING_VOLUMES)


def plan_retirement(
    group: NodeGroup, plan: GroupPlan, cluster: ClusterState, progress: Progress
) -> None:
    """Copy each leaving node's consent into the status, and act on it once the node has left.

    The consent is an annotation, and would otherwise be gone with the Node.
    """
    stored = {each.node: each for each in group.status.given_up}
    for member in plan.members:
        last, node = stored.pop(member.name, None), cluster.node(member.name)
        ids = sorted(node.consent.ids) if node else last.volumes if last else []
        if ids and not (member.is_replica or member.external):
            plan.given_up.append(GivenUp(member.name, ids))
    for name, given_up in stored.items():
        if progress.done(name, "retire"):
            continue
        plan.given_up.append(given_up)
        old, new = _by_revision(group, plan)
        avoid = tuple(x.name for x in old if x.phase == "Joined") if new else ()
        plan.steps = [x for x in plan.steps if not (x.action == "uncordon" and x.node in avoid)]
        # Without a surge, only the plan after the one that drops a member adds its replacement.
        just_left = any(member.name == name for member in group.status.members)
        if old and (just_left or any(member.launching for member in new)):
            plan.report(f"the claims given up with {name} wait for a new node", "Draining")
            continue
        if name not in progress.busy():
            plan.steps.append(RetireStep("retire", name, given_up, avoid))
        plan.report(f"deleting the claims that were given up with {name}", "Draining")


def _by_revision(group: NodeGroup, plan: GroupPlan) -> tuple[list[Member], list[Member]]:
    """Return the replicas that a roll will replace, and those that stay."""
    if group.terminating or group.spec.rollout.paused:
        return [], []
    revision, replicas = template.revision(group), [x for x in plan.members if x.is_replica]
    old = [member for member in replicas if member.revision != revision]
    return old, [member for member in replicas if member.revision == revision]
