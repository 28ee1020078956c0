"""Writes a placed release into its snapshot, so that a drain or an outage can be planned on it."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from elbowroom.api.diskvolume import ALL_DISK_VOLUMES, DiskVolume, DiskVolumeSpec
from elbowroom.kube.meta import PLANNED, ObjectMeta
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.node import ALL_NODES, HOSTNAME_LABEL, ZONE_LABEL, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod, PodStatus
from elbowroom.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from elbowroom.reports.plan.simulation import Simulation
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model.pod_claims import PodVolumeClaim
from elbowroom.storage.model.volume_binding import claims_of


def settle(simulation: Simulation) -> None:
    """Add the new nodes, bind the placed pods and their PVCs, and drop the replaced pods."""
    snapshot, node_infos = simulation.snapshot, simulation.scheduler.node_infos
    # A pod on a simulated node is added again below, unless it was preempted.
    pods = {
        pod.key: pod
        for pod in snapshot[ALL_PODS]
        if pod.key not in simulation.replaced
        and (pod.spec.node_name not in node_infos or pod.status.finished)
    }
    claims = {each.key: each for each in snapshot[storage.ALL_CLAIMS]}
    volumes = {each.name: each for each in snapshot[storage.ALL_PERSISTENT_VOLUMES]}
    disk_volumes, copies = list(snapshot[ALL_DISK_VOLUMES]), Counter[str]()
    for node_info in node_infos.values():
        for pod in (x.pod for x in node_info.pods if id(x.pod) not in simulation.stand_ins):
            pending = simulation.pending_pods.get(id(pod))
            copies[pod.key] += 1
            running = _running(pod, node_info, copies[pod.key])
            pods[running.key] = running
            for each in claims_of(pending) if pending else ():
                claim = claims.get(each.claim.key, each.claim)
                if claim.requested and not claim.spec.volume_name:
                    volume = _bound_volume(each, node_info.node)
                    spec = replace(each.claim.spec, volume_name=volume.name)
                    volumes[volume.name] = volume
                    claims[claim.key] = replace(
                        claim, spec=spec, status=storage.ClaimStatus("Bound")
                    )
                    disk_volumes += _disk_volumes(simulation, each, node_info)
    nodes = {each.name: each for each in snapshot[ALL_NODES]}
    snapshot[ALL_NODES] = (nodes | {name: x.node for name, x in node_infos.items()}).values()
    snapshot[ALL_PODS], snapshot[ALL_DISK_VOLUMES] = pods.values(), disk_volumes
    snapshot[storage.ALL_CLAIMS] = claims.values()
    snapshot[storage.ALL_PERSISTENT_VOLUMES] = volumes.values()


def _running(pod: Pod, node_info: NodeInfo, copy: int) -> Pod:
    """Bind a pod. One pod stands for all replicas without PVCs, so each copy gets its own name."""
    if pod.status.phase and pod.spec.node_name:
        return pod
    metadata = pod.metadata
    if copy > 1:
        workload, _, index = pod.name.rpartition("#")
        name = f"{workload}#{int(index) + copy - 1}" if index.isdecimal() else f"{pod.name} #{copy}"
        metadata = replace(metadata, name=name)
    if pod.is_planned:
        metadata = replace(metadata, uid=f"{PLANNED}{metadata.namespace}/{metadata.name}")
    return Pod(metadata, replace(pod.spec, node_name=node_info.name), PodStatus("Running"))


def _bound_volume(each: PodVolumeClaim, node: Node) -> storage.PersistentVolume:
    claim = each.claim
    reference = storage.ClaimReference(claim.metadata.namespace, claim.name, claim.uid)
    if each.volume:
        return replace(each.volume, spec=replace(each.volume.spec, claim_ref=reference))
    # Space that was counted on one node is local. Any other volume is taken to be zonal at most.
    is_shared = bool({"ReadWriteMany", "ReadOnlyMany"} & set(claim.spec.access_modes))
    key = HOSTNAME_LABEL if each.request or each.size else ZONE_LABEL
    affinity = None
    if (value := node.metadata.labels.get(key)) and not is_shared:
        term = NodeSelectorTerm([Requirement(key, "In", [value])])
        affinity = storage.VolumeNodeAffinity(NodeSelector([term]))
    spec = storage.PersistentVolumeSpec(
        capacity=claim.spec.resources.requests,
        access_modes=claim.spec.access_modes,
        claim_ref=reference,
        node_affinity=affinity,
        storage_class_name=claim.class_name,
        volume_mode=claim.spec.volume_mode,
    )
    return storage.PersistentVolume(ObjectMeta(f"(volume of {claim.key})"), spec)


def _disk_volumes(
    simulation: Simulation, each: PodVolumeClaim, node_info: NodeInfo
) -> Iterator[DiskVolume]:
    if request := each.request:
        pool = simulation.scheduler.volumes.capacity.node_pools(node_info.name)[request.pool]
        spec = DiskVolumeSpec(node_info.name, request.pool, pool.group, pool.rounded(request.size))
        yield DiskVolume(ObjectMeta(request.volume), spec=replace(spec, layout=pool.layout))
