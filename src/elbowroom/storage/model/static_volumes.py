"""Matches PVCs with the PVs that exist already, as the PV controller and kube-scheduler do."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from elbowroom.cluster import wording
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim
from elbowroom.kube.selectors import LabelSelector
from elbowroom.scheduling import volume_affinity
from elbowroom.storage.model.node_index import NodeIndex


def is_available(volume: PersistentVolume) -> bool:
    """Whether any PVC may get the PV. One without a claimRef is Available, or soon will be."""
    return volume.spec.claim_ref is None and not volume.terminating


def is_reserved_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    ref = volume.spec.claim_ref
    return ref is not None and ref.key == claim.key and ref.uid in ("", claim.uid)


def shortcoming(volume: PersistentVolume, claim: PersistentVolumeClaim) -> str | None:
    """Say why the PV cannot serve the PVC, even if one of them names the other."""
    has, wants = volume.spec, claim.spec
    if volume.terminating:
        return "is being deleted"
    if has.volume_mode != wants.volume_mode:
        return f"has volumeMode {has.volume_mode}, not {wants.volume_mode}"
    if lacking := [x for x in wants.access_modes if x not in has.access_modes]:
        return f"lacks the access mode {lacking[0]}"
    if (has.volume_attributes_class_name or "") != (wants.volume_attributes_class_name or ""):
        return "has another volumeAttributesClassName"
    if volume.capacity < claim.requested:
        return f"has {wording.size(volume.capacity)}, not {wording.size(claim.requested)}"
    return None


def refusal(volume: PersistentVolume, claim: PersistentVolumeClaim) -> str | None:
    """Say why the PV controller does not bind a PVC to the PV in its volumeName."""
    if ref := volume.spec.claim_ref:
        if is_reserved_for(volume, claim):
            return None
        earlier = "an earlier claim of that name" if ref.key == claim.key else "another claim"
        return f"belongs to {earlier}"
    if volume.class_name != claim.class_name:
        return f"has storageClassName {volume.class_name!r}, not {claim.class_name!r}"
    return shortcoming(volume, claim)


def mismatch(volume: PersistentVolume, claim: PersistentVolumeClaim) -> str | None:
    """Say why an available PV of the PVC's class does not match it."""
    if claim.spec.selector and not claim.spec.selector.matches(volume.metadata.labels):
        return "lacks the labels of the claim's selector"
    return shortcoming(volume, claim)


class StaticVolumes:
    """The PVs that no PVC is bound to yet, and which PVC has taken each in a simulation."""

    def __init__(self, volumes: Iterable[PersistentVolume], named: Collection[str]) -> None:
        """`named` holds the PVs that some PVC asks for by volumeName."""
        # By class, in the PV controller's order: the fewest access modes, and then the smallest.
        self._by_class: dict[str, list[PersistentVolume]] = defaultdict(list)
        self._by_node: dict[str, NodeIndex[PersistentVolume]] = defaultdict(NodeIndex)
        self._reserved: dict[str, list[PersistentVolume]] = defaultdict(list)
        self._taken: dict[str, PersistentVolume] = {}
        self._taken_names: set[str] = set()
        unbound = (each for each in volumes if each.name not in named)
        for each in sorted(unbound, key=lambda x: (len(x.spec.access_modes), _size(x), x.name)):
            if each.spec.claim_ref:
                self._reserved[each.spec.claim_ref.key].append(each)
            elif is_available(each):
                self._by_class[each.class_name].append(each)
                where = volume_affinity.required(each) or LabelSelector()
                self._by_node[each.class_name].add(where, each)

    def of_class(self, name: str) -> list[PersistentVolume]:
        """Return the class's available PVs, with those that the simulation has given away."""
        return self._by_class.get(name, [])

    def reserved_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """Return the PV whose claimRef names the PVC. Its class and labels do not matter."""
        volumes = (x for x in self._reserved.get(claim.key, ()) if is_reserved_for(x, claim))
        return next((each for each in volumes if not shortcoming(each, claim)), None)

    def taken_by(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        return self._taken.get(claim.key)

    def best(
        self, claim: PersistentVolumeClaim, node: Node | None, chosen: Collection[str] = ()
    ) -> PersistentVolume | None:
        """Return the scheduler's choice on a node, or with no node the PV controller's."""
        volumes = self.of_class(claim.class_name)
        if volumes and node:
            on_node = self._by_node[claim.class_name].of(node)
            volumes = sorted(on_node, key=lambda each: each.capacity)
        free = (x for x in volumes if x.name not in self._taken_names and x.name not in chosen)
        return next((each for each in free if not mismatch(each, claim)), None)

    def take(self, key: str, volume: PersistentVolume) -> None:
        self._taken[key] = volume
        self._taken_names.add(volume.name)

    def release(self, key: str) -> None:
        if volume := self._taken.pop(key, None):
            self._taken_names.remove(volume.name)


def _size(volume: PersistentVolume) -> int:
    with naming_object(volume):
        return volume.capacity
