"""The CSI Controller service. It shares the built-in provisioner's CapacityTracker."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from google.protobuf.message import Message
from grpc import StatusCode

from elbowroom.api.diskpool import POOL_PARAMETER, TOPOLOGY_LABEL, topology_value
from elbowroom.api.diskvolume import ClaimName, DiskVolume, IoLimits
from elbowroom.kube import errors, tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.rpc import csi_pb2 as pb
from elbowroom.rpc import services
from elbowroom.rpc.services import RpcError
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.volume_expansion import CannotExpand, VolumeIsMoving, expand
from elbowroom.storage.csi import calls, topologies
from elbowroom.storage.csi.capability import fs_type_of
from elbowroom.storage.csi.identity import IDENTITY, rpc_capabilities
from elbowroom.storage.csi.snapshots import SnapshotCalls
from elbowroom.storage.model import (
    copies,
    io_limits,
    node_scoring,
    persistent_volume,
    volume_requests,
)
from elbowroom.storage.model.pending_claims import check_pool
from elbowroom.storage.model.volume_requests import ClassParameters, VolumeRequest
from elbowroom.storage.settings import DiskSettings

_Terms = Sequence[pb.Topology]
_DEFAULT_SIZE = 2**30
_RETRY = Backoff(0.02, 1)
_CAPABILITIES = rpc_capabilities(
    *(pb.CREATE_DELETE_VOLUME, pb.LIST_VOLUMES, pb.GET_CAPACITY),
    *(pb.CREATE_DELETE_SNAPSHOT, pb.LIST_SNAPSHOTS, pb.CLONE_VOLUME),
    *(pb.CONTROLLER_EXPAND, pb.CONTROLLER_MULTI_WRITER, pb.MODIFY_VOLUME),
)


def serving(tracker: CapacityTracker, settings: DiskSettings) -> AbstractAsyncContextManager[None]:
    assert settings.csi_socket
    volumes, snapshots = _VolumeCalls(tracker, settings.scoring), SnapshotCalls(tracker)
    capabilities = pb.ControllerGetCapabilitiesResponse(capabilities=_CAPABILITIES)
    methods: dict[str, services.Method] = {
        "ControllerGetCapabilities": services.constant(capabilities),
        "CreateVolume": _retrying(volumes.create),
        "DeleteVolume": _retrying(volumes.delete),
        "ControllerExpandVolume": _retrying(volumes.expand),
        "ControllerModifyVolume": _retrying(volumes.modify),
        "CreateSnapshot": _retrying(snapshots.create),
        "DeleteSnapshot": _retrying(snapshots.delete),
        "ListSnapshots": snapshots.list,
        "GetCapacity": volumes.capacity,
        "ListVolumes": volumes.list_volumes,
        "ValidateVolumeCapabilities": volumes.validate,
    }
    service = services.GrpcService(pb, "Controller", methods)
    return services.serving(settings.csi_socket, IDENTITY, service)


def _retrying(method: services.Method) -> services.Method:
    """Retry a handler after a Conflict: the agent writes to the DiskVolume too."""

    async def call(request: Message) -> Message | None:
        failures = itertools.count(1)
        while True:
            try:
                return await method(request)
            except errors.Conflict:
                await asyncio.sleep(_RETRY.delay(next(failures)))

    return call


def _ours(given: Mapping[str, str]) -> dict[str, str]:
    # The sidecars add keys of their own under this prefix.
    return {key: value for key, value in given.items() if not key.startswith("csi.storage.k8s.io/")}


def _parameters(given: Mapping[str, str]) -> ClassParameters:
    return volume_requests.parameters_of(_ours(given))


def _source_id(request: pb.CreateVolumeRequest) -> str:
    source = request.volume_content_source
    return source.snapshot.snapshot_id or source.volume.volume_id


def _check_limit(size: int, capacity: pb.Range) -> None:
    if (limit := capacity.limit_bytes) and size > limit:
        message = f"the size rounds up to {size} bytes, which is more than limit_bytes ({limit})"
        raise RpcError(StatusCode.OUT_OF_RANGE, message)


def _topology_of(node: Node) -> list[str]:
    labels = node.metadata.labels
    return [labels[TOPOLOGY_LABEL]] if TOPOLOGY_LABEL in labels else []


def _pending_volume_name(claim: PersistentVolumeClaim) -> list[str]:
    return [] if claim.spec.volume_name else [volume_requests.volume_name(claim)]


def _volume_message(volume: DiskVolume, parameters: ClassParameters | None = None) -> pb.Volume:
    topology = pb.Topology(segments={TOPOLOGY_LABEL: topology_value(volume.spec.node)})
    return pb.Volume(
        volume_id=volume.name,
        capacity_bytes=volume.status.size,
        volume_context=persistent_volume.attributes(volume.spec, parameters),
        accessible_topology=[topology],
    )


class _VolumeCalls:
    def __init__(self, tracker: CapacityTracker, scoring: node_scoring.Scoring) -> None:
        self._tracker = tracker
        self._capacity = tracker.capacity
        self._disk_volumes = tracker.listers.disk_volumes
        self._by_topology = tracker.listers.nodes.index(_topology_of)
        self._pending_claims = tracker.listers.claims.index(_pending_volume_name)
        self._scoring = scoring

    async def create(self, request: pb.CreateVolumeRequest) -> pb.CreateVolumeResponse:
        services.require(request, "name", "volume_capabilities")
        parameters = _parameters(request.parameters)
        overrides = io_limits.checked_mutable(_ours(request.mutable_parameters))
        limits = io_limits.limits_of(parameters.default_limits, overrides)
        required, limit = request.capacity_range.required_bytes, request.capacity_range.limit_bytes
        requested = required or min(limit or _DEFAULT_SIZE, _DEFAULT_SIZE)
        fs_types = map(fs_type_of, request.volume_capabilities)
        size = max(volume_requests.volume_size(requested, each) for each in fs_types)
        wanted = VolumeRequest(
            calls.volume_id(request.name), parameters.pool, size, io_limits=limits
        )
        volume = await calls.find_created(self._tracker, wanted.volume)
        volume = volume or await self._reserve(wanted, request)
        spec = volume.spec
        if spec.pool != wanted.pool or not required <= spec.size <= (limit or 2**63):
            message = f"volume {request.name} exists, with {spec.size} bytes in pool {spec.pool}"
            raise RpcError(StatusCode.ALREADY_EXISTS, message)
        if spec.source != _source_id(request):
            message = f"volume {request.name} exists, with source {spec.source or 'none'}"
            raise RpcError(StatusCode.ALREADY_EXISTS, message)
        volume = await calls.until_provisioned(self._tracker, wanted.volume)
        result = _volume_message(volume, parameters)
        if spec.source:
            result.content_source.CopyFrom(request.volume_content_source)
        return pb.CreateVolumeResponse(volume=result)

    async def _reserve(self, wanted: VolumeRequest, request: pb.CreateVolumeRequest) -> DiskVolume:
        check_pool(self._capacity, wanted.pool, f"parameter {POOL_PARAMETER}")
        if request.HasField("volume_content_source"):
            is_snapshot = request.volume_content_source.HasField("snapshot")
            source = calls.get_existing(self._tracker, _source_id(request), snapshot=is_snapshot)
            wanted = copies.copy_request(self._capacity, wanted, source)
        topology, owner = request.accessibility_requirements, None
        allowed: _Terms = topology.requisite
        for claim in self._pending_claims[wanted.volume]:
            owner = ClaimName(claim.metadata.namespace, claim.name, claim.uid)
            storage_class = self._tracker.listers.our_class(claim.class_name)
            # The sidecar allows every node, and puts the scheduler's choice first. The pod may not
            # fit on any other. A clone goes to its source's node, and the pod follows it there.
            if storage_class and storage_class.waits_for_pod and not wanted.node:
                allowed = topology.preferred[:1] or allowed
        node = self._node_for(wanted, allowed, topology.preferred)
        spec = self._tracker.volumes.spec_for(node, wanted, owner)
        _check_limit(spec.size, request.capacity_range)
        return await self._tracker.volumes.create_volume(wanted.volume, spec)

    def _node_for(self, wanted: VolumeRequest, requisite: _Terms, preferred: _Terms) -> str:
        """Choose the node. Nothing is awaited, so the space is still free when it is reserved."""
        nodes = list(self._capacity.nodes())
        allowed = [node.name for node in nodes]
        if requisite:
            allowed = list(topologies.ranked(nodes, requisite))
        best_first = node_scoring.best_first(self._capacity, allowed, [wanted], self._scoring)
        if not best_first:
            why = node_scoring.why_no_space(self._capacity, allowed, [wanted])
            raise RpcError(StatusCode.RESOURCE_EXHAUSTED, why)
        fitting = set(best_first)
        ranks = topologies.ranked((x for x in nodes if x.name in fitting), preferred)
        return min(ranks, key=ranks.__getitem__, default=best_first[0])

    async def delete(self, request: pb.DeleteVolumeRequest) -> None:
        services.require(request, "volume_id")
        await calls.remove(self._tracker, request.volume_id)

    async def expand(
        self, request: pb.ControllerExpandVolumeRequest
    ) -> pb.ControllerExpandVolumeResponse:
        services.require(request, "volume_id", "capacity_range")
        required = request.capacity_range.required_bytes
        while True:
            volume = calls.get_existing(self._tracker, request.volume_id)
            if expansion := self._capacity.expansion_limits(volume, required):
                _check_limit(expansion[0], request.capacity_range)
            try:
                if size := await expand(self._tracker, volume, required):
                    block = request.volume_capability.HasField("block")
                    return pb.ControllerExpandVolumeResponse(
                        capacity_bytes=size, node_expansion_required=not block
                    )
            except VolumeIsMoving as error:
                raise RpcError(StatusCode.ABORTED, str(error)) from None
            except CannotExpand as error:
                # The stock resizer counts only this code as "infeasible".
                raise RpcError(StatusCode.OUT_OF_RANGE, str(error)) from None
            await self._tracker.volumes.wait_for(
                volume.name, lambda x: not x or x.status_is_current
            )

    async def modify(self, request: pb.ControllerModifyVolumeRequest) -> None:
        services.require(request, "volume_id")
        volume = calls.get_existing(self._tracker, request.volume_id)
        overrides = io_limits.checked_mutable(_ours(request.mutable_parameters))
        defaults = map(
            persistent_volume.attributes_of, self._tracker.listers.by_handle[volume.name]
        )
        limits = io_limits.limits_of(*defaults, overrides) or IoLimits()
        await self._tracker.volumes.set_io_limits(volume, limits)
        await self._tracker.volumes.wait_for(volume.name, lambda x: not x or x.status_is_current)

    async def capacity(self, request: pb.GetCapacityRequest) -> pb.GetCapacityResponse:
        named = POOL_PARAMETER in request.parameters
        pools = [_parameters(request.parameters).pool] if named else self._capacity.pools
        segments = dict(request.accessible_topology.segments)
        # The sidecar asks once for each node.
        label = segments.get(TOPOLOGY_LABEL)
        nodes = list(self._capacity.nodes()) if label is None else self._by_topology[label]
        by_group = {
            (node.name, x.group, x.layout.thin_pool): self._capacity.published_size(node.name, pool)
            async for node in tasks.paced(nodes)
            if segments.items() <= node.metadata.labels.items()
            for pool, x in self._capacity.node_pools(node.name).items()
            if pool in pools
        }
        total, largest = sum(by_group.values()), pb.Int64(value=max(by_group.values(), default=0))
        return pb.GetCapacityResponse(available_capacity=total, maximum_volume_size=largest)

    async def list_volumes(self, request: pb.ListVolumesRequest) -> pb.ListVolumesResponse:
        page, token = calls.page_of((x for x in self._disk_volumes if not x.spec.snapshot), request)
        entries = [pb.Listed(volume=_volume_message(x)) for x in page]
        return pb.ListVolumesResponse(entries=entries, next_token=token)

    async def validate(
        self, request: pb.ValidateVolumeCapabilitiesRequest
    ) -> pb.ValidateVolumeCapabilitiesResponse:
        services.require(request, "volume_id", "volume_capabilities")
        calls.get_existing(self._tracker, request.volume_id)
        try:
            for capability in request.volume_capabilities:
                fs_type_of(capability)
        except errors.BadInput as error:
            return pb.ValidateVolumeCapabilitiesResponse(message=str(error))
        confirmed = pb.Confirmed(volume_capabilities=request.volume_capabilities)
        return pb.ValidateVolumeCapabilitiesResponse(confirmed=confirmed)
