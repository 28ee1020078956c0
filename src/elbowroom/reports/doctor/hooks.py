"""Finds the Machines whose deletion Elbowroom's pre-drain hook holds, with or without a group."""

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NodeGroup
from elbowroom.cluster import wording
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.nodegroups.providers.clusterapi import objects
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import Finding, error, named, warning
from elbowroom.reports.machines import MACHINES, MachineNode

_HANGS = "Elbowroom's pre-drain hook would hold its deletion for ever, and so stop any rollout"
_UNGUARDED = "Cluster API then deletes a Machine even if its node has local volumes"
_REMOVE = f"`kubectl annotate machine -n NAMESPACE NAME {objects.HOOK}-`"
_ELSEWHERE = "run `elbowroom doctor --before-uninstall` on the management cluster too"


def _hooked(ctx: CheckContext) -> list[MachineNode]:
    found = {each.key: each for query in MACHINES for each in ctx.snapshot[query]}
    return [each for each in found.values() if objects.HOOK in each.metadata.annotations]


def _group_of(ctx: CheckContext, machine: MachineNode) -> NodeGroup | None:
    """Return the group that would remove the Machine's hook."""
    name = machine.metadata.labels.get(objects.DEPLOYMENT_LABEL)
    key, groups = f"{machine.metadata.namespace}/{name}", ctx.snapshot[ALL_NODE_GROUPS]
    return next((each for each in groups if traits_of(each).machine_deployment == key), None)


def _by_group(group: NodeGroup) -> str:
    return f"delete NodeGroup {group.name} while the operator runs: its nodes stay. {_UNGUARDED}"


@check("Cluster API's Machines", ALL_NODE_GROUPS, ALL_NODES, *MACHINES)
def orphaned(ctx: CheckContext) -> Results:
    for machine in _hooked(ctx) if ctx.snapshot.is_complete(ALL_NODE_GROUPS) else ():
        # A management cluster also has the Machines of other clusters' groups.
        if machine.status.node_ref.name in ctx.nodes and not _group_of(ctx, machine):
            yield warning(
                "hook-orphaned",
                named("Machine", machine),
                f"no NodeGroup scales its MachineDeployment, so {_HANGS}",
                f"create the NodeGroup again, or remove the hook with {_REMOVE}. {_UNGUARDED}",
            )


@check("Cluster API's Machines", ALL_NODE_GROUPS, ALL_NODES, *MACHINES)
def before_uninstall(ctx: CheckContext) -> Results:
    for machine in _hooked(ctx):
        message, fix = _HANGS, f"unless it is another cluster's, run {_REMOVE}. {_UNGUARDED}"
        if group := _group_of(ctx, machine):
            fix = _by_group(group)
        elif ctx.snapshot.is_complete(ALL_NODE_GROUPS):
            message += "; no NodeGroup of this cluster would remove it"
        yield _finding(machine.key, message, fix, held=machine.terminating)
    yield from _out_of_sight(ctx)


def _finding(key: str, message: str, fix: str, *, held: bool) -> Finding:
    if held:
        message += ". The Machine waits to be deleted, and its local volumes would go with it"
        fix = f"first move its volumes with `elbowroom disks drain NODE`. Then {fix}"
    return error("uninstall-hook", f"Machine/{key}", message, fix)


def _out_of_sight(ctx: CheckContext) -> Results:
    """Go by the groups and the Nodes, for Machines that are elsewhere or cannot be listed."""
    seen = [each for query in MACHINES for each in ctx.snapshot[query]]
    keys, nodes = {x.key for x in seen}, {x.status.node_ref.name for x in seen}
    groups = {group.name: group for group in ctx.snapshot[ALL_NODE_GROUPS]}
    for group in groups.values():
        traits = traits_of(group)
        if namespace := traits.machine_deployment.partition("/")[0]:
            for member in group.status.members:
                key, held = f"{namespace}/{member.machine}", member.phase == "Draining"
                # A Machine gets the hook once it has a Node.
                has_node = member.name in ctx.nodes or member.phase in ("Joined", "Draining")
                if member.machine and has_node and key not in keys:
                    yield _finding(key, _HANGS, _by_group(group), held=held)
            if traits.credentials_secret:
                yield f"cannot see hooks whose NodeGroup is gone: {_ELSEWHERE}"
    left = [
        name
        for name, node in ctx.nodes.items()
        if objects.NODE_CLUSTER_NAME in node.metadata.annotations and name not in nodes
        if node.metadata.labels.get(GROUP_LABEL) not in (None, *groups)
    ]
    if left:
        yield (
            f"a deleted NodeGroup may have left hooks on the Machines of {wording.listed(left, 3)}:"
            f" {_ELSEWHERE}"
        )
    if why := next(filter(None, map(ctx.snapshot.unknown.get, MACHINES)), None):
        yield f"cannot check for hooks on Cluster API's Machines: {why}"
