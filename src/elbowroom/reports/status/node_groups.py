"""The node group section of `status`."""

import msgspec

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.model.groups import idle_cordoned
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.providers.traits import traits_of

QUERIES = (ALL_NODES, ALL_NODE_GROUPS)


class NodeReport(msgspec.Struct, rename="camel"):
    name: str
    phase: str
    # `ADDRESS:PORT` on the public address.
    ssh: str | None
    machine: str | None


class NodeGroupReport(msgspec.Struct, rename="camel"):
    name: str
    wanted: int | None
    replicas: int | None
    ready_replicas: int | None
    updated_replicas: int | None
    external_nodes: int | None
    max: int | None
    scaled_by: str | None
    ready: bool
    state: str
    message: str
    warning: str | None
    nodes: list[NodeReport]
    # `NAMESPACE/NAME`.
    machine_deployment: str | None


def report(snapshot: Snapshot) -> list[NodeGroupReport] | None:
    if ALL_NODE_GROUPS in snapshot.unknown and snapshot.why_unlisted(ALL_NODE_GROUPS):
        return None
    groups = sorted(snapshot[ALL_NODE_GROUPS], key=lambda group: group.name)
    for group in groups:
        if snapshot.is_preview(group):
            for problem in template.schema_errors(group):
                raise BadInput(f"NodeGroup {group.name}: {problem}")
    return [_group_report(snapshot, group) for group in groups]


def _group_report(snapshot: Snapshot, group: NodeGroup) -> NodeGroupReport:
    status = group.status
    ready = find_condition(status.conditions, "Ready")
    if status.observed_generation < group.metadata.generation:
        ready = None
    warning = find_condition(status.conditions, "Warning")
    scaling, ssh = group.spec.scaling, status.ssh
    warnings = [warning.message] if warning else []
    at_maximum = scaling is not None and size_of(group) >= scaling.max
    if at_maximum and (idle := idle_cordoned(snapshot, group)):
        warnings.append(f"it is at its maximum: uncordon or remove {idle}")
    nodes = [
        NodeReport(
            x.name,
            x.phase,
            f"{ssh.address}:{x.ssh_port}" if ssh and x.forwarded else None,
            x.machine or None,
        )
        for x in status.members
    ]
    return NodeGroupReport(
        name=group.name,
        wanted=group.spec.replicas,
        replicas=status.replicas,
        ready_replicas=status.ready_replicas,
        updated_replicas=status.updated_replicas,
        external_nodes=status.external_nodes,
        max=scaling.max if scaling else None,
        scaled_by=scaling.by if scaling else None,
        ready=ready is not None and ready.status == "True",
        state=ready.reason if ready else "Unknown",
        message=ready.message if ready else "no operator has acted on this spec yet",
        warning="; ".join(warnings) or None,
        nodes=nodes,
        machine_deployment=traits_of(group).machine_deployment or None,
    )
