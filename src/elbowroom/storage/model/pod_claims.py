"""One PVC of a pending pod: its state, and what it needs of a node."""

import enum
from dataclasses import dataclass

from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import PersistentVolumeClaim, StorageClass
from elbowroom.kube.selectors import NodeSelector
from elbowroom.scheduling import volume_affinity
from elbowroom.scheduling.failures import FilterFailure
from elbowroom.scheduling.framework import VolumeAffinity
from elbowroom.storage.model.volume_requests import VolumeRequest


class ClaimState(enum.Enum):
    Bound = enum.auto()
    # The PV controller binds it to an existing PV, wherever the pod goes.
    Binding = enum.auto()
    # Its volume is being made: its node is chosen, or its class binds immediately.
    Provisioning = enum.auto()
    WaitingForConsumer = enum.auto()
    # `PodVolumeClaim.cause` says why.
    Blocked = enum.auto()
    # `PodVolumeClaim.assumption` says what could not be read.
    Unknown = enum.auto()


class VolumeChoice(enum.Enum):
    # The PV controller picks a PV, and the pod must follow it.
    Anywhere = enum.auto()
    # The scheduler picks one of the node's PVs.
    OnTheNode = enum.auto()


@dataclass(frozen=True)
class PodVolumeClaim:
    """One PVC of a pending pod. With only `claim` set, it fits anywhere."""

    claim: PersistentVolumeClaim
    storage_class: StorageClass | None = None
    # The space that it needs in one of our pools.
    request: VolumeRequest | None = None
    # The bytes that it needs from another driver, or of an existing PV.
    size: int = 0
    # Where its volume is, or must be made.
    node_affinity: NodeSelector | str | None = None
    # Why no node can serve it.
    cause: FilterFailure | None = None
    # Why it is only assumed to fit.
    assumption: str | None = None
    # The PV that it has, or that the PV controller gives it.
    volume: storage.PersistentVolume | None = None
    # How it gets one of the existing PVs, if any matches.
    choice: VolumeChoice | None = None
    # No new volume is provisioned for it.
    static_only: bool = False

    @property
    def problem(self) -> str | None:
        return self.cause.reason if self.cause else None

    @property
    def state(self) -> ClaimState:
        if self.cause:
            return ClaimState.Blocked
        if self.volume:
            return ClaimState.Bound if self.claim.spec.volume_name else ClaimState.Binding
        if self.choice:
            at_once = self.choice is VolumeChoice.Anywhere
            return ClaimState.Binding if at_once else ClaimState.WaitingForConsumer
        if self.storage_class and self.storage_class.waits_for_pod and not self.claim.selected_node:
            return ClaimState.WaitingForConsumer
        known = self.storage_class or self.node_affinity
        return ClaimState.Provisioning if known else ClaimState.Unknown

    def reaches(self, node: Node) -> bool:
        """Whether a pod on the node can use the volume, by its node affinity and its zone."""
        if self.volume and not volume_affinity.in_zone(self.volume, node.metadata.labels):
            return False
        where = self.node_affinity
        return where is None or VolumeAffinity(self.claim.name, where).admits(node)

    @property
    def equivalence_key(self) -> object:
        """Equal for PVCs that the same nodes can serve."""
        spec, takes_space = self.claim.spec, bool(self.request or self.size)
        fields = self.claim.class_name, spec.resources, spec.volume_mode, spec.access_modes
        # The PV controller may give each PVC a PV on another node.
        own = self.choice is VolumeChoice.Anywhere and self.claim.key
        matching = self.choice and (own, spec.selector, spec.volume_attributes_class_name)
        where = self.node_affinity, self.volume.metadata.labels if self.volume else {}
        return fields, matching, where, self.problem, self.assumption, takes_space
