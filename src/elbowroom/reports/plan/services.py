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
    specs = [(x.name, y) for x in new if (y := sources.decode(x, ALL_SERVICES).spec).needs_ip]
    found, wanted = services.report(snapshot), len(specs)
    what = wording.counted(wanted, "new ClusterIP Service")
    needs = Counter(name for _, spec in specs for name in _families(spec, found.families))
    short = [each for each in found.families if needs[each.family] > each.free]
    refused = list(_refusals(snapshot, specs, found.families))
    why = found.reason or (snapshot.why_unknown(ALL_SERVICES) if short or refused else None)
    if why and wanted:
        report = caveats.cannot_tell(what, wanted, why)
    elif refused:
        report = _not_fitting(what, wanted, len(refused), refused[0])
        report.fix = "Change the Service's clusterIP, ipFamilies or ipFamilyPolicy."
    elif short:
        missing = max(needs[each.family] - each.free for each in short)
        free = wording.counted(short[0].free, f"free {short[0].family} ClusterIP")
        report = _not_fitting(what, wanted, missing, f"the Service ranges have {free}")
        caveats.add_remedy(report, remedy(snapshot, short, missing))
    else:
        summary = f"{caveats.fitting(wanted, what)}."
        report = PlanReport(summary=summary, fits=True, wanted=wanted, count=wanted)
    if always or report.fits is False:
        yield plan_report.about(
            report, "Service", "", wording.listed([x.name for x in manifests], 2)
        )


def _not_fitting(what: str, wanted: int, missing: int, reason: str) -> PlanReport:
    summary = f"{caveats.shortfall(wanted - missing, wanted, what)}: {reason}."
    report = PlanReport(summary=summary, fits=False, wanted=wanted, count=wanted - missing)
    report.wall, report.reason = "services", reason
    return report


def _refusals(
    snapshot: Snapshot, specs: Sequence[tuple[str, ServiceSpec]], known: Sequence[FamilyUsage]
) -> Iterator[str]:
    """Say why the API server refuses each Service that it does, however much is free."""
    taken, families = services.addresses_in_use(snapshot), {each.family for each in known}
    ranges = parse_valid(cidr for each in known for cidr in each.cidrs)
    for name, spec in specs:
        both = ("IPv4", "IPv6") if spec.ip_family_policy == "RequireDualStack" else ()
        if lacking := sorted({*both, *spec.ip_families} - families):
            yield f"Service {name} needs {lacking[0]}, and no Service range has that family"
        elif outside := [x for x in spec.ips if not any(each.contains(x) for each in ranges)]:
            yield f"the clusterIP {outside[0].address()} of Service {name} is in no Service range"
        elif used := [each for each in spec.ips if each in taken]:
            yield f"the clusterIP {used[0].address()} of Service {name} is in use"
        else:
            taken.update(spec.ips)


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
