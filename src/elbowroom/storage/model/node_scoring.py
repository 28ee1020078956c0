"""Ranks nodes by their space for a set of volumes, and explains why none has enough."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from elbowroom.cluster import wording
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.volume_requests import VolumeRequest

Scoring = Literal["spread", "pack"]
Requests = Sequence[VolumeRequest]

MAX_SCORE = 10
# By the number of bits in a count of GiB.
_SPREAD = [min(MAX_SCORE, max(1, bits - 1)) for bits in range(128)]
_PACKED = [max(1, MAX_SCORE - bits) for bits in range(128)]


def scores(
    capacity: ClusterCapacity, nodes: Sequence[str], requests: Requests, scoring: Scoring
) -> list[int]:
    """Score each node by log2 of its free GiB, or for `pack` the reverse. 0 means no space."""
    spares = capacity.spares(nodes, requests)
    if scoring == "pack":
        return [0 if x is None or x < 0 else _PACKED[(x >> 30).bit_length()] for x in spares]
    each_pool = [
        [
            0 if spare is None or spare < 0 else _SPREAD[(by_node[node].free >> 30).bit_length()]
            for node, spare in zip(nodes, spares, strict=True)
        ]
        for by_node in map(capacity.pool_capacities, {request.pool for request in requests})
    ]
    return list(map(min, *each_pool)) if each_pool[1:] else each_pool[0]


def best_first(
    capacity: ClusterCapacity, nodes: Iterable[str], requests: Requests, scoring: Scoring
) -> list[str]:
    """Return the nodes on which the requests fit together, the best first."""
    names = list(nodes)
    spares = zip(capacity.spares(names, requests), names, strict=True)
    fitting = {node: spare for spare, node in spares if spare is not None and spare >= 0}
    return sorted(sorted(fitting), key=fitting.__getitem__, reverse=scoring != "pack")


def best(spares: Mapping[str, int], scoring: Scoring) -> str:
    """Return the node that `best_first` would put first, from each node's spare bytes."""
    wanted = (min if scoring == "pack" else max)(spares.values())
    return min(node for node, spare in spares.items() if spare == wanted)


def _by_pool(requests: Requests) -> Counter[str]:
    totals: Counter[str] = Counter()
    for request in requests:
        totals[request.pool] += request.size
    return totals


def describe(requests: Requests) -> str:
    return " and ".join(f"{wording.size(n)} in pool {x}" for x, n in _by_pool(requests).items())


def why_no_space(capacity: ClusterCapacity, nodes: Sequence[str], requests: Requests) -> str:
    """Explain why the requests fit on none of `nodes`, which are those that the pod may use."""
    subject = "the claim needs" if len(requests) == 1 else f"the pod's {len(requests)} claims need"
    wanted = f"{subject} {describe(requests)}{'' if len(requests) == 1 else ' on one node'}"
    if sources := sorted({request.node for request in requests if request.node}):
        names = ", ".join(sources)
        if len(sources) > 1:
            return f"the pod's claims are copies of volumes on different nodes: {names}"
        if sources[0] not in nodes:
            return f"a copy can only be on its source's node, {names}, where the pod may not run"
        nodes = sources
    spares = [(left, x) for x in nodes if (left := capacity.spare(x, requests)) is not None]
    blocked = [
        f"on node {node}, {node_pool.obstacle}"
        for node in nodes
        for pool in _by_pool(requests)
        if (node_pool := capacity.node_pools(node).get(pool)) and node_pool.obstacle
    ]
    if blocked and not spares:
        return f"{wanted}, but {blocked[0]}"
    if not spares:
        return (
            f"{wanted}, and no eligible node takes such volumes now: check the DiskPool's volume"
            " groups and the agents with `kubectl get diskpools,nodestorages`"
        )
    _, node = max(spares)
    free = " and ".join(wording.size(capacity.free(node, pool)) for pool in _by_pool(requests))
    where = f"node {node}" if len(nodes) == 1 else f"the node with the most space, {node},"
    also = f". Also, {blocked[0]}" if blocked else ""
    return f"{wanted}, and {where} has {free} free: add a disk or a node, or ask for less{also}"


@dataclass(frozen=True)
class PoolTotals:
    nodes: int
    size: int
    free: int
    largest_free: int


def totals(capacity: ClusterCapacity, pool: str) -> PoolTotals:
    by_node = capacity.pool_capacities(pool)
    free = [capacity.reported_free(node, pool) for node in by_node]
    size = sum(each.size for each in by_node.values())
    return PoolTotals(len(free), size, sum(free), max(free, default=0))
