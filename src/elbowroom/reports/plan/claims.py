"""Plans the PVCs of a release: new ones, the growth of existing ones, and forbidden changes."""

import dataclasses

from msgspec.structs import replace

from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.autoscaling.model import explanation
from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change, patch_command
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import quantity
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.pod import ClaimSource, Pod, PodSpec, Volume
from elbowroom.kube.objects.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from elbowroom.kube.objects.templates import WorkloadSpec
from elbowroom.kube.taints import Toleration
from elbowroom.reports.plan import caveats
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.reports.plan.replicas import Replicas
from elbowroom.reports.plan.simulation import Simulation
from elbowroom.scheduling import limit_ranges, placement, quota, volume_affinity
from elbowroom.scheduling.node_info import PodInfo
from elbowroom.scheduling.refusal import Refusal
from elbowroom.storage.model.persistent_volume import handle_of
from elbowroom.storage.model.volume_binding import claims_of


class ClaimPlan:
    def __init__(
        self,
        simulation: Simulation,
        claim: PersistentVolumeClaim,
        old: PersistentVolumeClaim | None,
    ) -> None:
        """Admit a PVC, and reserve the space for its growth. `old` is the one in the cluster."""
        self.claim, self._simulation, self._snapshot = claim, simulation, simulation.snapshot
        self.report = PlanReport(summary="", fits=True, wanted=1, count=1)
        self.is_new, self.changes_size = old is None, bool(old and old.requested != claim.requested)
        self._what = f"PersistentVolumeClaim {claim.key} of {_size(claim)}"
        if old is None:
            self._conclude(self._admit_new())
            return
        if self.changes_size:
            self._what = (
                f"Resizing PersistentVolumeClaim {claim.key} from {_size(old)} to {_size(claim)}"
            )
        self._conclude(_immutable(claim, old) or (self._resize(old) if self.changes_size else None))

    def place_alone(self) -> None:
        """Find space for a new PVC that no planned pod uses, on any node that takes pods."""
        simulation, claim = self._simulation, self.claim
        taints = {
            x.key for y in simulation.scheduler.node_infos.values() for x in y.node.spec.taints
        }
        lasting = sorted(key for key in taints if not placement.is_transient_taint(key))
        pod = _mounting(claim)
        pod.spec.tolerations = tuple(Toleration(key, "Exists") for key in lasting)
        pending = dataclasses.replace(
            simulation.scheduler.pending_pod(pod), pod_info=PodInfo(pod, {}, ())
        )
        found = (x.assumption for x in claims_of(pending))
        self.report.not_modelled += [f"{x}: it is assumed to fit" for x in found if x]
        if node_info := simulation.simulator.place(pending):
            # The pod only stood for the PVC, whose space stays reserved.
            simulation.stand_ins.add(id(pod))
            if node_info.added_by:
                self.report.notes.append(f"{self._what} needs a new node in {node_info.added_by}.")
        else:
            cause = explanation.explain(simulation.simulator, pending)
            self._conclude(Refusal(cause.wall, cause.reason, cause.fix))

    def _conclude(self, refusal: Refusal | None) -> None:
        self.report.summary = f"{self._what} fits."
        if refusal:
            self.report.count = 0
            caveats.refuse(self.report, f"{self._what} does not fit", refusal)

    def _admit_new(self) -> Refusal | None:
        [resolved] = claims_of(self._simulation.scheduler.pending_pod(_mounting(self.claim)))
        # The resolved PVC has the default class, by which a quota may count it.
        return self._charge(quota.claim_charge(resolved.claim))

    def _charge(self, charge: quota.Charge) -> Refusal | None:
        quotas = self._simulation.quotas
        refusal = limit_ranges.claim_refusal(self.claim, self._snapshot) or quotas.refusal([charge])
        quotas.add([] if refusal else [charge])
        return refusal

    def _resize(self, old: PersistentVolumeClaim) -> Refusal | None:
        keep = f"Keep its request at {_size(old)}"
        if self.claim.requested < old.requested:
            # A failed expansion may be taken back, to any size above the volume's own.
            if 0 < old.capacity < self.claim.requested:
                return None
            fix = f"{keep}, or copy the data to a new, smaller PVC."
            return Refusal("volumes", "the API server refuses to shrink a PVC", fix)
        if not old.spec.volume_name:
            reason = "the API server refuses to resize a PVC that is not bound"
            return Refusal("volumes", reason, f"{keep} until it is bound, or create it anew.")
        classes = {each.name: each for each in self._snapshot[storage.ALL_STORAGE_CLASSES]}
        storage_class = classes.get(old.class_name)
        why = self._snapshot.why_unknown(storage.ALL_STORAGE_CLASSES)
        if storage_class is None and old.class_name and why:
            self._assume(f"whether StorageClass {old.class_name} allows expansion: {why}")
        elif storage_class is None:
            reason = "the API server resizes only a PVC whose StorageClass exists"
            return Refusal("volumes", reason, f"{keep}.")
        elif not storage_class.allow_volume_expansion:
            change = Change("patch", "StorageClass", old.class_name, {"allowVolumeExpansion": True})
            reason = f"StorageClass {old.class_name} does not set allowVolumeExpansion"
            return Refusal("volumes", reason, patch_command(change), (change,))
        before = quota.claim_charge(old)
        after = quota.claim_charge(
            replace(old, spec=replace(old.spec, resources=self.claim.spec.resources))
        )
        more = {name: amount - before.usage[name] for name, amount in after.usage.items()}
        return self._charge(dataclasses.replace(after, usage=more)) or self._reserve(
            old, storage_class
        )

    def _reserve(
        self, old: PersistentVolumeClaim, storage_class: StorageClass | None
    ) -> Refusal | None:
        volumes = self._snapshot[storage.ALL_PERSISTENT_VOLUMES]
        pv = next((each for each in volumes if each.name == old.spec.volume_name), None)
        if pv is None or storage_class is None:
            self._assume(f"the free space beside volume {old.spec.volume_name}, which is unknown")
            return None
        if storage_class.provisioner == DRIVER:
            return self._reserve_ours(pv)
        return self._reserve_elsewhere(pv, storage_class, max(pv.capacity, old.requested))

    def _reserve_ours(self, pv: PersistentVolume) -> Refusal | None:
        capacity, names = self._simulation.scheduler.volumes.capacity, handle_of(pv) or [pv.name]
        volume = next((x for x in self._snapshot[ALL_DISK_VOLUMES] if x.name in names), None)
        limits = volume and capacity.expansion_limits(volume, self.claim.requested)
        if not (volume and limits):
            self._assume(f"the free space beside volume {pv.name}, which no agent has reported")
            return None
        (wanted, largest), spec = limits, volume.spec
        if wanted <= max(largest, spec.size):
            capacity.hold_volume(volume, max(wanted, spec.size))
            return None
        where = f"node {spec.node} has {wording.size(max(0, largest - spec.size))} free"
        reason = (
            f"it needs {wording.size(wanted - spec.size)} more, and {where} in pool {spec.pool}"
        )
        fix = (
            f"Ask for at most {quantity.binary(max(largest, spec.size))}, add a disk to node"
            f" {spec.node}, or move the volume: elbowroom disks move {self.claim.name}"
            f" -n {self.claim.metadata.namespace}"
        )
        return Refusal("disk", reason, fix)

    def _reserve_elsewhere(
        self, pv: PersistentVolume, storage_class: StorageClass, size: int
    ) -> Refusal | None:
        scheduler, where = self._simulation.scheduler, volume_affinity.required(pv)
        published, more = scheduler.volumes.segments, self.claim.requested - size
        nodes = (each.node for each in scheduler.node_infos.values())
        node = next(
            (x for x in nodes if not where or where.matches(x.name, x.metadata.labels)), None
        )
        segments = published.segments(storage_class, node) if node else []
        if more <= 0:
            return None
        if not (node and segments):
            self._assume(f"the free space of StorageClass {storage_class.name} is not published")
            return None
        segment = max(segments, key=lambda each: each.free)
        if more <= segment.free:
            segment.free -= more
            return None
        reason = (
            f"it needs {wording.size(more)} more, and StorageClass {storage_class.name} has"
            f" {wording.size(segment.free)} free on node {node.name}"
        )
        fix = f"Ask for at most {quantity.binary(size + segment.free)}, or add storage there."
        return Refusal("disk", reason, fix)

    def _assume(self, text: str) -> None:
        self.report.not_modelled.append(text)


def template_refusal(replicas: Replicas, stored: WorkloadSpec) -> Refusal | None:
    """Return the API server's refusal of a StatefulSet whose volumeClaimTemplates change."""
    old, new = {each.name: each for each in stored.volume_claim_templates}, replicas.persistent
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            change = f"{name} is {'new' if name in new else 'gone'}"
        elif old[name].requested != new[name].requested:
            change = f"{name} goes from {_size(old[name])} to {_size(new[name])}"
        elif replace(old[name].spec, resources=new[name].spec.resources) != new[name].spec:
            change = f"the spec of {name} differs"
        else:
            continue
        return _changed_template(replicas, change)
    return None


def compare_with_claims(replicas: Replicas, why: str, snapshot: Snapshot) -> None:
    """Doubt a running StatefulSet that cannot be read, if its PVCs differ from its templates."""
    sizes = {each.key: each.requested for each in snapshot[storage.ALL_CLAIMS]}
    for name, template in replicas.persistent.items():
        if (
            sizes.get(f"{replicas.namespace}/{name}-{replicas.existing[0].name}")
            != template.requested
        ):
            replicas.not_modelled.append(
                f"whether volumeClaimTemplate {name} changes, which the API server refuses: {why}"
            )


def _changed_template(replicas: Replicas, change: str) -> Refusal:
    fix = (
        "Leave the volumeClaimTemplates as they are, and resize each PVC itself. Or delete only the"
        f" StatefulSet first: kubectl delete statefulset {replicas.name} -n {replicas.namespace}"
        " --cascade=orphan"
    )
    return Refusal(
        "volumes", f"the API server refuses to change volumeClaimTemplates, and {change}", fix
    )


def _immutable(claim: PersistentVolumeClaim, old: PersistentVolumeClaim) -> Refusal | None:
    """Compare the fields that the manifest sets. `kubectl apply` leaves the others alone."""
    pairs = {
        "storageClassName": (claim.named_class, old.named_class),
        "accessModes": (claim.spec.access_modes or None, old.spec.access_modes or None),
        "volumeName": (claim.spec.volume_name or None, old.spec.volume_name or None),
        "volumeMode": (
            "Block" if claim.spec.volume_mode == "Block" else None,
            old.spec.volume_mode,
        ),
    }
    for name, (given, stored) in pairs.items():
        if given is not None and stored is not None and given != stored:
            reason = f"the API server refuses to change spec.{name} of a PVC"
            return Refusal("volumes", reason, f"Leave spec.{name} as it is, or make a new PVC.")
    return None


def _mounting(claim: PersistentVolumeClaim) -> Pod:
    spec = PodSpec(host_network=True, volumes=(Volume("claim", ClaimSource(claim.name)),))
    return Pod(replace(claim.metadata, labels={}, annotations={}, owner_references=()), spec)


def _size(claim: PersistentVolumeClaim) -> str:
    return str(claim.spec.resources.requests.get("storage", 0))
