"""The interface between the NodeGroup reconciler and a provider of machines.

Each reconcile calls `observe`, then `plan`, then stores the plan in the group's status. Only then
does it start `execute` for each step, in the background. The end of a step queues the group again.

To add a provider:

1. Add its field to `NodeGroupSpec`, and to the CRD's rule that allows only one provider.
2. Implement `NodeGroupProvider` in this package. `clusterapi/` is the example for a system that
   makes its own machines, and `cloudstack/` for one where Elbowroom creates and joins each VM.
3. Construct it in `registry.py`.
4. Describe it in `traits.py`, and check its spec in `validation.py`. Neither does any I/O, because
   the reports call them with no cluster.

No code outside this package may test which provider a group has: add a trait instead.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol, TypeVar

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import (
    GivenUp,
    LaunchBackoff,
    MachineDeploymentRecord,
    Member,
    NewNode,
    PublicAddress,
)
from elbowroom.kube.errors import ConditionError, Failure

Observed = TypeVar("Observed")

# The `step` of a log line. "welcome" labels a new Node, and "forget" deletes a Node.
# "retire" is the reconciler's own: it deletes the PVCs that were given up with a node.
Action = Literal[
    "deploy",
    "tag",
    "welcome",
    "drain",
    "uncordon",
    "destroy",
    "forget",
    "ssh",
    "repair",
    "pools",
    "retire",
    "annotate",
    "cordon",
    "scale",
]
# The node of a step that acts on the group as a whole.
WHOLE_GROUP = ""
# A node's name, and whether the step changes SSH rules. One step runs at a time for each key.
StepKey = tuple[str, bool]


@dataclass(frozen=True)
class Step:
    """One operation of a plan. A provider subclasses it to carry what `execute` needs."""

    action: Action
    node: str
    # The nodes that a step for the whole group acts on.
    targets: frozenset[str] = field(default=frozenset(), kw_only=True)

    @property
    def key(self) -> StepKey:
        return self.node, self.action == "ssh"


@dataclass(frozen=True)
class StepResult:
    action: Action
    error: Failure | None = None
    targets: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Progress:
    """The running steps and the last results, as of before `observe`. A restart loses them."""

    running: frozenset[StepKey] = frozenset()
    results: Mapping[StepKey, StepResult] = field(default_factory=dict)

    def busy(self, *, ssh: bool = False) -> set[str]:
        """Return the nodes that have a running step."""
        return {node for node, is_ssh in self.running if is_ssh == ssh}

    def done(self, node: str, action: Action, targets: frozenset[str] = frozenset()) -> bool:
        """Whether the node's last step had this action, succeeded, and covered these targets."""
        last = self.results.get((node, False))
        return bool(last and last.action == action and not last.error and targets <= last.targets)

    def error(self, node: str, action: Action) -> Failure | None:
        last = self.results.get((node, False))
        return last.error if last and last.action == action else None


@dataclass
class GroupPlan:
    """A group's next status, and the steps to start once that status is stored."""

    # Every machine of the group. A deleted group loses its finalizer when none is left.
    members: list[Member]
    # The failed launch that delays the next one. The autoscaler then prefers other groups.
    setback: LaunchBackoff | None = None
    ssh_address: PublicAddress | None = None
    # None of them may have the key of a running step.
    steps: list[Step] = field(default_factory=list)
    # These make the Ready condition false, and the first gives its reason.
    problems: list[ConditionError] = field(default_factory=list)
    # These make up the Warning condition.
    warnings: list[ConditionError] = field(default_factory=list)
    # Whether the SSH rules still differ from the spec.
    rules_pending: bool = False
    # Times at which to plan again, though no event arrives.
    deadlines: list[datetime] = field(default_factory=list)
    # The progress of a rolling update. It is reported after any problem.
    rollout: ConditionError | None = None
    # Why no machine can be launched, though none has failed.
    launch_blocked: ConditionError | None = None
    # The next node's resources and labels, and the network's unused IPs, for the autoscaler.
    new_node: NewNode | None = None
    free_addresses: int | None = None
    machine_deployment: MachineDeploymentRecord | None = None
    # False if the machines could not be counted. The autoscaler must not take that for none.
    size_known: bool = True
    # The reconciler fills this in.
    given_up: list[GivenUp] = field(default_factory=list)

    @property
    def own(self) -> list[Member]:
        """The members that are not external nodes."""
        return [member for member in self.members if not member.external]

    @property
    def counted(self) -> list[Member]:
        """The members that count towards `spec.replicas`."""
        return [member for member in self.members if member.is_replica]

    def report(self, message: str, reason: str) -> None:
        self.problems.append(ConditionError(message, reason))

    def warn(self, message: str, reason: str) -> None:
        self.warnings.append(ConditionError(message, reason))


class NodeGroupProvider(Protocol[Observed]):
    """Manages the machines of one NodeGroup. An instance may keep caches, but no decision.

    A plan can be dropped, and the operator can be killed at any line. So whatever must be
    remembered goes into the plan's members, or onto the provider's own objects.
    """

    async def observe(self, group: NodeGroup, progress: Progress) -> Observed:
        """Read all that `plan` needs, and write nothing.

        A `ConditionError` that is raised here becomes the group's Ready condition.
        """

    def plan(
        self, group: NodeGroup, observed: Observed, progress: Progress, now: datetime
    ) -> GroupPlan:
        """Decide the group's members and next steps, from the arguments and the watch caches.

        It does no I/O and changes no argument. Before it plans to drain or destroy a node, it must
        call `scale_down.deletion_blocker`, which guards local volumes.

        To have a node's volumes moved, put a member that `scale_down.drain_blocker` allows into the
        phase Draining, and call `scale_down.review` in each plan. `Evacuator` does the rest.
        """

    async def execute(self, group: NodeGroup, observed: Observed, step: Step) -> None:
        """Carry out one step, given the group and the observation that it was planned from.

        It must be safe to repeat. A `Failure` shows in the next `Progress`, and the step is retried
        with backoff for as long as it is planned. `NodeSteps` drains and deletes Nodes.
        """

    async def release(self, group: NodeGroup) -> None:
        """Remove what must not outlast a deleted group. Its finalizer stays until this returns."""
