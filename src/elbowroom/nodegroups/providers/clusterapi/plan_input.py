"""What a plan for a MachineDeployment is made from, and the steps that it can have."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import SCALED_DOWN, Member, Phase
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups.model.state import ClusterState
from elbowroom.nodegroups.providers.base import Progress, Step
from elbowroom.nodegroups.providers.clusterapi.objects import DELETE_MACHINE, OUR_MARK, Machine
from elbowroom.nodegroups.providers.clusterapi.state import DeploymentState

# The reason of a member, and of the back-off, for a Machine that got no Node in time.
NEVER_JOINED = "NeverJoined"


@dataclass(frozen=True)
class PlanInput:
    group: NodeGroup
    state: DeploymentState
    # By the names of their Machines.
    nodes: Mapping[str, Node]
    cluster: ClusterState
    progress: Progress
    now: datetime


@dataclass(eq=False)
class MachineMember:
    """A Machine, with its member in the plan and the one that was stored."""

    machine: Machine
    node: Node | None
    member: Member
    last: Member | None

    @property
    def name(self) -> str:
        return self.member.name

    @property
    def has_joined(self) -> bool:
        return bool(self.node or self.machine.status.node_ref.name)

    @property
    def is_lost(self) -> bool:
        return self.member.reason == NEVER_JOINED

    @property
    def is_marked(self) -> bool:
        return DELETE_MACHINE in self.machine.metadata.annotations

    @property
    def is_marked_by_us(self) -> bool:
        return self.machine.metadata.annotations.get(DELETE_MACHINE) == OUR_MARK

    def was(self, *phases: Phase) -> bool:
        return self.last is not None and self.last.phase in phases

    def leave(self, phase: Phase) -> None:
        self.member.phase, self.member.reason = phase, self.member.reason or SCALED_DOWN

    def stay(self) -> None:
        if self.is_lost:
            self.member.phase = "Lost"
        else:
            self.member.phase, self.member.reason = "Joined" if self.has_joined else "Joining", ""


@dataclass(frozen=True)
class AnnotateStep(Step):
    machine: Machine
    # None removes an annotation.
    annotations: Mapping[str, str | None]


@dataclass(frozen=True)
class WelcomeStep(Step):
    member: Member
    labels: Mapping[str, str]


@dataclass(frozen=True)
class ScaleStep(Step):
    replicas: int
