"""What a provider's plan may know about the cluster's nodes."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.cluster.movable import CannotMove, StorageLookups, VolumeSet
from elbowroom.kube.errors import ConditionError
from elbowroom.kube.objects.pod import Pod
from elbowroom.nodegroups.model.local_volumes import Consent, LocalVolume

MOVES_NOT_ENABLED = "MovesNotEnabled"
# How long the agent of a new Node may take to report. After that, the node is taken to have none.
_REPORT_GRACE = timedelta(minutes=5)

# Counts the podCIDRs that are left for a group's new nodes. None if that is unknown.
FreePodCidrs = Callable[[NodeGroup], Awaitable[int | None]]


class InProgress(ConditionError):
    """A step is not done yet, and nothing is wrong."""


@dataclass(frozen=True)
class NodeState:
    ready: bool = False
    has_pod_cidr: bool = False
    # The Node has the labels that a kubelet cannot set, and its bootstrap token is revoked.
    initialized: bool = False
    cordoned_by_us: bool = False
    marked_for_deletion: bool = False
    consent: Consent = field(default_factory=Consent)
    cordoned: bool = False
    # The kubelet has stopped reporting.
    unreachable: bool = False
    # The revision that the node was made from, for a group that adopts it.
    revision: str = ""
    # When the Node registered, if other nodes have an agent and this one's has not reported.
    unreported_since: datetime | None = None

    def awaits_report(self, now: datetime) -> bool:
        """Whether it may hold LVs that the cluster does not know, as after a restore of etcd."""
        return self.unreported_since is not None and now < self.unreported_since + _REPORT_GRACE

    @property
    def failing(self) -> bool:
        """Whether the node is not Ready, and a missing podCIDR does not explain that."""
        return not self.ready and (self.has_pod_cidr or self.unreachable)


def cni_ignores_pod_cidrs(nodes: Collection[NodeState]) -> bool:
    """Whether some node is Ready and none has a podCIDR, so a missing one explains no NotReady."""
    return any(node.ready for node in nodes) and not any(node.has_pod_cidr for node in nodes)


class ClusterState(Protocol):
    def node(self, name: str) -> NodeState | None: ...

    def local_volumes(self, name: str) -> list[str]:
        """Name the volumes and moves that keep the node, without those that the user gave up."""

    def why_unmovable(self, name: str) -> CannotMove | None: ...

    def load(self, name: str) -> float:
        """Return the largest share of CPU, memory or pod slots that a drain would have to move."""

    def failing_and_total(self) -> tuple[int, int]:
        """Count the cluster's failing nodes, and all its nodes."""


class VolumeState(Protocol):
    """What an evacuation needs besides. `NodeVolumes` describes each method."""

    @property
    def lookups(self) -> StorageLookups: ...

    def on(self, name: str) -> list[LocalVolume]: ...

    def kept_on(self, name: str) -> list[LocalVolume]: ...

    def sets_on(self, name: str) -> list[VolumeSet | CannotMove]: ...

    def unready_replicas(self, pod: Pod) -> list[Pod]: ...
