"""Checks a release against the ResourceQuotas that limit the number of objects of a kind."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from elbowroom.cluster.components import dig
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import Json
from elbowroom.kube.objects import templates
from elbowroom.kube.objects.workloads import ALL_AUTOSCALERS
from elbowroom.kube.resource import Query
from elbowroom.reports.plan import caveats, plan_report
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.scheduling import quota
from elbowroom.scheduling.refusal import amounts

_LISTED: tuple[Query[Any], ...] = (
    *(templates.ALL_DAEMON_SETS, templates.ALL_DEPLOYMENTS, templates.ALL_STATEFUL_SETS),
    *(templates.ALL_LIMIT_RANGES, templates.ALL_RESOURCE_QUOTAS, ALL_AUTOSCALERS),
)
_COUNTED_ELSEWHERE = (("", "Pod"), ("", "PersistentVolumeClaim"))
_ALSO_WITHOUT_PREFIX = (
    "configmaps",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
)
# What the controller of a kind creates for each new revision or run.
_MAKES = {
    ("apps", "Deployment"): "count/replicasets.apps",
    ("batch", "CronJob"): "count/jobs.batch",
}


def plan(
    before: Snapshot, applied: Snapshot, manifests: Sequence[Manifest], namespace: str
) -> Iterator[PlanReport]:
    """Yield a plan for each quota that the objects exceed, or would if they are all new."""
    quotas = [each for each in applied[templates.ALL_RESOURCE_QUOTAS] if not each.scopes]
    limited = {each.metadata.namespace for each in quotas}
    stored = {(x.resource.group, x.resource.kind): x for x in _LISTED if before.is_complete(x)}
    keys = {kind: {each.key for each in before[query]} for kind, query in stored.items()}
    # By namespace: what the objects count for that are known to be new, and that may be.
    new, maybe = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
    for each in manifests:
        where, kind = each.namespace or namespace, (each.group, each.kind)
        if where not in limited or kind in _COUNTED_ELSEWHERE:
            continue
        is_new = kind in keys and f"{where}/{each.name}" not in keys[kind]
        if is_new or kind not in keys:
            (new if is_new else maybe)[where].update(_usage(each))
        if kind in _MAKES:
            (new if is_new else maybe)[where][_MAKES[kind]] += 1
    for limits in quotas:
        where = limits.metadata.namespace
        listed = Counter[str]()
        for query in stored.values():
            names = _names(query.resource.group, query.resource.plural)
            count = sum(x.metadata.namespace == where for x in before[query])
            listed.update(dict.fromkeys(names, count))
        if report := _plan_quota(
            limits, dict(listed) | amounts(limits.status.used), new[where], maybe[where]
        ):
            yield plan_report.about(report, "ResourceQuota", where, limits.name)


def _plan_quota(
    limits: templates.ResourceQuota, used: dict[str, int], new: Counter[str], maybe: Counter[str]
) -> PlanReport | None:
    doubt, exceeded = None, {}
    for name, hard in amounts(limits.spec.hard).items():
        # The objects that may exist already cannot be more than those that are counted.
        least = new[name] + max(used.get(name, 0), maybe[name])
        most = new[name] + used.get(name, 0) + maybe[name]
        if least > hard and least > used.get(name, 0):
            exceeded[name] = hard, least, most
        elif most > hard and maybe[name]:
            doubt = f"{name} is at {used[name]:,} of {hard:,}, and {maybe[name]:,} more may be new"
    what = f"the objects of the release in ResourceQuota {limits.key}"
    for name, (hard, least, _) in exceeded.items():
        reason = (
            f"ResourceQuota {limits.key} limits {name} to {hard:,}, and there would be {least:,}"
        )
        report = PlanReport(summary="", fits=False, wanted=least, count=hard)
        refusal = quota.raising(reason, [(limits, {x: y[2] for x, y in exceeded.items()})])
        caveats.refuse(report, "The release has too many objects", refusal)
        return report
    return caveats.cannot_tell(what, 0, doubt) if doubt else None


def _names(group: str, plural: str) -> list[str]:
    bare = [plural] if not group and plural in _ALSO_WITHOUT_PREFIX else []
    return [f"count/{plural}.{group}".rstrip("."), *bare]


def _usage(manifest: Manifest) -> dict[str, int]:
    usage = dict.fromkeys(_names(manifest.group, _plural(manifest.kind.lower())), 1)
    if "services" in usage:
        spec = manifest.decode(Json).get("spec")
        kind, ports = dig(spec, "type"), dig(spec, "ports")
        ports = ports if isinstance(ports, list) else []
        if kind == "LoadBalancer" and dig(spec, "allocateLoadBalancerNodePorts") is False:
            ports = [each for each in ports if dig(each, "nodePort")]
        usage["services.loadbalancers"] = int(kind == "LoadBalancer")
        usage["services.nodeports"] = len(ports) if kind in ("LoadBalancer", "NodePort") else 0
    return usage


def _plural(name: str) -> str:
    if name.endswith("y") and not name.endswith(("ay", "ey")):
        return f"{name[:-1]}ies"
    return name if name == "endpoints" else f"{name}es" if name.endswith("s") else f"{name}s"
