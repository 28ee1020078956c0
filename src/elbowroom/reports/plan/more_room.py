"""The fix for pods that find no place: how many nodes of which kind, and what those need."""

import itertools
from collections.abc import Iterator

from elbowroom.api.nodegroup import GROUP_LABEL, NodeGroup
from elbowroom.autoscaling.model.scale_up import Expansion
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Nearness, Refusal
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import Model
from elbowroom.reports.plan import adding
from elbowroom.reports.plan.new_range import Remedy
from elbowroom.scheduling.node_info import Berth, Tenant
from elbowroom.scheduling.scheduler import Ask
from elbowroom.storage.model.volume_binding import Volumes

# After this many nodes the rest is reckoned in proportion.
_MOST_TRIED = 64
_MOST_KINDS = 16


def remedy(snapshot: Snapshot, future: Expansion, asks: Iterator[Ask], left: int) -> Remedy:
    first = next(asks)
    if first.problem:
        return Remedy(f"Mend this first: {first.problem}.", [])
    allowance = future.allowance
    refusals = {x: y for x in future.floor.berths.values() if (y := future.floor.refusal(first, x))}
    stopped = future.stopped_groups(first)
    if not stopped and any(each.nearness is Nearness.WAITING for each in refusals.values()):
        return _for_waiting_nodes(snapshot, future)
    for failing in (each for each in stopped if each.status.setback):
        return Remedy(f"See why it fails: kubectl describe nodegroup {failing.name}", [])
    for model, group in _kinds(future, stopped, refusals):
        # Each kind is tried on all the pods, also those that an earlier kind did not take.
        asks, rest = itertools.tee(asks)
        if nodes := _nodes_needed(future, model, itertools.chain([first], rest), left):
            needs = adding.remedy_for(snapshot, allowance, model, group, nodes)
            return needs if stopped else _with_advice(needs, _advice(model, group, nodes))
    return Remedy(_when_no_node_helps(first, list(refusals.values())), [])


def _for_waiting_nodes(snapshot: Snapshot, future: Expansion) -> Remedy:
    allowance = future.allowance
    if not allowance.unserved:
        return Remedy("Nodes wait for a pod block: check that the allocator is running.", [])
    return adding.remedy_for(snapshot, allowance, Model(allowance.unserved[0]), None, 0)


def _kinds(
    future: Expansion, stopped: list[NodeGroup], refusals: dict[Berth, Refusal]
) -> Iterator[tuple[Model, NodeGroup | None]]:
    """Groups that would grow if they could, and then the kinds of node that the cluster has."""
    allowance, volumes = future.allowance, future.floor.volumes
    for group in stopped:
        yield allowance.models[group.name], group
    near = [x.node for x, y in refusals.items() if y.nearness >= Nearness.FULL and not x.added_by]
    for _ in range(_MOST_KINDS):
        if (node := template_node.usual_node(near)) is None:
            return
        group_of_node = allowance.groups.get(node.metadata.labels.get(GROUP_LABEL, ""))
        yield Model(node, volumes.disks_of(node)), group_of_node
        tried = _kind(node, volumes)
        near = [each for each in near if _kind(each, volumes) != tried]


def _kind(node: Node, volumes: Volumes) -> object:
    labels = {key: x for key, x in node.metadata.labels.items() if x != node.name}
    return node.status.allocatable, labels, volumes.disks_of(node)


def _nodes_needed(future: Expansion, model: Model, asks: Iterator[Ask], left: int) -> int:
    """Zero if such nodes do not take them all. The trial's nodes and pods leave the floor again."""
    floor, tried, placed = future.floor, list[Berth](), list[tuple[Tenant, Berth]]()
    helps = True
    for ask in asks:
        berth = floor.place(ask)
        if berth is None:
            if len(tried) == _MOST_TRIED:
                break
            tried.append(future.install(model, model.named(f"(trial {len(tried)})")))
            berth = floor.place(ask)
        if berth is None:
            helps = False
            break
        placed.append((next(reversed(berth.tenants)), berth))
    # A new node can lift a spread, and so let pods on to the nodes of today.
    for tenant, berth in placed:
        if tenant in berth.tenants:
            floor.lift(tenant, berth)
    for berth in tried:
        floor.remove_node(berth)
    return -(-left * len(tried) // len(placed)) if helps and placed else 0


def _advice(model: Model, group: NodeGroup | None, nodes: int) -> str:
    if group and not group.spec.scaling:
        return f"kubectl scale nodegroup {group.name} --replicas {size_of(group) + nodes}"
    return f"Add {wording.counted(nodes, 'node')} like {model.node.name}."


def _with_advice(needs: Remedy, advice: str) -> Remedy:
    if needs.fix.startswith("#"):
        return Remedy(f"# {advice}\n{needs.fix}", needs.steps)
    return Remedy(f"{advice}\n{needs.fix}".strip(), needs.steps)


def _when_no_node_helps(ask: Ask, refusals: list[Refusal]) -> str:
    nearest = max(refusals, key=lambda each: each.nearness, default=None)
    if nearest and nearest.wall == "placement":
        return f"Relax the pod's rules, or add nodes that meet them: the nearest {nearest.reason}."
    if nearest and nearest.wall == "addresses":
        return "Give nodes larger blocks, with a smaller nodeMaskSize, and register them again."
    requests = ask.tenant.requests
    amounts = [f"{requests['cpu'] / 1000:g} CPU"] if "cpu" in requests else []
    amounts += [f"{wording.size(requests['memory'])} of memory"] if "memory" in requests else []
    amounts += [
        f"{wording.size(each.claim.requested)} of class {each.claim.class_name}"
        for each in ask.wants
        if each.need or each.size
    ]
    each = f" Each replica needs {', '.join(amounts)} on one node." if amounts else ""
    return f"Add nodes or disks, or ask for less.{each}"
