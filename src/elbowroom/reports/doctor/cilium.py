"""Checks of Cilium's pools, and of the blocks in its CiliumNodes."""

import contextlib
from collections.abc import Iterator

from elbowroom.cluster import wording
from elbowroom.ipam.model.cilium import kinds
from elbowroom.ipam.model.cilium.config import blocks_of, configured_cidrs
from elbowroom.ipam.model.cilium.pools import CiliumPools
from elbowroom.ipam.model.pod_ipam.pool import UnknownPools
from elbowroom.kube.cidr import Block
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.reports.doctor import pools
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import named, warning


@check("Cilium's pools and blocks", ALL_NODES)
def pools_and_blocks(ctx: CheckContext) -> Results:
    if ctx.ipam.name != "cilium":
        return
    cidrs = list(configured_cidrs(ctx.snapshot))
    fix = "remove the CIDR that no node uses: cilium-operator refuses CIDRs that overlap"
    yield from pools.overlapping_pools(cidrs, fix)
    yield from pools.other_networks(ctx, cidrs)
    held = list(_held(ctx))
    fix = "drain the node, run `kubectl delete ciliumnode {node}`, and restart its Cilium agent"
    yield from pools.held_twice(held, fix)
    for node, message in pools.of_missing_nodes(ctx, held):
        fix = f"check that cilium-operator runs, or run `kubectl delete ciliumnode {node}`"
        yield warning("block-of-missing-node", f"CiliumNode/{node}", message, fix)


def _held(ctx: CheckContext) -> Iterator[tuple[Block, str]]:
    multi_pool = any(x.data.get("ipam") == kinds.MULTI_POOL for x in ctx.snapshot[kinds.CONFIG])
    for item in ctx.snapshot[kinds.NODES]:
        # The check of the CNI reports a block that cannot be read.
        with contextlib.suppress(UnknownPools):
            yield from ((block, item.name) for _, block in blocks_of(item, multi_pool=multi_pool))


@check("the size of Cilium's blocks", ALL_NODES)
def block_size(ctx: CheckContext) -> Results:
    found = ctx.ipam.pools
    if not isinstance(found, CiliumPools) or found.is_multi_pool:
        return
    for pool in found.pools:
        most = max(0, pool.block_addresses - found.own_addresses)
        if names := [x for x, node in ctx.nodes.items() if (node.pod_capacity or 0) > most]:
            message = (
                f"a node's /{pool.mask} has addresses for {wording.counted(most, 'pod')}, fewer"
                f" than the maxPods of {wording.listed(names, 3)}"
            )
            fix = f"lower the kubelets' maxPods to {most:,}: the mask size cannot be changed"
            yield warning("block-too-small", named("ConfigMap", found.config), message, fix)
