"""Which node suits a set of volumes best, and why none does."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from elbowroom.cluster import wording
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from elbowroom.storage.model.volume_requests import VolumeRequest

Scoring = Literal["spread", "pack"]

MAX_SCORE = 10
# By the number of bits in a count of GiB.
_SPREAD = [min(MAX_SCORE, max(1, bits - 1)) for bits in range(128)]
_PACKED = [max(1, MAX_SCORE - bits) for bits in range(128)]


def scores(
    ledger: ClusterCapacity, nodes: Sequence[str], needs: Sequence[VolumeRequest], scoring: Scoring
) -> list[int]:
    """0 for no room. Otherwise log2 of the free GiB, or for `pack` the reverse of what is left."""
    spares = ledger.spares(nodes, needs)
    if scoring == "pack":
        return [0 if x is None or x < 0 else _PACKED[(x >> 30).bit_length()] for x in spares]
    each_pool = [
        [
            0 if spare is None or spare < 0 else _SPREAD[(balances[node].free >> 30).bit_length()]
            for node, spare in zip(nodes, spares, strict=True)
        ]
        for balances in map(ledger.balances, {need.pool for need in needs})
    ]
    return list(map(min, *each_pool)) if each_pool[1:] else each_pool[0]


def best_first(
    ledger: ClusterCapacity, nodes: Iterable[str], needs: Sequence[VolumeRequest], scoring: Scoring
) -> list[str]:
    """The nodes on which the needs fit together."""
    names = list(nodes)
    spares = zip(ledger.spares(names, needs), names, strict=True)
    roomy = {node: spare for spare, node in spares if spare is not None and spare >= 0}
    return sorted(sorted(roomy), key=roomy.__getitem__, reverse=scoring != "pack")


def best(spares: Mapping[str, int], scoring: Scoring) -> str:
    """The first of `best_first`, from what each node would have to spare."""
    wanted = (min if scoring == "pack" else max)(spares.values())
    return min(node for node, spare in spares.items() if spare == wanted)


def _by_pool(needs: Sequence[VolumeRequest]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for need in needs:
        totals[need.pool] += need.size
    return totals


def describe(needs: Sequence[VolumeRequest]) -> str:
    return " and ".join(f"{wording.size(size)} in pool {x}" for x, size in _by_pool(needs).items())


def why_no_room(
    ledger: ClusterCapacity, nodes: Sequence[str], needs: Sequence[VolumeRequest]
) -> str:
    """`nodes` are those that the volumes may go to."""
    subject = "the claim needs" if len(needs) == 1 else f"the pod's {len(needs)} claims need"
    wanted = f"{subject} {describe(needs)}{'' if len(needs) == 1 else ' on one node'}"
    if pins := sorted({need.node for need in needs if need.node}):
        if len(pins) > 1:
            return f"the pod's claims are copies of volumes on different nodes: {', '.join(pins)}"
        if pins[0] not in nodes:
            return f"a copy can only be on its source's node, {pins[0]}, where the pod may not run"
        nodes = pins
    spares = [(spare, node) for node in nodes if (spare := ledger.spare(node, needs)) is not None]
    blocked = [
        f"on node {node}, {site.obstacle}"
        for node in nodes
        for pool in _by_pool(needs)
        if (site := ledger.node_pools(node).get(pool)) and site.obstacle
    ]
    if blocked and not spares:
        return f"{wanted}, but {blocked[0]}"
    if not spares:
        return (
            f"{wanted}, and no node that may be used offers that: check the DiskPool's volume"
            " groups and the agents with `kubectl get diskpools,nodestorages`"
        )
    _, node = max(spares)
    free = " and ".join(wording.size(ledger.free(node, pool)) for pool in _by_pool(needs))
    where = f"node {node}" if len(nodes) == 1 else f"the roomiest node, {node},"
    also = f". Also, {blocked[0]}" if blocked else ""
    return f"{wanted}, and {where} has {free} free: add a disk or a node, or ask for less{also}"


@dataclass(frozen=True)
class PoolTotals:
    nodes: int
    size: int
    free: int
    largest_free: int


def totals(ledger: ClusterCapacity, pool: str) -> PoolTotals:
    balances = ledger.balances(pool).values()
    free, size = [each.free for each in balances], sum(each.size for each in balances)
    return PoolTotals(len(free), size, sum(free), max(free, default=0))
