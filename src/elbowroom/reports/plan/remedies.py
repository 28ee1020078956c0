"""Works out the fix for pods that do not fit: how many nodes of which kind, and what those need."""

import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from elbowroom.api.nodegroup import GROUP_LABEL, NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.model import explanation
from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.autoscaling.model.scale_up_limits import ScaleUpLimits, size_of
from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change, patch_command
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import FailureRank, Wall
from elbowroom.ipam.model.address_capacity import AddressCapacity
from elbowroom.kube.objects.node import NODES, Node
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.reports.plan import new_pool, new_range
from elbowroom.reports.plan.new_range import Remedy
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.framework import PendingPod
from elbowroom.storage.model.volume_binding import VolumeBinding

CHECK_THE_ALLOCATOR = "Check that the podCIDR allocator runs: see `elbowroom doctor`."

# After this many simulated nodes, the number for the remaining pods is extrapolated.
_MOST_TRIED = 64
_MOST_KINDS = 16
_SHORT_OF_ADDRESSES = {
    "OutOfAddresses",
    *(x.name for x in (Code.NoAddress, Code.NoAddressPool, Code.BlockLimit)),
}


@dataclass
class _Addition:
    """Some more nodes of one kind."""

    template: TemplateNode
    group: NodeGroup | None
    count: int = 0


def remedy(
    snapshot: Snapshot,
    simulator: ScaleUpSimulator,
    pending_pods: Iterator[PendingPod],
    left: int,
    found: Explanation | None = None,
) -> Remedy:
    """Return the fix for the wall of the first of `left` pods. `found` is its explanation."""
    first = next(pending_pods)
    found, limits = found or explanation.explain(simulator, first), simulator.limits
    direct = Remedy(found.fix, [], found.changes)
    if found.code == Code.NoPodCIDR.name:
        return for_waiting_nodes(snapshot, limits)
    if for_pods := _for_pods(snapshot, simulator, first, left, found):
        return for_pods
    if first.cause or found.changes or found.code in ("VMsFail", "NodeDidNotHelp"):
        return direct
    working = [group for group in found.blocked_groups if not group.status.setback]
    kinds = [_Addition(limits.templates[x.name], x) for x in working] or _kinds(simulator, first)
    additions: list[_Addition] = []
    # One kind of node is the simpler advice, but a spread over zones needs several.
    for tried in (*([each] for each in kinds), kinds):
        pending_pods, rest = itertools.tee(pending_pods)
        additions, enough = _count_nodes(simulator, tried, itertools.chain([first], rest), left)
        if enough:
            break
    if not additions:
        return direct
    return _for_additions(snapshot, limits, additions, found.wall, ordered=bool(working))


def for_more_nodes(
    snapshot: Snapshot,
    limits: ScaleUpLimits,
    template: TemplateNode,
    group: NodeGroup | None,
    more: int,
    wall: Wall | None,
) -> Remedy:
    """Return the fix for the `wall` that keeps `more` nodes from joining."""
    return _for_additions(snapshot, limits, [_Addition(template, group, more)], wall, ordered=True)


def for_waiting_nodes(snapshot: Snapshot, limits: ScaleUpLimits) -> Remedy:
    """Return the fix for the nodes that have no podCIDR."""
    if not (nodes := limits.without_pod_cidr):
        return Remedy(CHECK_THE_ALLOCATOR, [])
    return for_addresses(snapshot, limits.ipam, nodes[0], len(nodes))


def for_addresses(snapshot: Snapshot, ipam: AddressCapacity, like: Node, missing: int) -> Remedy:
    """Return the change that gives `missing` more nodes their pod addresses."""
    if ipam.pools:
        return new_pool.remedy(snapshot, ipam, ipam.pools, new_pool.Need(like, missing))
    return new_range.for_nodes(snapshot, ipam, like, missing)


def _for_pods(
    snapshot: Snapshot,
    simulator: ScaleUpSimulator,
    first: PendingPod,
    left: int,
    found: Explanation,
) -> Remedy | None:
    """Return the change that gives pods addresses, on a node that lacks nothing else for them."""
    scheduler, limits = simulator.scheduler, simulator.limits
    if not scheduler.addresses or found.code not in _SHORT_OF_ADDRESSES:
        return None
    short = (
        each.node
        for each in scheduler.node_infos.values()
        if [x.code.name for x in scheduler.failures(first, each)] == [found.code]
    )
    group = next(iter(found.blocked_groups), None)
    node = limits.templates[group.name].named("(next)") if group else next(short, None)
    pools = scheduler.addresses.pools
    if node is None or not pools.shortfall(node, first.pod):
        return None
    need = new_pool.Need(node, left if group else 0, first.pod, left)
    return new_pool.remedy(snapshot, limits.ipam, pools, need)


def _for_additions(
    snapshot: Snapshot,
    limits: ScaleUpLimits,
    additions: Sequence[_Addition],
    wall: Wall | None,
    *,
    ordered: bool,
) -> Remedy:
    """Lead with the fix for `wall`. What the nodes need after that goes into comments.

    The nodes are `ordered` if a group or the user already tries to add them.
    """
    sizes = [x for each in additions if (x := _size_change(limits, each, ordered))]
    commands, changes = [text for text, _ in sizes], [change for _, change in sizes]
    like, more = additions[0], sum(each.count for each in additions)
    network = limits.by_network(like.group) if like.group else None
    node_ips = network.count if network and network.count is not None else more
    wider = [network.limit.reason] if network and network.limit and node_ips < more else []
    blocks, waiting = limits.pod_cidrs_for(like.template).count, len(limits.without_pod_cidr)
    blocks = more + waiting if blocks is None else blocks
    short = blocks < more + waiting
    addresses_first = wall == "addresses" and ordered and blocks <= node_ips
    # Without a single free podCIDR, adding the nodes alone would change nothing.
    if short and (addresses_first or not (ordered or blocks)):
        missing = max(more - blocks, 0) + waiting
        found = for_addresses(snapshot, limits.ipam, like.template.named("(next)"), missing)
        if addresses_first:
            lines = [*(f"# Also: {line}" for line in (*commands, *wider)), found.fix]
        else:
            is_yaml = any(each.action == "create" for each in found.changes)
            script = f"kubectl apply -f - <<'EOF'\n{found.fix}EOF" if is_yaml else found.fix
            lines = [script, *commands, *(f"# Also: {line}" for line in wider)]
        return Remedy("\n".join(lines), found.steps, (*found.changes, *changes))
    first, later = commands, wider
    if (wall == "addresses" and wider) or not commands:
        first, later = wider, commands
    lines = [*first, *(f"# Also: {line}" for line in later)]
    if short:
        more_addresses = "the fix" if limits.ipam.pools else "a PodRange"
        lines.append(f"# Then pod addresses run out: run this command again for {more_addresses}.")
    return Remedy("\n".join(lines), [], changes if first is commands else ())


def _size_change(
    limits: ScaleUpLimits, more: _Addition, ordered: bool
) -> tuple[str, Change] | None:
    """Return the command that lets the nodes be added, if they need one."""
    group, count = more.group, more.count
    if group and group.spec.scaling:
        if (left := limits.by_maximum(group).count or 0) < count:
            # A group may be above its maximum.
            most = max(group.spec.scaling.max, size_of(group)) - left + count
            change = Change(
                "patch", NODE_GROUPS.kind, group.name, {"spec": {"scaling": {"max": most}}}
            )
            return patch_command(change), change
    elif group and not ordered:
        replicas = size_of(group) + count
        change = Change("patch", NODE_GROUPS.kind, group.name, {"spec": {"replicas": replicas}})
        return f"kubectl scale nodegroup {shlex.quote(group.name)} --replicas {replicas}", change
    if ordered:
        return None
    name = more.template.node.name
    change = Change("add", NODES.kind, name, {"count": count})
    return f"Add {wording.counted(count, 'node')} like {name}.", change


def _kinds(simulator: ScaleUpSimulator, pending: PendingPod) -> list[_Addition]:
    """Return the nodes to try: each kind of existing node, then the groups of a fixed size."""
    limits, scheduler, kinds = simulator.limits, simulator.scheduler, list[_Addition]()
    candidates = [
        each.node
        for each in scheduler.node_infos.values()
        if not each.added_by
        and (failure := scheduler.filter(pending, each))
        and failure.rank >= FailureRank.FULL
    ]
    while len(kinds) < _MOST_KINDS and (node := template_node.most_common_node(candidates)):
        group = limits.groups.get(node.metadata.labels.get(GROUP_LABEL, ""))
        # The group's new nodes may differ from this one, as after a change of its template.
        group = None if group and simulator.pod_blocker(group, pending) else group
        kinds.append(_Addition(TemplateNode(node, scheduler.volumes.disks_of(node)), group))
        tried = _kind(node, scheduler.volumes)
        candidates = [each for each in candidates if _kind(each, scheduler.volumes) != tried]
    listed = {each.group.name for each in kinds if each.group}
    for name, group in limits.groups.items():
        if (
            not (name in listed or group.spec.scaling or group.terminating)
            and group.status.new_node
        ):
            kinds.append(_Addition(limits.templates[name], group))
    return kinds


def _kind(node: Node, volumes: VolumeBinding) -> object:
    labels = {key: x for key, x in node.metadata.labels.items() if x != node.name}
    return node.status.allocatable, labels, volumes.disks_of(node)


def _count_nodes(
    simulator: ScaleUpSimulator,
    kinds: Sequence[_Addition],
    pending_pods: Iterator[PendingPod],
    left: int,
) -> tuple[list[_Addition], bool]:
    """Return the nodes that the pods need, and whether those take them all."""
    kinds, added, placed, enough = list(map(replace, kinds)), 0, 0, True
    with simulator.scheduler.trial():
        for pending in pending_pods:
            if not simulator.scheduler.schedule(pending):
                if added == _MOST_TRIED:
                    kinds = [replace(each, count=-(-left * each.count // placed)) for each in kinds]
                    break
                name = f"(trial {added})"
                taking = next((x for x in kinds if _takes(simulator, x, name, pending)), None)
                if taking is None:
                    enough = False
                    break
                taking.count += 1
                added += 1
            placed += 1
    return [each for each in kinds if each.count], enough


def _takes(simulator: ScaleUpSimulator, kind: _Addition, name: str, pending: PendingPod) -> bool:
    """Add a node of the kind and place the pod on it, unless it refuses the pod."""
    scheduler = simulator.scheduler
    with scheduler.trial() as trial:
        node = simulator.install(kind.template, kind.template.named(name))
        if not scheduler.filter(pending, node):
            scheduler.assume(pending, node)
            trial.commit()
    return trial.committed
