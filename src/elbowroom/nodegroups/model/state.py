"""What the planner is told of the cluster, and of its own steps."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cloudstack.changes import Change
from elbowroom.kube.errors import Failure

# Counts the podCIDRs that are left for a group's new nodes. None if that is unknown.
FreePodCidrs = Callable[[NodeGroup], Awaitable[int | None]]

Action = Literal[
    "deploy", "tag", "welcome", "drain", "uncordon", "destroy", "forget", "ssh", "repair"
]


@dataclass(frozen=True)
class NodeState:
    ready: bool = False
    has_block: bool = False
    # It has the labels that a kubelet cannot give itself, and its token is gone.
    welcomed: bool = False
    cordoned_by_us: bool = False
    marked: bool = False
    may_lose_volumes: bool = False
    cordoned: bool = False
    # Its kubelet has stopped reporting.
    silent: bool = False
    # What it was made from, for a group that takes it back.
    revision: str = ""

    @property
    def failing(self) -> bool:
        """A node that waits for a pod block is not Ready either, and no other would fare better."""
        return not self.ready and (self.has_block or self.silent)


def need_no_blocks(nodes: Iterable[NodeState]) -> bool:
    """Whether they are Ready without any, so that the lack of one excuses nothing."""
    nodes = list(nodes)
    return any(node.ready for node in nodes) and not any(node.has_block for node in nodes)


class ClusterState(Protocol):
    def node(self, name: str) -> NodeState | None: ...

    def local_volumes(self, name: str) -> list[str]: ...

    def load(self, name: str) -> float:
        """From 0, for a node with nothing to evict."""

    def failures(self) -> tuple[int, int]:
        """How many of the cluster's nodes are failing, and how many it has."""


@dataclass(frozen=True)
class Step:
    """It holds all that it needs, so a plan that is dropped leaves nothing behind."""

    action: Action
    node: str
    changes: Sequence[Change] = ()
    # The nodes that a step for a whole CKS cluster acts on.
    targets: frozenset[str] = frozenset()
    # Carries it out. The planner has no I/O, so its caller fills this in.
    run: Callable[[], Awaitable[None]] | None = field(default=None, compare=False, repr=False)

    @property
    def key(self) -> tuple[str, bool]:
        """A node has one step at a time, and one more for its rules."""
        return self.node, self.action == "ssh"


@dataclass(frozen=True)
class StepResult:
    action: Action
    error: Failure | None = None
    targets: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Progress:
    """The steps' state, taken before the cloud is read. A restart forgets it."""

    running: frozenset[tuple[str, bool]] = frozenset()
    outcomes: Mapping[tuple[str, bool], StepResult] = field(default_factory=dict)

    def busy(self, *, ssh: bool = False) -> set[str]:
        return {node for node, is_ssh in self.running if is_ssh == ssh}

    def done(self, node: str, action: Action, targets: frozenset[str] = frozenset()) -> bool:
        """Whether the last step was this one, succeeded, and covered these targets."""
        last = self.outcomes.get((node, False))
        return bool(last and last.action == action and not last.error and targets <= last.targets)

    def error(self, node: str, action: Action) -> Failure | None:
        outcome = self.outcomes.get((node, False))
        return outcome.error if outcome and outcome.action == action else None
