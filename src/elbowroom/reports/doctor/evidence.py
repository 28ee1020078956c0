"""Reports objects that look like cluster components, but that the other checks must not trust."""

from typing import Any

from elbowroom.cluster import components, leases, wording
from elbowroom.ipam.model import cluster_network, cni
from elbowroom.kube.resource import Query
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import named

_QUERIES: tuple[Query[Any], ...] = (
    *cluster_network.LEASE_QUERIES,
    cni.CILIUM_CONFIG,
    components.COMPONENT_DEPLOYMENTS,
    components.COMPONENT_DAEMONS,
)


@check("for components outside the trusted namespaces", *_QUERIES)
def untrusted(ctx: CheckContext) -> Results:
    """List them as unknown. With a finding, any tenant could change the exit code."""
    names = sorted(named(x.resource.kind, y) for x in _QUERIES for y in ctx.snapshot.untrusted(x))
    if names:
        yield (
            f"outside the trusted namespaces, and so not counted as a cluster component:"
            f" {wording.listed(names, 5)}. If only administrators can write to such a namespace,"
            " give it to this command and to the operator with --trusted-namespace"
        )


@check("that Leases are renewed", *cluster_network.LEASE_QUERIES)
def lease_times(ctx: CheckContext) -> Results:
    for query in cluster_network.LEASE_QUERIES:
        for lease in ctx.snapshot[query]:
            if leases.is_dated_ahead(lease, ctx.snapshot.time):
                yield (
                    f"cannot tell whether {named('Lease', lease)} is being renewed: its renewTime"
                    " is in the future. Check this machine's clock and its holder's"
                )
