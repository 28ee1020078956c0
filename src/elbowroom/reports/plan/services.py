"""Checks that a release's new Services get ClusterIPs, and proposes a ServiceCIDR if not."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import services
from elbowroom.ipam.model.address_capacity import capacity_of
from elbowroom.ipam.model.cluster_network import ALL_SERVICE_CIDRS
from elbowroom.ipam.model.free_cidrs import free_service_cidr
from elbowroom.ipam.model.services import ALL_SERVICES, FamilyUsage, ServiceSpec
from elbowroom.kube import yamltext
from elbowroom.kube.cidr import parse_valid
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.objects.cluster import SERVICE_CIDRS
from elbowroom.reports import sources
from elbowroom.reports.doctor.network import OUTSIDE_THE_CLUSTER
from elbowroom.reports.plan import caveats, plan_report
from elbowroom.reports.plan.new_range import Remedy
from elbowroom.reports.plan.plan_report import PlanReport


def plan(
    before: Snapshot,
    applied: Snapshot,
    objects: Sequence[Manifest],
    namespace: str,
    *,
    always: bool,
) -> Iterator[PlanReport]:
    """Yield a plan if the Services among the objects do not fit, or `always`."""
    if not (manifests := [each for each in objects if (each.group, each.kind) == ("", "Service")]):
        return
    # The release's ServiceCIDRs count, and its Services have no address yet.
    snapshot = applied.copy()
    snapshot[ALL_SERVICES] = before[ALL_SERVICES]
    stored = {each.key for each in snapshot[ALL_SERVICES] if each.spec.ips}
    keys = (f"{each.namespace or namespace}/{each.name}" for each in manifests)
    new = [x for x, key in zip(manifests, keys, strict=True) if key not in stored]
    specs = [spec for x in new if (spec := sources.decode(x, ALL_SERVICES).spec).needs_ip]
    found, wanted = services.report(snapshot), len(specs)
    what = wording.counted(wanted, "new ClusterIP Service")
    needs = Counter(name for spec in specs for name in _families(spec, found.families))
    short = [each for each in found.families if needs[each.family] > each.free]
    why = found.reason or (snapshot.why_unknown(ALL_SERVICES) if short else None)
    if why and wanted:
        report = caveats.cannot_tell(what, wanted, why)
    elif short:
        count = wanted - max(needs[each.family] - each.free for each in short)
        free = wording.counted(short[0].free, f"free {short[0].family} ClusterIP")
        reason = f"the Service ranges have {free}"
        summary = f"{caveats.shortfall(count, wanted, what)}: {reason}."
        report = PlanReport(summary=summary, fits=False, wanted=wanted, count=count)
        report.wall, report.reason = "services", reason
        caveats.add_remedy(report, remedy(snapshot, short, wanted - count))
    else:
        summary = f"{what} {'fits' if wanted == 1 else 'fit'}."
        report = PlanReport(summary=summary, fits=True, wanted=wanted, count=wanted)
    if always or report.fits is False:
        yield plan_report.about(
            report, "Service", "", wording.listed([x.name for x in manifests], 2)
        )


def _families(spec: ServiceSpec, known: Sequence[FamilyUsage]) -> Sequence[str]:
    names = [each.family for each in known]
    if spec.ip_family_policy in ("PreferDualStack", "RequireDualStack"):
        return names
    return [ip.family for ip in spec.ips] or spec.ip_families or names[:1]


def remedy(snapshot: Snapshot, short: Sequence[FamilyUsage], missing: int) -> Remedy:
    """Return a ServiceCIDR with room for `missing` more Services of each of the families."""
    if not snapshot[ALL_SERVICE_CIDRS]:
        return Remedy(services.WITHOUT_SERVICE_CIDRS, [])
    ipam = capacity_of(snapshot)
    found = [
        free_service_cidr(snapshot, ipam, x.family, parse_valid(x.cidrs), missing) for x in short
    ]
    if None in found:
        return Remedy("No private range of that size is free: delete unused Services.", [])
    taken, cidrs = {each.name for each in snapshot[ALL_SERVICE_CIDRS]}, list(map(str, found))
    name = next(x for number in itertools.count(2) if (x := f"services-{number}") not in taken)
    manifest = SERVICE_CIDRS.type_meta | {"metadata": {"name": name}, "spec": {"cidrs": cidrs}}
    comment = f"# No known network overlaps {' or '.join(cidrs)}.\n"
    steps = [
        f"add {' and '.join(cidrs)} wherever the Service range is listed: NO_PROXY, BGP"
        f" advertisements, and {OUTSIDE_THE_CLUSTER}"
    ]
    change = Change("create", SERVICE_CIDRS.kind, name, manifest)
    return Remedy(comment + yamltext.dump_all([manifest]), steps, [change])
