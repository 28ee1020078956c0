"""A NodeGroup as the cluster-autoscaler wants to see it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.autoscaling.externalgrpc import wire
from elbowroom.autoscaling.model.groups import min_size
from elbowroom.autoscaling.model.scale_up_limits import Remaining, size_of
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.providers.traits import traits_of

# New autoscalers put it on each node that they imagine. For older ones, we do.
TEMPLATE_LABEL = "cluster-autoscaler.kubernetes.io/template-node"


@dataclass(frozen=True)
class Instance:
    id: str
    state: int
    # None for a VM that is wanted, and has no name yet.
    member: Member | None = None


def described(group: NodeGroup, room: Remaining, useful: int | None = None) -> Json:
    """`room` is what the walls allow beyond the group's size, and `useful` what pods can use."""
    assert group.spec.scaling
    most = min(group.spec.scaling.max, size_of(group) + (room.count or 0))
    limit = f"; then {room.limit.reason}" if room.limit else ""
    if useful is not None:
        most = min(most, max(size_of(group) + useful, min_size(group)))
        limit += f"; a pod waits for the disk of an existing node, and other pods need {useful}"
    return {
        "id": group.name,
        "min_size": min(min_size(group), most),
        "max_size": most,
        "debug": f"NodeGroup {group.name} has room for {room.count} more{limit}",
    }


def instances(group: NodeGroup, node_of: Callable[[str], Node | None]) -> Iterator[Instance]:
    named = group.nodes_to_remove
    prefix, staying = traits_of(group).provider_id_prefix, 0
    for member in group.status.members:
        node = node_of(member.name)
        stays = member.counted and member.name not in named
        staying += stays
        # One that matches no Node would be deleted, as a VM that has failed to register.
        if member.external or (node and not node.spec.provider_id):
            continue
        if node:
            id = node.spec.provider_id
        else:
            id = prefix + member.vm_id if member.vm_id else _made_up(group, member.name)
        state = wire.RUNNING if node else wire.CREATING
        yield Instance(id, state if stays else wire.DELETING, member)
    for number in range(staying, size_of(group)):
        yield Instance(_made_up(group, f"wanted-{number}"), wire.CREATING)


def reported(group: NodeGroup, instance: Instance) -> Json:
    """An error makes the autoscaler withdraw the VM, and turn to another group."""
    status: Json = {"state": instance.state}
    if (setback := group.status.setback) and instance.member is None:
        full = setback.reason in ("QuotaExceeded", "NoCapacity")
        status["error"] = {
            "code": setback.reason,
            "message": setback.message,
            "error_class": wire.OUT_OF_RESOURCES if full else wire.OTHER_ERROR,
        }
    return {"id": instance.id, "status": status}


def template(group: NodeGroup) -> Node:
    node = template_node.template_of(group).named(f"{group.name[:50].rstrip('.-')}-template")
    node.metadata.labels[TEMPLATE_LABEL] = "true"
    return node


def encoded(node: Node) -> Json:
    allocatable = sorted(node.status.allocatable.items())
    resources = [{"name": name, "amount": {"text": str(x)}} for name, x in allocatable]
    taints = [{"key": x.key, "value": x.value, "effect": x.effect} for x in node.spec.taints]
    return {
        "metadata": {"name": node.name, "labels": node.metadata.labels},
        "spec": {"taints": taints},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def group_in(instance_id: str) -> str | None:
    """The group's name, if the id is one that we made up."""
    scheme, _, path = instance_id.partition("://")
    return path.partition("/")[0] if scheme == "elbowroom" else None


def _made_up(group: NodeGroup, name: str) -> str:
    return f"elbowroom://{group.name}/{name}"
