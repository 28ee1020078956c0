"""The CSI Controller service, over the same ledger and records as the built-in provisioner."""

import asyncio
import itertools
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from grpc import StatusCode

from elbowroom.api.diskpool import POOL_PARAMETER, TOPOLOGY_LABEL, topology_value
from elbowroom.api.diskvolume import ClaimName, DiskVolume
from elbowroom.kube import errors, tasks
from elbowroom.kube.backoff import Backoff
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.rpc import services
from elbowroom.rpc.services import RpcError
from elbowroom.storage.controllers.capacity_tracker import CapacityTracker
from elbowroom.storage.controllers.listers import check_pool
from elbowroom.storage.controllers.volume_expansion import CannotExpand, grow
from elbowroom.storage.csi import calls, topologies, wire
from elbowroom.storage.csi.capability import fs_type_of
from elbowroom.storage.csi.identity import IDENTITY, rpc_capabilities
from elbowroom.storage.csi.snapshots import SnapshotCalls
from elbowroom.storage.model import copies, node_scoring, persistent_volume, volume_requests
from elbowroom.storage.model.volume_requests import VolumeRequest
from elbowroom.storage.settings import DiskSettings

_DEFAULT_SIZE = 2**30
_RETRY = Backoff(0.02, 1)


def serving(tracker: CapacityTracker, settings: DiskSettings) -> AbstractAsyncContextManager[None]:
    assert settings.csi_socket
    volumes, snapshots = _Calls(tracker, settings.scoring), SnapshotCalls(tracker)
    methods: dict[str, services.Method] = {
        "ControllerGetCapabilities": rpc_capabilities(
            wire.CREATE_DELETE_VOLUME,
            wire.LIST_VOLUMES,
            wire.GET_CAPACITY,
            wire.CREATE_DELETE_SNAPSHOT,
            wire.LIST_SNAPSHOTS,
            wire.CLONE_VOLUME,
            wire.CONTROLLER_EXPAND,
            wire.CONTROLLER_MULTI_WRITER,
        ),
        "CreateVolume": _retrying(volumes.create),
        "DeleteVolume": _retrying(volumes.delete),
        "ControllerExpandVolume": _retrying(volumes.expand),
        "CreateSnapshot": _retrying(snapshots.create),
        "DeleteSnapshot": _retrying(snapshots.delete),
        "ListSnapshots": snapshots.list,
        "GetCapacity": volumes.capacity,
        "ListVolumes": volumes.list_volumes,
        "ValidateVolumeCapabilities": volumes.validate,
    }
    return services.serving(
        settings.csi_socket, IDENTITY, services.GrpcService(wire.CSI, "Controller", methods)
    )


def _retrying(method: services.Method) -> services.Method:
    """The agent writes to a record too, and every call is safe to repeat."""

    async def call(request: Any) -> Json | None:
        failures = itertools.count(1)
        while True:
            try:
                return await method(request)
            except errors.Conflict:
                await asyncio.sleep(_RETRY.delay(next(failures)))

    return call


def _parameters(given: Mapping[str, str]) -> volume_requests.ClassParameters:
    # The sidecar adds keys of its own under this prefix.
    ours = {key: value for key, value in given.items() if not key.startswith("csi.storage.k8s.io/")}
    return volume_requests.parameters_of(ours)


def _source_id(request: Any) -> str:
    source = request.volume_content_source
    return str(source.snapshot.snapshot_id or source.volume.volume_id)


def _topology_of(node: Node) -> list[str]:
    labels = node.metadata.labels
    return [labels[TOPOLOGY_LABEL]] if TOPOLOGY_LABEL in labels else []


def _awaited_volume(claim: PersistentVolumeClaim) -> list[str]:
    return [] if claim.spec.volume_name else [volume_requests.volume_name(claim)]


def _described(
    record: DiskVolume, parameters: volume_requests.ClassParameters | None = None
) -> Json:
    return {
        "volume_id": record.name,
        "capacity_bytes": record.status.size,
        "volume_context": persistent_volume.attributes(record.spec, parameters),
        "accessible_topology": [{"segments": {TOPOLOGY_LABEL: topology_value(record.spec.node)}}],
    }


class _Calls:
    def __init__(self, tracker: CapacityTracker, scoring: node_scoring.Scoring) -> None:
        self._tracker = tracker
        self._ledger = tracker.capacity
        self._records = tracker.listers.records
        self._by_topology = tracker.listers.nodes.index(_topology_of)
        self._claims_awaiting = tracker.listers.claims.index(_awaited_volume)
        self._scoring = scoring

    async def create(self, request: Any) -> Json:
        services.require(request, "name", "volume_capabilities")
        if request.mutable_parameters:
            raise errors.BadInput("mutable parameters are not supported")
        parameters = _parameters(request.parameters)
        required, limit = request.capacity_range.required_bytes, request.capacity_range.limit_bytes
        asked = required or min(limit or _DEFAULT_SIZE, _DEFAULT_SIZE)
        size = max(
            volume_requests.volume_size(asked, fs_type_of(x)) for x in request.volume_capabilities
        )
        need = VolumeRequest(calls.volume_id(request.name), parameters.pool, size)
        record = await calls.of_earlier_call(self._tracker, need.volume)
        record = record or await self._admit(need, limit, request)
        if record.spec.pool != need.pool or not required <= record.spec.size <= (limit or 2**63):
            raise RpcError(StatusCode.ALREADY_EXISTS, "that name has another size or pool")
        if record.spec.source != _source_id(request):
            raise RpcError(StatusCode.ALREADY_EXISTS, "that name has another source")
        volume = _described(await calls.hand_over(self._tracker, need.volume), parameters)
        copied = {"content_source": request.volume_content_source} if record.spec.source else {}
        return {"volume": volume | copied}

    async def _admit(self, need: VolumeRequest, limit: int, request: Any) -> DiskVolume:
        check_pool(self._ledger, need.pool, f"parameter {POOL_PARAMETER}")
        if request.HasField("volume_content_source"):
            is_snapshot = request.volume_content_source.HasField("snapshot")
            source = calls.existing(self._tracker, _source_id(request), snapshot=is_snapshot)
            need = copies.copy_need(self._ledger, need, source)
        wishes, owner = request.accessibility_requirements, None
        allowed = wishes.requisite
        for claim in self._claims_awaiting[need.volume]:
            owner = ClaimName(claim.metadata.namespace, claim.name, claim.uid)
            storage_class = self._tracker.listers.our_class(claim.class_name)
            # The sidecar allows every node, and puts the scheduler's first. The pod may be unable
            # to run on any other. A copy has no choice, and its pod follows it.
            if storage_class and storage_class.waits_for_pod and not need.node:
                allowed = wishes.preferred[:1] or allowed
        spec = self._tracker.spec_for(self._node_for(need, allowed, wishes.preferred), need, owner)
        if limit and spec.size > limit:
            raise RpcError(
                StatusCode.OUT_OF_RANGE, f"the smallest volume that will do has {spec.size} bytes"
            )
        return await self._tracker.promise(need.volume, spec)

    def _node_for(self, need: VolumeRequest, requisite: Any, preferred: Any) -> str:
        """It does not yield, so that the room is still there when it is promised."""
        nodes = list(self._ledger.nodes())
        allowed = [node.name for node in nodes]
        if requisite:
            allowed = list(topologies.ranked(nodes, requisite))
        roomy = node_scoring.best_first(self._ledger, allowed, [need], self._scoring)
        if not roomy:
            why = node_scoring.why_no_room(self._ledger, allowed, [need])
            raise RpcError(StatusCode.RESOURCE_EXHAUSTED, why)
        fitting = set(roomy)
        ranks = topologies.ranked((x for x in nodes if x.name in fitting), preferred)
        return min(ranks, key=ranks.__getitem__, default=roomy[0])

    async def delete(self, request: Any) -> None:
        services.require(request, "volume_id")
        await calls.remove(self._tracker, request.volume_id)

    async def expand(self, request: Any) -> Json:
        services.require(request, "volume_id", "capacity_range")
        wanted, limit = request.capacity_range.required_bytes, request.capacity_range.limit_bytes
        while True:
            record = calls.existing(self._tracker, request.volume_id)
            growth = self._ledger.growth(record, wanted)
            if limit and growth and growth[0] > limit:
                raise RpcError(StatusCode.OUT_OF_RANGE, f"whole extents make {growth[0]} bytes")
            try:
                if size := await grow(self._tracker, record, wanted):
                    block = request.volume_capability.HasField("block")
                    return {"capacity_bytes": size, "node_expansion_required": not block}
            except CannotExpand as error:
                # The stock resizer counts only this code as "infeasible".
                raise RpcError(StatusCode.OUT_OF_RANGE, str(error)) from None
            await self._tracker.until(record.name, lambda it: not it or it.answered)

    async def capacity(self, request: Any) -> Json:
        named = POOL_PARAMETER in request.parameters
        pools = [_parameters(request.parameters).pool] if named else self._ledger.pools
        segments = dict(request.accessible_topology.segments)
        # The sidecar asks once for each node.
        one = segments.get(TOPOLOGY_LABEL)
        nodes = list(self._ledger.nodes()) if one is None else self._by_topology[one]
        by_group = {
            (node.name, site.group, site.layout.thin_pool): self._ledger.offer(node.name, pool)
            async for node in tasks.paced(nodes)
            if segments.items() <= node.metadata.labels.items()
            for pool, site in self._ledger.node_pools(node.name).items()
            if pool in pools
        }
        largest = {"value": max(by_group.values(), default=0)}
        return {"available_capacity": sum(by_group.values()), "maximum_volume_size": largest}

    async def list_volumes(self, request: Any) -> Json:
        page, token = calls.page_of((x for x in self._records if not x.spec.snapshot), request)
        return {"entries": [{"volume": _described(x)} for x in page], "next_token": token}

    async def validate(self, request: Any) -> Json:
        services.require(request, "volume_id", "volume_capabilities")
        calls.existing(self._tracker, request.volume_id)
        try:
            for capability in request.volume_capabilities:
                fs_type_of(capability)
        except errors.BadInput as error:
            return {"message": str(error)}
        return {"confirmed": {"volume_capabilities": request.volume_capabilities}}
