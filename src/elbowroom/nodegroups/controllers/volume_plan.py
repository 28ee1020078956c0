"""Adds to any provider's plan what happens to the volumes of the nodes that leave."""

from collections.abc import Mapping
from dataclasses import dataclass

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import MOVING_VOLUMES, GivenUp
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model.state import ClusterState
from elbowroom.nodegroups.providers.base import GroupPlan, Progress, Step


@dataclass(frozen=True)
class RetireStep(Step):
    given_up: GivenUp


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
        if not progress.done(name, "retire"):
            plan.given_up.append(given_up)
            plan.steps += [] if name in progress.busy() else [RetireStep("retire", name, given_up)]
            plan.report(f"deleting the claims that were given up with {name}", "Draining")
