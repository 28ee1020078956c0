"""Converts a NodeGroup, its VMs and its template node to the cluster-autoscaler's messages."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.autoscaling.model.groups import min_size
from elbowroom.autoscaling.model.scale_up_limits import Remaining, size_of
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.rpc import externalgrpc_pb2 as pb

# Newer autoscalers put this label on each template node. For older ones, `template` does.
TEMPLATE_LABEL = "cluster-autoscaler.kubernetes.io/template-node"


@dataclass(frozen=True)
class GroupInstance:
    id: str
    state: int
    # None for a VM that `replicas` asks for, and that has no name yet.
    member: Member | None = None


def group_message(group: NodeGroup, remaining: Remaining, useful: int | None = None) -> pb.Group:
    """Describe a group, capped at the nodes that the walls allow and that pending pods can use."""
    assert group.spec.scaling
    most = min(group.spec.scaling.max, size_of(group) + (remaining.count or 0))
    debug = f"NodeGroup {group.name} can add {remaining.count} more"
    debug += f"; after that, {remaining.limit.reason}" if remaining.limit else ""
    if useful is not None:
        most = min(most, max(size_of(group) + useful, min_size(group)))
        debug += f"; a pod waits for the disk of an existing node, and other pods need {useful}"
    return pb.Group(id=group.name, min_size=min(min_size(group), most), max_size=most, debug=debug)


def instances(group: NodeGroup, node_of: Callable[[str], Node | None]) -> Iterator[GroupInstance]:
    to_remove = group.nodes_to_remove
    prefix, staying = traits_of(group).provider_id_prefix, 0
    for member in group.status.members:
        node = node_of(member.name)
        stays = member.is_replica and member.name not in to_remove
        staying += stays
        # The autoscaler deletes an instance that matches no Node, as one that failed to register.
        if member.external or (node and not node.spec.provider_id):
            continue
        if node:
            id = node.spec.provider_id
        else:
            id = prefix + member.vm_id if member.vm_id else _synthetic_id(group, member.name)
        state = pb.RUNNING if node else pb.CREATING
        yield GroupInstance(id, state if stays else pb.DELETING, member)
    for number in range(staying, size_of(group)):
        yield GroupInstance(_synthetic_id(group, f"wanted-{number}"), pb.CREATING)


def instance_message(group: NodeGroup, instance: GroupInstance) -> pb.Instance:
    """Describe a VM. An error makes the autoscaler withdraw the VM, and try another group."""
    error = None
    if (setback := group.status.setback) and instance.member is None:
        full = setback.reason in ("QuotaExceeded", "NoCapacity")
        error_class = pb.OUT_OF_RESOURCES if full else pb.OTHER_ERROR
        error = pb.Error(code=setback.reason, message=setback.message, error_class=error_class)
    return pb.Instance(id=instance.id, status=pb.State(state=instance.state, error=error))


def template(group: NodeGroup) -> Node:
    node = template_node.template_of(group).named(f"{group.name[:50].rstrip('.-')}-template")
    node.metadata.labels[TEMPLATE_LABEL] = "true"
    return node


def node_message(node: Node) -> pb.Node:
    allocatable = sorted(node.status.allocatable.items())
    resources = [pb.Resource(name=name, amount=pb.Quantity(text=str(x))) for name, x in allocatable]
    taints = [pb.Taint(key=x.key, value=x.value, effect=x.effect) for x in node.spec.taints]
    ready = pb.Condition(type="Ready", status="True")
    return pb.Node(
        metadata=pb.Names(name=node.name, labels=node.metadata.labels),
        spec=pb.Spec(taints=taints),
        status=pb.Status(capacity=resources, allocatable=resources, conditions=[ready]),
    )


def group_in(instance_id: str) -> str | None:
    """Return the group's name from an ID made by `_synthetic_id`, or None for any other ID."""
    scheme, _, path = instance_id.partition("://")
    return path.partition("/")[0] if scheme == "elbowroom" else None


def _synthetic_id(group: NodeGroup, name: str) -> str:
    return f"elbowroom://{group.name}/{name}"
