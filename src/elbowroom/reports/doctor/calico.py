"""Checks of Calico's pools, blocks and allocations."""

import contextlib
from datetime import UTC, datetime, timedelta

from elbowroom.cluster import wording
from elbowroom.ipam.model.calico import kinds
from elbowroom.ipam.model.calico.pools import CalicoPools
from elbowroom.ipam.model.pod_ipam import reading
from elbowroom.ipam.model.pod_ipam.ledger import Shortage
from elbowroom.kube.cidr import Block, parse_valid
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.reports.doctor import pools
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import error, named, warning

# calico-kube-controllers releases a leaked address after this long.
_LEAK_GRACE = timedelta(minutes=15)
_RELEASE = (
    "check that calico-kube-controllers runs. To release by hand: `calicoctl datastore migrate"
    " lock`, which keeps new pods from starting, `calicoctl ipam check -o report.json`, `calicoctl"
    " ipam release --from-report report.json`, and `calicoctl datastore migrate unlock`"
)
_RAISE_LIMIT = (
    "raise maxBlocksPerHost, which needs strictAffinity, or use a pool with larger blocks"
)


def _is_in_use(ctx: CheckContext) -> bool:
    return ctx.ipam.name == "calico"


def _blocks(ctx: CheckContext) -> dict[str, tuple[Block, str]]:
    """Return each block with its node, by the IPAMBlock's name."""
    items = ctx.snapshot[kinds.group_in_use(ctx.snapshot).blocks]
    live = (each for each in items if not each.spec.deleted)
    return {x.name: (block, x.spec.node) for x in live for block in parse_valid([x.spec.cidr])}


@check("Calico's pools", ALL_NODES)
def ip_pools(ctx: CheckContext) -> Results:
    if not _is_in_use(ctx):
        return
    items = [each for each in kinds.pools_of(ctx.snapshot) if not each.terminating]
    cidrs = [(cidr, x) for x in items for cidr in parse_valid([x.spec.cidr])]
    fix = "disable one of them, restart its pods, and delete it"
    yield from pools.overlapping_pools(((cidr, named("IPPool", x)) for cidr, x in cidrs), fix)
    # A disabled pool is also the usual way to exempt a network from NAT.
    for_pods = ((c, x) for c, x in cidrs if x.spec.allows("Workload") and not x.spec.disabled)
    reserved = kinds.reserved_in(ctx.snapshot)
    open_cidrs = ((cidr, named("IPPool", item)) for cidr, item in for_pods)
    yield from pools.other_networks(ctx, open_cidrs, reserved)


@check("Calico's blocks", ALL_NODES, *reading.DOCTOR_QUERIES)
def blocks(ctx: CheckContext) -> Results:
    if not _is_in_use(ctx):
        return
    query = kinds.group_in_use(ctx.snapshot).affinities
    confirmed = (each.spec for each in ctx.snapshot[query] if each.is_confirmed)
    held = {(block, x.node) for x in confirmed for block in parse_valid([x.cidr]) if x.node}
    held = {pair for pair in held if pair[1] != kinds.LOAD_BALANCER}
    held.update(pair for pair in _blocks(ctx).values() if pair[1])
    fix = "delete the BlockAffinity whose node is not the one in the IPAMBlock's spec.affinity"
    yield from pools.held_twice(held, fix)
    for node, message in pools.of_missing_nodes(ctx, held):
        yield warning("block-of-missing-node", f"Node/{node}", message, _RELEASE)
    if ctx.ipam.pools and (why := ctx.snapshot.why_unknown(query)):
        yield f"cannot check for Calico blocks that are held twice: {why}"


@check("for addresses of pods that are gone", ALL_PODS)
def leaked_addresses(ctx: CheckContext) -> Results:
    if not (_is_in_use(ctx) and ctx.ipam.pools):
        return
    query = kinds.group_in_use(ctx.snapshot).owners
    if why := ctx.snapshot.why_unknown(query) or ctx.snapshot.why_unknown(ALL_PODS):
        yield f"cannot check for addresses of pods that are gone: {why}"
        return
    cidrs, pods = _blocks(ctx), {pod.key: pod.spec.node_name for pod in ctx.snapshot[ALL_PODS]}
    for item in (each for each in ctx.snapshot[query] if each.name in cidrs):
        leaked = [
            f"{cidrs[item.name][0].address(offset)} of {owner.namespace}/{owner.pod}"
            for offset, owner in item.owners[: cidrs[item.name][0].size]
            if _is_gone(owner, pods) and _is_old(ctx, owner)
        ]
        if leaked:
            message = f"it holds addresses of pods that do not exist: {wording.listed(leaked, 3)}"
            yield warning("address-of-missing-pod", named("IPAMBlock", item), message, _RELEASE)


def _is_gone(owner: kinds.Owner, nodes_of_pods: dict[str, str]) -> bool:
    """A pod of the same name on another node, as a StatefulSet makes, is another pod."""
    if owner.vm or not (owner.namespace and owner.pod):
        return False
    node = nodes_of_pods.get(f"{owner.namespace}/{owner.pod}")
    return node is None or bool(node and owner.node and node != owner.node)


def _is_old(ctx: CheckContext, owner: kinds.Owner) -> bool:
    """A new pod may have been missed, as the pods and the blocks are not listed at one moment."""
    with contextlib.suppress(ValueError):
        since = datetime.fromisoformat(owner.timestamp[:19]).replace(tzinfo=UTC)
        return ctx.snapshot.time - since > _LEAK_GRACE
    return True


@check("Calico's limit on blocks for a node", ALL_NODES)
def block_limit(ctx: CheckContext) -> Results:
    if isinstance(found := ctx.ipam.pools, CalicoPools):
        for request in found.requests_of(None):
            small: dict[str, list[tuple[int, str]]] = {}
            for name, node in ctx.nodes.items():
                usable = request.on(node)
                if found.ledger.shortage(name, usable) is Shortage.BLOCK_LIMIT:
                    message = (
                        f"it holds the {found.ledger.max_blocks} blocks that a node may have, and"
                        " they are full, so its next pod gets no address"
                    )
                    yield error("node-at-block-limit", f"Node/{name}", message, _RAISE_LIMIT)
                largest = max(usable, key=lambda pool: pool.block_addresses, default=None)
                most = (found.ledger.max_blocks or 0) * largest.block_addresses if largest else 0
                if largest and most < (node.pod_capacity or 0):
                    small.setdefault(largest.name, []).append((most, name))
            yield from _too_small(small)


def _too_small(by_pool: dict[str, list[tuple[int, str]]]) -> Results:
    for pool, nodes in by_pool.items():
        message = (
            f"the blocks that a node may hold have {nodes[0][0]:,} addresses, fewer than the"
            f" maxPods of {wording.listed([name for _, name in nodes], 3)}"
        )
        yield warning("block-too-small", f"IPPool/{pool}", message, _RAISE_LIMIT)
