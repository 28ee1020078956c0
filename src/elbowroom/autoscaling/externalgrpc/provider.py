"""The externalgrpc CloudProvider service, which the cluster-autoscaler calls.

A standby answers too, from its own caches: each write is conditional on the spec that it has seen.
"""

import asyncio
import functools

from google.protobuf.message import Message
from grpc import StatusCode

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.controllers import group_writer
from elbowroom.autoscaling.externalgrpc import demand, views
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.autoscaling.model.groups import marked_for_deletion, min_size, scaling_of
from elbowroom.autoscaling.model.scale_up_limits import Remaining, ScaleUpLimits, size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.rpc import externalgrpc_pb2 as pb
from elbowroom.rpc.services import GrpcService, Method, RpcError, constant

_BY = "ClusterAutoscaler"
# Without options a group gets the autoscaler's defaults. UNIMPLEMENTED would fill its log.
_NO_OP_METHODS = ("Refresh", "Cleanup", "GPULabel", "GetAvailableGPUTypes", "NodeGroupGetOptions")


def _names(group: NodeGroup) -> list[str]:
    """Return the node names and VM IDs by which the autoscaler may look the group up."""
    own = (member for member in group.status.members if not member.external)
    return [name for member in own for name in (member.name, member.vm_id) if name]


def _remaining(snapshot: Snapshot) -> dict[str, Remaining]:
    limits = ScaleUpLimits(snapshot)
    ours = (group for group in limits.groups.values() if scaling_of(group, _BY))
    return {group.name: limits.remaining_in(group) for group in ours}


def _group_messages(snapshot: Snapshot) -> dict[str, pb.Group]:
    remaining = _remaining(snapshot)
    ours = [group for group in snapshot[ALL_NODE_GROUPS] if group.name in remaining]
    useful = demand.useful_nodes(snapshot, [x for x in ours if remaining[x.name].count])
    return {x.name: views.group_message(x, remaining[x.name], useful.get(x.name)) for x in ours}


def _pending_with_claims(pod: Pod) -> list[bool]:
    return [True] if demand.is_pending_with_claims(pod) else []


class CloudProviderService:
    def __init__(self, caches: Caches, client: Client) -> None:
        self._caches = caches
        self._groups = caches.of(ALL_NODE_GROUPS)
        self._cluster = CachedClusterState(caches)
        self._snapshots = SnapshotSource(caches, scale_up_limits.QUERIES)
        # This snapshot has every pod and PV, so it is used only while a pod with PVCs is pending.
        self._snapshots_with_pods = SnapshotSource(caches, demand.QUERIES)
        self._with_claims = caches.of(ALL_PODS).index(_pending_with_claims)
        self._writer = group_writer.GroupWriter(client, self._groups)
        # Two groups must not both be given the last block.
        self._writing = asyncio.Lock()
        # As of the autoscaler's last list of groups.
        self._listed: dict[str, pb.Group] = {}

    def service(self) -> GrpcService:
        methods: dict[str, Method] = {
            "NodeGroups": self._list,
            "NodeGroupForNode": self._for_node,
            "NodeGroupTargetSize": self._size,
            "NodeGroupIncreaseSize": self._increase,
            "NodeGroupDecreaseTargetSize": self._decrease,
            "NodeGroupDeleteNodes": self._delete,
            "NodeGroupNodes": self._instances,
            "NodeGroupTemplateNodeInfo": self._template,
        }
        methods |= dict.fromkeys(_NO_OP_METHODS, constant(None))
        guarded = {name: functools.partial(self._once_loaded, x) for name, x in methods.items()}
        return GrpcService(pb, "CloudProvider", guarded)

    async def _once_loaded(self, method: Method, request: Message) -> Message | None:
        if self._caches.loading:
            raise RpcError(StatusCode.UNAVAILABLE, "the operator is still loading the cluster")
        return await method(request)

    async def _list(self, _: pb.Empty) -> pb.NodeGroupsResponse:
        source = self._snapshots_with_pods if self._with_claims[True] else self._snapshots
        self._listed = await asyncio.to_thread(_group_messages, source.snapshot())
        return pb.NodeGroupsResponse(groups=[self._listed[x] for x in sorted(self._listed)])

    async def _for_node(self, request: pb.NodeGroupForNodeRequest) -> pb.NodeGroupForNodeResponse:
        """Return the node's group. This is called for every node, so it reuses the last list."""
        name, id = request.node.name, request.node.provider_id
        index = self._groups.index(_names)
        by_synthetic_id = self._groups.get(views.group_in(id) or "")
        for group in (by_synthetic_id, *index[name], *index[id.rpartition("/")[2]]):
            if group and scaling_of(group, _BY):
                if group.name not in self._listed:
                    await self._list(pb.Empty())
                return pb.NodeGroupForNodeResponse(group=self._listed.get(group.name, {}))
        return pb.NodeGroupForNodeResponse(group={})

    async def _size(self, request: pb.NodeGroupTargetSizeRequest) -> pb.NodeGroupTargetSizeResponse:
        return pb.NodeGroupTargetSizeResponse(size=size_of(self._group(request.id)))

    async def _instances(self, request: pb.NodeGroupNodesRequest) -> pb.NodeGroupNodesResponse:
        group = self._group(request.id)
        vms = views.instances(group, self._cluster.nodes.get)
        return pb.NodeGroupNodesResponse(instances=[views.instance_message(group, x) for x in vms])

    async def _template(
        self, request: pb.NodeGroupTemplateNodeInfoRequest
    ) -> pb.NodeGroupTemplateNodeInfoResponse:
        group = self._group(request.id)
        if group.status.new_node is None:
            # Any other error would stop the autoscaler's whole loop.
            message = f"NodeGroup {group.name} has no status.newNode"
            raise RpcError(StatusCode.UNIMPLEMENTED, message)
        node = views.node_message(views.template(group))
        return pb.NodeGroupTemplateNodeInfoResponse(node=node, node_bytes=node)

    async def _increase(self, request: pb.NodeGroupIncreaseSizeRequest) -> None:
        if request.delta <= 0:
            raise BadInput("delta must be above 0")
        async with self._writing:
            group = self._group(request.id)
            by_group = await asyncio.to_thread(_remaining, self._snapshots.snapshot())
            remaining = by_group.get(group.name)
            if remaining and remaining.limit and request.delta > (remaining.count or 0):
                left = wording.counted(remaining.count or 0, "more node")
                message = f"NodeGroup {group.name} has room for {left}: {remaining.limit.reason}"
                raise RpcError(StatusCode.RESOURCE_EXHAUSTED, message)
            # The nodes marked for deletion are drained already, and still go. CKS has only a size.
            marked = marked_for_deletion(group) if traits_of(group).removes_by_name else ()
            await self._writer.resize(group, size_of(group) + request.delta, marked)

    async def _decrease(self, request: pb.NodeGroupDecreaseTargetSizeRequest) -> None:
        if request.delta >= 0:
            raise BadInput("delta must be below 0")
        async with self._writing:
            group = self._group(request.id)
            marked = marked_for_deletion(group)
            staying = (x for x in group.status.members if x.is_replica and x.name not in marked)
            registered = sum(self._cluster.node(member.name) is not None for member in staying)
            if (size := size_of(group) + request.delta) < registered:
                nodes = wording.counted(registered, "registered node")
                message = f"NodeGroup {group.name} has {nodes}: call NodeGroupDeleteNodes instead"
                raise RpcError(StatusCode.FAILED_PRECONDITION, message)
            await self._writer.resize(group, size, marked)

    async def _delete(self, request: pb.NodeGroupDeleteNodesRequest) -> None:
        """Mark the nodes for deletion. A repeat lowers `replicas` no further."""
        async with self._writing:
            group = self._group(request.id)
            going = {x for each in request.nodes if (x := self._to_delete(group, each)) is not None}
            names = {name for name in going if not views.group_in(name)}
            size = max(0, size_of(group) - len(going))
            if size < min_size(group) and any(map(self._cluster.node, names)):
                message = f"NodeGroup {group.name} would fall below spec.scaling.min"
                raise RpcError(StatusCode.FAILED_PRECONDITION, message)
            if going:
                await self._writer.resize(group, size, marked_for_deletion(group) | names)

    def _to_delete(self, group: NodeGroup, node: pb.NodeName) -> str | None:
        """Return the member's name, or the ID of an unnamed VM. None if it is leaving already."""
        names = {node.name, node.provider_id.rpartition("/")[2]} - {""}
        for member in group.status.members:
            if names & {member.name, member.vm_id} and not member.external:
                if not member.is_replica or member.name in group.nodes_to_remove:
                    return None
                if problem := scale_down.deletion_blocker(self._cluster, member.name):
                    raise RpcError(StatusCode.FAILED_PRECONDITION, str(problem))
                return member.name
        if views.group_in(node.provider_id) != group.name:
            what = node.name or node.provider_id
            raise RpcError(StatusCode.NOT_FOUND, f"{what!r} is not a node of {group.name}")
        ids = {each.id for each in views.instances(group, self._cluster.nodes.get)}
        return node.provider_id if node.provider_id in ids else None

    def _group(self, name: str) -> NodeGroup:
        group = self._groups.get(name)
        if group is None or not scaling_of(group, _BY):
            raise RpcError(StatusCode.NOT_FOUND, f"no NodeGroup {name!r} has scaling.by: {_BY}")
        return group
