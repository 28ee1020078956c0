"""Explains a pod that needs more of a resource or of disk space than its nodes have free."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.causes.nearest import Nearest
from elbowroom.cluster import wording
from elbowroom.scheduling import fit_error
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.volume_binding import claims_of

# For each resource: how to format an amount, and the words after what the pod needs.
_UNITS: dict[Code, tuple[Callable[[int], str], str]] = {
    Code.InsufficientCPU: (wording.cores, "CPU"),
    Code.InsufficientMemory: (wording.size, "of memory"),
    Code.InsufficientEphemeralStorage: (wording.size, "of ephemeral storage"),
    Code.InsufficientHugePages: (wording.size, "of {resource}"),
    Code.InsufficientResource: (wording.number, "{resource}"),
}
_FIXES = {
    Code.TooManyPods: "Add a node, or raise the kubelet's maxPods as far as its podCIDR allows.",
    Code.InsufficientPoolSpace: "Add a disk or a node to the pool, or ask for smaller volumes.",
    Code.InsufficientStorage: "Add storage to class {class}, or ask for a smaller volume.",
    Code.NoMatchingVolume: "Create a PersistentVolume that matches claim {claim}.",
    Code.TooManyVolumes: "Add a node, or move pods with volumes of {driver} to other nodes.",
}


class _Most(NamedTuple):
    node: NodeInfo
    free: str


def explain(
    pending: PendingPod, near: Nearest, capacity: ClusterCapacity, pinned: str
) -> Explanation:
    """`pinned` is the clause that ties the pod to its only node, if it has one."""
    counts = Counter(_kind(x) for each in near.nodes.values() for x in _distinct(each))
    # The first node's order of failures puts an extended resource before CPU and memory.
    common = [x for x in next(iter(near.nodes.values())) if counts[_kind(x)] == len(near.nodes)]
    if not common:
        return _mixed(near)
    failure = common[0]
    needs, most = _needs(failure), _most_free(pending, near, failure, capacity)
    if not (needs and most):
        reason = f"{pinned}, which {failure.reason}" if pinned else _counted(near, failure)
    elif pinned:
        reason = f"the pod needs {needs}; {pinned}, which has {most.free} free"
    else:
        reason = f"the pod needs {needs}; the most free is {most.free}, on {most.node.name}"
        if (real := sum(not x.added_by for x in near.cluster)) > len(near.nodes):
            reason += f" (it can use {len(near.nodes):,} of the {real:,} nodes)"
    if also := list(filter(None, map(_needs, common[1:]))):
        reason += f"; it also needs {' and '.join(also)}, which is more than is free"
    if obstacle := _obstacle(near, failure, capacity):
        fix = "See `kubectl get diskpools,nodestorages` for why the pool takes no new volume."
        return Explanation(failure.wall, failure.code.name, f"{reason}; {obstacle}", fix)
    return Explanation(failure.wall, failure.code.name, reason, _fix(near, failure, pinned))


def _kind(failure: FilterFailure) -> object:
    return failure.code, failure.details.get("resource")


def _distinct(failures: Sequence[FilterFailure]) -> Iterable[FilterFailure]:
    return {_kind(each): each for each in failures}.values()


def _counted(near: Nearest, failure: FilterFailure) -> str:
    return fit_error.counted_nodes(len(near.nodes), failure.reason)


def _mixed(near: Nearest) -> Explanation:
    """Explain nodes that lack different things. The commonest shortage is the wall."""
    firsts = [each[0] for each in near.nodes.values()]
    [(code, _)] = Counter(each.code for each in firsts).most_common(1)
    reason = fit_error.by_reason(firsts)
    if len(needs := list(dict.fromkeys(filter(None, map(_needs, firsts))))) > 1:
        reason = f"the pod needs {' and '.join(needs)} on one node; {reason}"
    return Explanation(code.wall, code.name, reason, "Add a node, or lower the pod's requests.")


def _needs(failure: FilterFailure) -> str:
    details = failure.details
    if failure.code is Code.InsufficientPoolSpace:
        return str(details["volumes"])
    if failure.code not in _UNITS:
        return ""
    shown, noun = _UNITS[failure.code]
    return f"{shown(int(details['needed']))} {noun.format_map(details)}"


def _most_free(
    pending: PendingPod, near: Nearest, like: FilterFailure, capacity: ClusterCapacity
) -> _Most | None:
    if like.code is Code.InsufficientPoolSpace:
        pools = list(dict.fromkeys(x.request.pool for x in claims_of(pending) if x.request))
        free = {node: [capacity.free(node.name, pool) for pool in pools] for node in near.nodes}
        node = max(free, key=lambda node: sum(free[node]))
        return _Most(node, " and ".join(map(wording.size, free[node])))
    if like.code not in _UNITS:
        return None
    alike = (pair for pair in near.failing_with(like.code) if _kind(pair[1]) == _kind(like))
    node, failure = max(alike, key=lambda pair: int(pair[1].details["free"]))
    return _Most(node, _UNITS[like.code][0](int(failure.details["free"])))


def _obstacle(near: Nearest, failure: FilterFailure, capacity: ClusterCapacity) -> str:
    """Name what keeps a pool from taking volumes of any size, if that holds on every node."""
    if failure.code is not Code.InsufficientPoolSpace:
        return ""
    found = [
        next((f"on {node.name}, {x.obstacle}" for x in pools.values() if x.obstacle), "")
        for node in near.nodes
        for pools in [capacity.node_pools(node.name)]
    ]
    return found[0] if all(found) else ""


def _fix(near: Nearest, failure: FilterFailure, pinned: str) -> str:
    node, tied = near.first[0], bool(pinned)
    if failure.code is Code.InsufficientPoolSpace and tied:
        return f"Add a disk to node {node.name}, or ask for smaller volumes."
    if failure.code not in _UNITS and not tied:
        return _FIXES.get(failure.code, "Add a node.").format_map(failure.details)
    resource, needed = str(failure.details.get("resource")), int(failure.details.get("needed", 0))
    largest = max(each.allocatable.get(resource, 0) for each in near.nodes)
    if failure.code in _UNITS and largest < needed:
        has = _needs(failure._replace(details={**failure.details, "needed": largest}))
        if tied:
            return f"Lower the pod's request: node {node.name} has {has} in all."
        return f"Lower the pod's request, or add a larger node: the largest has {has} in all."
    if tied:
        return f"Move other pods off node {node.name}, or lower the pod's requests."
    return "Add a node, or lower the pod's requests."
