"""Checks that an operator is running for each kind of Elbowroom object in the cluster."""

from collections.abc import Iterator
from typing import Any

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.leadership import PARTS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.api.scaler import ALL_SCALERS
from elbowroom.cluster import wording
from elbowroom.ipam.model.cluster_network import OUR_LEASES
from elbowroom.kube.resource import Query
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import Finding, error, named

_PART_OF: dict[Query[Any], str] = {
    ALL_POD_RANGES: "addresses",
    ALL_DISK_POOLS: "disks",
    ALL_HEADROOMS: "headroom",
    ALL_SCALERS: "headroom",
    ALL_NODE_GROUPS: "nodes",
}


@check("that the operator runs", OUR_LEASES, *_PART_OF)
def running(ctx: CheckContext) -> Results:
    leases = sorted(ctx.snapshot[OUR_LEASES], key=lambda lease: lease.key)
    is_renewed = ctx.snapshot.is_renewed
    fresh = [x for x in leases if is_renewed(x) or not ctx.has_lasted(x.spec.renew_time)]
    if leases and not fresh and any(ctx.snapshot[query] for query in _PART_OF):
        message = "no operator has led for over two minutes, so nothing acts on Elbowroom's objects"
        fix = "start the operator, or read its log; if it runs with --no-leader-elect, delete this"
        yield error("operator-not-running", named("Lease", leases[0]), message, fix)
    else:
        parts = {x for lease in fresh for x in lease.metadata.annotations.get(PARTS, "").split(",")}
        yield from _unreconciled(ctx, parts)


def _unreconciled(ctx: CheckContext, parts: set[str]) -> Iterator[Finding]:
    for query, part in _PART_OF.items():
        names = sorted(
            named(query.resource.kind, item)
            for item in ctx.snapshot[query]
            if not item.status.conditions and ctx.has_lasted(item.metadata.creation_timestamp)
        )
        if names and part not in parts:
            message = f"no operator has acted on {wording.listed(names, 3)}"
            fix = f"run the operator with {part} among its --parts"
            yield error("operator-not-running", names[0], message, fix)
