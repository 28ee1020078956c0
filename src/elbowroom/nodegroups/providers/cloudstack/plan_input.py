"""What the planner is given, and the plan that its stages fill in."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from elbowroom.api.nodegroup import CloudStackSpec, NodeGroup
from elbowroom.api.nodegroup_status import LaunchBackoff, Member, NewNode, PublicAddress
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.model.state import ClusterState, Progress, Step
from elbowroom.nodegroups.providers.cloudstack.cloud_state import CloudState

# The reason for an error of the Kubernetes API server.
CLUSTER_ERROR = "ClusterError"
_FIRST_DELAY = timedelta(seconds=5)
_LONGEST_DELAY = timedelta(minutes=10)
# A VM that has failed keeps its guest address until CloudStack expunges it, a day or two later.
_LONGEST_DELAY_AFTER_A_VM = timedelta(hours=2)
# Failures that can leave such a VM. A refusal, such as by a quota, leaves none.
_LEAVE_A_VM = ("NoCapacity", "CloudError", "DeployFailed", "NeverJoined")


@dataclass(frozen=True)
class PlanInput:
    group: NodeGroup
    survey: CloudState
    cluster: ClusterState
    progress: Progress
    now: datetime
    # Gives the random end of a new VM's name.
    suffix: Callable[[], str]
    # Why no VM can be deployed. Everything else goes on.
    cannot_deploy: ConditionError | None = None
    # The ports that other groups hold on the same address.
    reserved_ports: Collection[int] = ()
    free_addresses: int | None = None
    # How many more of the group's nodes would get a pod block, if that is known. It is costly.
    free_blocks: Callable[[], int | None] = lambda: None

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
        """Whether its node is failing, and not merely new: every node starts out not Ready."""
        node = self.cluster.node(member.name)
        grace = timedelta(seconds=self.spec.join_timeout_seconds)
        new = member.created is not None and self.now < member.created + grace
        return node is not None and node.failing and (node.silent or not new)


@dataclass
class GroupPlan:
    members: list[Member]
    setback: LaunchBackoff | None = None
    address: PublicAddress | None = None
    steps: list[Step] = field(default_factory=list)
    problems: list[ConditionError] = field(default_factory=list)
    warnings: list[ConditionError] = field(default_factory=list)
    # Whether the rules are still to be brought into line.
    rules_pending: bool = False
    # Moments at which the plan changes with no event to say so.
    deadlines: list[datetime] = field(default_factory=list)
    # How far a roll has got. Any problem is told before it.
    roll: ConditionError | None = None
    cannot_deploy: ConditionError | None = None
    new_node: NewNode | None = None
    free_addresses: int | None = None

    @property
    def own(self) -> list[Member]:
        return [member for member in self.members if not member.external]

    @property
    def counted(self) -> list[Member]:
        return [member for member in self.members if member.counted]


def orphans_of(it: PlanInput, plan: GroupPlan) -> list[str]:
    return sorted(it.survey.vms.keys() - {member.name for member in plan.own})


def last_setback(group: NodeGroup) -> LaunchBackoff | None:
    """A change to the spec ends the wait. What bars every attempt is judged anew at each pass."""
    last = group.status.setback
    return last if last and last.failures and last.generation == group.metadata.generation else None


def retry_time(setback: LaunchBackoff, *, own_vms: bool = False) -> datetime:
    costly = own_vms and setback.reason in _LEAVE_A_VM
    delay: timedelta = _FIRST_DELAY * 2 ** min(setback.failures - 1, 16)
    return setback.time + min(delay, _LONGEST_DELAY_AFTER_A_VM if costly else _LONGEST_DELAY)
