"""Answers the cluster-autoscaler's calls.

A standby answers too, from its own caches: each write holds only for the spec that it has seen.
"""

import asyncio
import functools
from typing import Any

from grpc import StatusCode

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.controllers import group_writer
from elbowroom.autoscaling.externalgrpc import demand, views, wire
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.autoscaling.model.groups import marked_for_deletion, min_size, scaling_of
from elbowroom.autoscaling.model.scale_up_limits import Remaining, ScaleUpLimits, size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.snapshot_source import SnapshotSource
from elbowroom.kube.cache import Caches
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.rpc.services import GrpcService, Method, RpcError

_BY = "ClusterAutoscaler"
# With no options a group gets the autoscaler's own. A refusal would fill its log with errors.
_EMPTY_ANSWERS = ("Refresh", "Cleanup", "GPULabel", "GetAvailableGPUTypes", "NodeGroupGetOptions")


def _names(group: NodeGroup) -> list[str]:
    """By which a node or a VM may be asked after."""
    own = (member for member in group.status.members if not member.external)
    return [name for member in own for name in (member.name, member.vm_id) if name]


def _rooms(snapshot: Snapshot) -> dict[str, Remaining]:
    walls = ScaleUpLimits(snapshot)
    ours = (group for group in walls.groups.values() if scaling_of(group, _BY))
    return {group.name: walls.remaining_in(group) for group in ours}


def _descriptions(snapshot: Snapshot) -> dict[str, Json]:
    rooms = _rooms(snapshot)
    ours = [group for group in snapshot[ALL_NODE_GROUPS] if group.name in rooms]
    useful = demand.useful_nodes(snapshot, [x for x in ours if rooms[x.name].count])
    return {x.name: views.described(x, rooms[x.name], useful.get(x.name)) for x in ours}


def _waits_with_claims(pod: Pod) -> list[bool]:
    return [True] if demand.waits_with_claims(pod) else []


class CloudProviderService:
    def __init__(self, caches: Caches, client: Client) -> None:
        self._caches = caches
        self._groups = caches.of(ALL_NODE_GROUPS)
        self._cluster = CachedClusterState(caches)
        self._watch = SnapshotSource(caches, scale_up_limits.QUERIES)
        # With every pod and volume, and so only for while such a pod waits.
        self._wide_watch = SnapshotSource(caches, demand.QUERIES)
        self._with_claims = caches.of(ALL_PODS).index(_waits_with_claims)
        self._writer = group_writer.GroupWriter(client, self._groups)
        # Two groups must not both be given the last block.
        self._writing = asyncio.Lock()
        # As of the autoscaler's last list of groups.
        self._described: dict[str, Json] = {}

    def service(self) -> GrpcService:
        methods: dict[str, Method] = {
            "NodeGroups": self._list,
            "NodeGroupForNode": self._for_node,
            "NodeGroupTargetSize": self._target_size,
            "NodeGroupIncreaseSize": self._increase,
            "NodeGroupDecreaseTargetSize": self._decrease,
            "NodeGroupDeleteNodes": self._delete,
            "NodeGroupNodes": self._instances,
            "NodeGroupTemplateNodeInfo": self._template,
        }
        methods |= dict.fromkeys(_EMPTY_ANSWERS, _nothing)
        guarded = {name: functools.partial(self._once_loaded, x) for name, x in methods.items()}
        return GrpcService(wire.EXTERNAL_GRPC, wire.SERVICE, guarded)

    async def _once_loaded(self, method: Method, request: Any) -> Json | None:
        if self._caches.loading:
            raise RpcError(StatusCode.UNAVAILABLE, "the operator is still loading the cluster")
        return await method(request)

    async def _list(self, request: Any) -> Json:
        watch = self._wide_watch if self._with_claims[True] else self._watch
        self._described = await asyncio.to_thread(_descriptions, watch.snapshot())
        return {"groups": [self._described[name] for name in sorted(self._described)]}

    async def _for_node(self, request: Any) -> Json:
        """Called for every node, so it works out no wall."""
        name, id = request.node.name, request.node.provider_id
        index = self._groups.index(_names)
        made_up = self._groups.get(views.group_in(id) or "")
        for group in (made_up, *index[name], *index[id.rpartition("/")[2]]):
            if group and scaling_of(group, _BY):
                if group.name not in self._described:
                    await self._list(None)
                return {"group": self._described.get(group.name, {})}
        return {"group": {}}

    async def _target_size(self, request: Any) -> Json:
        return {"size": size_of(self._group(request.id))}

    async def _instances(self, request: Any) -> Json:
        group = self._group(request.id)
        every = views.instances(group, self._cluster.nodes.get)
        return {"instances": [views.reported(group, each) for each in every]}

    async def _template(self, request: Any) -> Json:
        group = self._group(request.id)
        if group.status.new_node is None:
            # Any other error would stop the autoscaler's whole loop.
            raise RpcError(StatusCode.UNIMPLEMENTED, f"{group.name}: its next node is not known")
        node = views.encoded(views.template(group))
        return {"node": node, "node_bytes": node}

    async def _increase(self, request: Any) -> None:
        if request.delta <= 0:
            raise BadInput("delta must be above 0")
        async with self._writing:
            group = self._group(request.id)
            room = (await asyncio.to_thread(_rooms, self._watch.snapshot())).get(group.name)
            if room and room.limit and request.delta > (room.count or 0):
                left = wording.counted(room.count or 0, "more node")
                message = f"{group.name} has room for {left}; then {room.limit.reason}"
                raise RpcError(StatusCode.RESOURCE_EXHAUSTED, message)
            # It has drained the nodes that it named, and those still go. CKS goes by numbers.
            named = marked_for_deletion(group) if traits_of(group).removes_by_name else ()
            await self._writer.resize(group, size_of(group) + request.delta, named)

    async def _decrease(self, request: Any) -> None:
        if request.delta >= 0:
            raise BadInput("delta must be below 0")
        async with self._writing:
            group = self._group(request.id)
            named = marked_for_deletion(group)
            staying = (x for x in group.status.members if x.counted and x.name not in named)
            registered = sum(self._cluster.node(member.name) is not None for member in staying)
            if (size := size_of(group) + request.delta) < registered:
                message = (
                    f"{group.name} has {wording.counted(registered, 'node')}: name those to go"
                )
                raise RpcError(StatusCode.FAILED_PRECONDITION, message)
            await self._writer.resize(group, size, named)

    async def _delete(self, request: Any) -> None:
        """Safe to repeat: a node that is leaving lowers `replicas` no further."""
        async with self._writing:
            group = self._group(request.id)
            going = {x for each in request.nodes if (x := self._to_delete(group, each)) is not None}
            names = {name for name in going if not views.group_in(name)}
            size = max(0, size_of(group) - len(going))
            if size < min_size(group) and any(map(self._cluster.node, names)):
                message = f"{group.name} would fall below spec.scaling.min"
                raise RpcError(StatusCode.FAILED_PRECONDITION, message)
            if going:
                await self._writer.resize(group, size, marked_for_deletion(group) | names)

    def _to_delete(self, group: NodeGroup, node: Any) -> str | None:
        """The member's name, or the id of a VM that has none. None if it is leaving anyway."""
        asked = {node.name, node.provider_id.rpartition("/")[2]} - {""}
        for member in group.status.members:
            if asked & {member.name, member.vm_id} and not member.external:
                if not member.counted or member.name in group.nodes_to_remove:
                    return None
                if problem := scale_down.deletion_blocker(self._cluster, member.name):
                    raise RpcError(StatusCode.FAILED_PRECONDITION, str(problem))
                return member.name
        if views.group_in(node.provider_id) != group.name:
            what = node.name or node.provider_id
            raise RpcError(StatusCode.NOT_FOUND, f"{what!r} is not a node of {group.name}")
        ids = {each.id for each in views.instances(group, self._cluster.nodes.get)}
        return str(node.provider_id) if node.provider_id in ids else None

    def _group(self, name: str) -> NodeGroup:
        group = self._groups.get(name)
        if group is None or not scaling_of(group, _BY):
            raise RpcError(StatusCode.NOT_FOUND, f"no NodeGroup {name!r} has scaling.by: {_BY}")
        return group


async def _nothing(request: Any) -> None:
    return None
