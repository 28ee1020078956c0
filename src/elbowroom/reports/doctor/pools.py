"""The checks that Calico's and Cilium's pools share."""

import itertools
from collections.abc import Iterable, Iterator

from elbowroom.cluster import wording
from elbowroom.ipam.model.pod_ipam.supply import Refusal
from elbowroom.kube.cidr import Block
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import Finding, error, warning

ADD_ADDRESSES = "`elbowroom plan --add-nodes 1` prints the change that adds addresses"


@check("for nodes without pod addresses", ALL_NODES)
def waiting_nodes(ctx: CheckContext) -> Results:
    if (pools := ctx.ipam.pools) is None or ctx.ipam.unknown:
        return
    for name, answer in pools.waiting(ctx.nodes.values()).items():
        if isinstance(answer, Refusal):
            message, fix = answer.message, ADD_ADDRESSES
        elif ctx.has_lasted(ctx.nodes[name].metadata.creation_timestamp):
            message = f"{answer.source} has a free block, but has not allocated it"
            fix = f"check that {answer.allocator} runs, and read its log"
        else:
            continue
        yield error(
            "node-without-block", f"Node/{name}", f"it has no pod addresses: {message}", fix
        )


def overlapping_pools(cidrs: Iterable[tuple[Block, str]], fix: str) -> Iterator[Finding]:
    """Each CIDR comes with the object that lists it."""
    for (outer, first), (inner, second) in _nested(cidrs):
        message = f"its {inner} overlaps {outer} of {first}, so two pods may get one address"
        yield error("overlapping-pools", second, message, fix)


def held_twice(blocks: Iterable[tuple[Block, str]], fix: str) -> Iterator[Finding]:
    """Each block comes with its node. `fix` may name `{node}`."""
    for (outer, first), (inner, second) in _nested(set(blocks)):
        if first != second:
            message = (
                f"its block {inner} overlaps {outer} of node {first}: pods may share addresses"
            )
            yield error("overlapping-blocks", f"Node/{second}", message, fix.format(node=second))


def other_networks(
    ctx: CheckContext, cidrs: Iterable[tuple[Block, str]], reserved: Iterable[Block] = ()
) -> Iterator[Finding]:
    """Neither CNI leaves out the addresses of nodes or Services, unless they are reserved."""
    reserved = list(reserved)
    spared = {text for each in reserved for text in ctx.machines_in(each)}
    services = [x for x in ctx.services if not any(each.contains(x) for each in reserved)]
    reserve = "create an IPReservation for that network, or " if ctx.ipam.name == "calico" else ""
    for cidr, owner in cidrs:
        if taken := [text for text in ctx.machines_in(cidr) if text not in spared]:
            message = (
                f"{cidr} contains the address {wording.listed(taken, 3)}, which a pod may get too"
            )
            fix = f"{reserve}move the pods to a pool that lies outside the machines' network"
            yield warning("range-overlaps-machines", owner, message, fix)
        for service in filter(cidr.overlaps, services):
            message = f"{cidr} overlaps the Service range {service}, so a pod may get a ClusterIP"
            fix = f"{reserve}move the pods to a pool outside the Service range before it is reached"
            yield warning("range-overlaps-services", owner, message, fix)


def of_missing_nodes(
    ctx: CheckContext, blocks: Iterable[tuple[Block, str]]
) -> Iterator[tuple[str, str]]:
    """Yield each node that holds blocks and does not exist, with a message."""
    if ctx.snapshot.why_unknown(ALL_NODES):
        return
    gone = sorted((node, block) for block, node in blocks if node and node not in ctx.nodes)
    for node, pairs in itertools.groupby(gone, lambda pair: pair[0]):
        held = wording.listed([str(block) for _, block in pairs], 3)
        yield node, f"node {node} does not exist, and still holds {held}"


def _nested(
    items: Iterable[tuple[Block, str]],
) -> Iterator[tuple[tuple[Block, str], tuple[Block, str]]]:
    outer = None
    for each in sorted(items):
        if outer and outer[0].contains(each[0]):
            yield outer, each
        else:
            outer = each
