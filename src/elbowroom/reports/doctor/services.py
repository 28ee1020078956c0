"""Checks that Services can still get ClusterIPs."""

from elbowroom.cluster import wording
from elbowroom.ipam.model import services
from elbowroom.ipam.model.cluster_network import ALL_SERVICE_CIDRS
from elbowroom.ipam.model.free_cidrs import free_service_cidr
from elbowroom.kube.cidr import parse_valid
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import error, warning

_NEARLY_FULL = 0.9


@check("the Service range", *services.USE_QUERIES)
def service_range(ctx: CheckContext) -> Results:
    names = sorted(each.name for each in ctx.snapshot[ALL_SERVICE_CIDRS])
    report = services.report(ctx.snapshot)
    is_unread = any(query in ctx.snapshot.unknown for query in services.USE_QUERIES)
    # A plain file without Services is not meant for this check.
    if report.reason and (is_unread or ctx.snapshot[services.ALL_SERVICES]):
        yield f"cannot check the Service range: {report.reason}"
    for each in report.families:
        if each.used < _NEARLY_FULL * (each.used + each.free):
            continue
        fix = services.WITHOUT_SERVICE_CIDRS
        if names:
            cidr = free_service_cidr(
                ctx.snapshot, ctx.ipam, each.family, parse_valid(each.cidrs), 1
            )
            fix = f"create a ServiceCIDR with spec.cidrs: [{cidr}], which overlaps no known network"
            fix = fix if cidr else "delete unused Services: no private range is free"
        free = wording.counted(each.free, f"free {each.family} ClusterIP")
        message = f"the Service ranges have {free} of {each.used + each.free:,}"
        where = f"ServiceCIDR/{names[0]}" if names else "Service/default/kubernetes"
        yield (warning if each.free else error)("service-range-full", where, message, fix)
