"""Works out the fix for pods that do not fit: how many nodes of which kind, and what those need."""

import itertools
from collections.abc import Iterator

from elbowroom.api.nodegroup import GROUP_LABEL, NodeGroup
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.autoscaling.model.scale_up_limits import size_of
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import FailureRank
from elbowroom.kube.objects.node import Node
from elbowroom.nodegroups.model import template_node
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.reports.plan import adding
from elbowroom.reports.plan.new_range import Remedy
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model.volume_binding import VolumeBinding, claims_of

# After this many simulated nodes, the number for the remaining pods is extrapolated.
_MOST_TRIED = 64
_MOST_KINDS = 16


def remedy(
    snapshot: Snapshot, simulator: ScaleUpSimulator, pending_pods: Iterator[PendingPod], left: int
) -> Remedy:
    first = next(pending_pods)
    if first.problem:
        return Remedy(f"Correct this first: {first.problem}.", [])
    limits, scheduler = simulator.limits, simulator.scheduler
    failures = {x: y for x in scheduler.node_infos.values() if (y := scheduler.filter(first, x))}
    stopped = simulator.blocked_groups(first)
    if not stopped and any(each.rank is FailureRank.WAITING for each in failures.values()):
        return _for_waiting_nodes(snapshot, simulator)
    for failing in (each for each in stopped if each.status.setback):
        return Remedy(f"See why the NodeGroup fails: kubectl describe nodegroup {failing.name}", [])
    for template, group in _templates_to_try(simulator, stopped, failures):
        # Each kind is tried on all the pods, also those that an earlier kind did not take.
        pending_pods, rest = itertools.tee(pending_pods)
        if nodes := _nodes_needed(simulator, template, itertools.chain([first], rest), left):
            needs = adding.remedy_for(snapshot, limits, template, group, nodes)
            return needs if stopped else _with_advice(needs, _advice(template, group, nodes))
    return Remedy(_when_no_node_helps(first, failures), [])


def _for_waiting_nodes(snapshot: Snapshot, simulator: ScaleUpSimulator) -> Remedy:
    limits = simulator.limits
    if not limits.without_pod_cidr:
        return Remedy("Nodes wait for a podCIDR: check that the allocator is running.", [])
    return adding.remedy_for(snapshot, limits, TemplateNode(limits.without_pod_cidr[0]), None, 0)


def _templates_to_try(
    simulator: ScaleUpSimulator, stopped: list[NodeGroup], failures: dict[NodeInfo, FilterFailure]
) -> Iterator[tuple[TemplateNode, NodeGroup | None]]:
    """Yield the nodes to try: those of the blocked groups, then each kind of existing node."""
    limits, volumes = simulator.limits, simulator.scheduler.volumes
    for group in stopped:
        yield limits.templates[group.name], group
    candidates = [
        x.node for x, y in failures.items() if y.rank >= FailureRank.FULL and not x.added_by
    ]
    for _ in range(_MOST_KINDS):
        if (node := template_node.most_common_node(candidates)) is None:
            return
        group_of_node = limits.groups.get(node.metadata.labels.get(GROUP_LABEL, ""))
        yield TemplateNode(node, volumes.disks_of(node)), group_of_node
        tried = _kind(node, volumes)
        candidates = [each for each in candidates if _kind(each, volumes) != tried]


def _kind(node: Node, volumes: VolumeBinding) -> object:
    labels = {key: x for key, x in node.metadata.labels.items() if x != node.name}
    return node.status.allocatable, labels, volumes.disks_of(node)


def _nodes_needed(
    simulator: ScaleUpSimulator,
    template: TemplateNode,
    pending_pods: Iterator[PendingPod],
    left: int,
) -> int:
    """Return how many such nodes the pods need, or zero if they do not take them all."""
    scheduler, added, placed = simulator.scheduler, 0, 0
    with scheduler.trial():
        for pending in pending_pods:
            if not scheduler.schedule(pending):
                if added == _MOST_TRIED:
                    break
                simulator.install(template, template.named(f"(trial {added})"))
                added += 1
                if not scheduler.schedule(pending):
                    return 0
            placed += 1
    return -(-left * added // placed) if placed else 0


def _advice(template: TemplateNode, group: NodeGroup | None, nodes: int) -> str:
    if group and not group.spec.scaling:
        return f"kubectl scale nodegroup {group.name} --replicas {size_of(group) + nodes}"
    return f"Add {wording.counted(nodes, 'node')} like {template.node.name}."


def _with_advice(needs: Remedy, advice: str) -> Remedy:
    if needs.fix.startswith("#"):
        return Remedy(f"# {advice}\n{needs.fix}", needs.steps)
    return Remedy(f"{advice}\n{needs.fix}".strip(), needs.steps)


def _when_no_node_helps(pending: PendingPod, failures: dict[NodeInfo, FilterFailure]) -> str:
    node, failure = max(failures.items(), key=lambda pair: pair[1].rank, default=(None, None))
    if node and failure and failure.wall == "placement":
        example = f"For example, node {node.name} {failure.reason}."
        return f"Change the pod's placement rules, or add a node that meets them. {example}"
    if failure and failure.wall == "addresses":
        return "Give nodes larger podCIDRs, with a smaller nodeMaskSize, and join them again."
    if failure and failure.code is Code.NoDiskInPool:
        return f"Give a node a disk in pool {failure.details['pool']}: see `elbowroom doctor`."
    requests = pending.pod_info.requests
    amounts = [f"{requests['cpu'] / 1000:g} CPU"] if "cpu" in requests else []
    amounts += [f"{wording.size(requests['memory'])} of memory"] if "memory" in requests else []
    amounts += [
        f"{wording.size(each.claim.requested)} of class {each.claim.class_name}"
        for each in claims_of(pending)
        if each.request or each.size
    ]
    each = f" Each replica needs {', '.join(amounts)} on one node." if amounts else ""
    return f"Add larger nodes or disks, or lower the pod's requests.{each}"
