"""What keeps a node from being destroyed, and the user's consent to lose it."""

from dataclasses import dataclass
from typing import Literal

from elbowroom.api.nodegroup import CONSENTED_VOLUMES, DESTROY_LOCAL_VOLUMES
from elbowroom.kube.objects.node import Node

# Claim: a bound PVC. Provisioning: a PVC that is getting its volume. PersistentVolume: one with no
# PVC. LogicalVolume: one with no PV. Transient: one that is being created, moved or removed.
Kind = Literal[
    "Claim",
    "Provisioning",
    "PersistentVolume",
    "LogicalVolume",
    "Snapshot",
    "Transient",
    "VolumeMove",
    "Unreadable",
]


@dataclass(frozen=True, order=True)
class LocalVolume:
    # The PVC's key if there is one.
    name: str
    kind: Kind
    # What a consent records: the PVC's UID, or else the PV's UID or the LV's name.
    id: str = ""
    size: int = 0


@dataclass(frozen=True)
class Consent:
    """The volumes that may be destroyed with a node."""

    ids: frozenset[str] = frozenset()
    # The annotation has no list, as when it is set by hand. No PVC is deleted on such a consent.
    covers_any: bool = False

    @classmethod
    def of(cls, node: Node | None) -> "Consent":
        annotations = node.metadata.annotations if node else {}
        if annotations.get(DESTROY_LOCAL_VOLUMES, "").lower() != "true":
            return cls()
        if (listed := annotations.get(CONSENTED_VOLUMES)) is None:
            return cls(covers_any=True)
        return cls(frozenset(filter(None, listed.split(","))))

    def covers(self, volume: LocalVolume) -> bool:
        # A move's target can become the only copy of another node's volume at any moment.
        return volume.kind != "VolumeMove" and (self.covers_any or volume.id in self.ids)
