"""The input of the planner's stages, and the kinds of step that they plan."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from elbowroom.api.nodegroup import CloudStackSpec, NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.cloudstack.changes import Change
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.state import ClusterState
from elbowroom.nodegroups.providers.base import GroupPlan, Progress, Step
from elbowroom.nodegroups.providers.cloudstack.cloud_state import CloudState


@dataclass(frozen=True)
class MemberStep(Step):
    member: Member


@dataclass(frozen=True)
class ChangeStep(Step):
    changes: Sequence[Change]


@dataclass(frozen=True)
class PlanInput:
    group: NodeGroup
    cloud: CloudState
    cluster: ClusterState
    progress: Progress
    now: datetime
    # Returns the random suffix of a new VM's name.
    suffix: Callable[[], str]
    # Why no VM can be deployed. All other work goes on.
    launch_blocked: ConditionError | None = None
    # The ports that other groups hold on the same address.
    reserved_ports: Collection[int] = ()

    @property
    def spec(self) -> CloudStackSpec:
        assert self.group.spec.cloudstack
        return self.group.spec.cloudstack

    @cached_property
    def revision(self) -> str:
        return template.revision(self.group)

    @cached_property
    def busy(self) -> set[str]:
        return self.progress.busy()

    def has_failed(self, member: Member) -> bool:
        """Whether the member's node is failing, and not merely new: every node starts NotReady."""
        node = self.cluster.node(member.name)
        grace = timedelta(seconds=self.spec.join_timeout_seconds)
        new = member.created is not None and self.now < member.created + grace
        return node is not None and node.failing and (node.unreachable or not new)

    def orphans(self, plan: GroupPlan) -> list[str]:
        """Return the VMs that have the group's owner tag, but are not members."""
        return sorted(self.cloud.vms.keys() - {member.name for member in plan.own})
