"""What a plan could not read, and what it does not model."""

from collections.abc import Iterable, Iterator

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER
from elbowroom.kube.objects.templates import ALL_LIMIT_RANGES, ALL_RESOURCE_QUOTAS
from elbowroom.reports.plan.answer import Plan
from elbowroom.scheduling import pod_topology
from elbowroom.scheduling.pods import is_placeholder
from elbowroom.scheduling.scheduler import Ask, Floor

EVICTING = "evicting pods of lower priority that are no placeholders"


def unread(snapshot: Snapshot) -> list[str]:
    return list(dict.fromkeys(f"{query}: {why}" for query, why in snapshot.unknown.items()))


def why_no_floor(snapshot: Snapshot) -> str | None:
    return snapshot.unknown.get(ALL_NODES) or snapshot.unknown.get(ALL_PODS)


def cannot_tell(what: str, wanted: int, why: str, snapshot: Snapshot) -> Plan:
    return Plan(
        summary=f"It is unknown whether there is room for {what}.",
        fits=None,
        wanted=wanted,
        count=None,
        reason=why,
        unknown=unread(snapshot),
    )


def some_fit(count: int, what: str) -> str:
    return f"{f'Only {count:,}' if count else 'None'} of {what} {'fit' if count > 1 else 'fits'}"


def not_modelled(ask: Ask, floor: Floor, snapshot: Snapshot) -> Iterator[str]:
    pod, spec = ask.pod, ask.pod.spec
    if spec.scheduler_name != DEFAULT_SCHEDULER:
        yield f"the rules of scheduler {spec.scheduler_name}: the stock ones are assumed"
    if spec.scheduling_gates:
        yield "scheduling gates: they are taken as lifted"
    if spec.resource_claims:
        yield "resourceClaims: the devices are assumed to be free"
    for quota in snapshot[ALL_RESOURCE_QUOTAS]:
        if quota.metadata.namespace == pod.metadata.namespace:
            yield f"ResourceQuota {quota.key}"
    for bounds in snapshot[ALL_LIMIT_RANGES]:
        here = bounds.metadata.namespace == pod.metadata.namespace
        if here and any(each.min or each.max for each in bounds.spec.limits):
            yield f"the min and max of LimitRange {bounds.key}"
    if len({each.topology_key for each in pod_topology.spread_constraints(pod)}) > 1:
        yield "the order of scheduling, on which a spread over several keys can depend"
    if floor.depends_on_first_choice(ask):
        yield "the scheduler's choice for the first replica, which pod affinity makes all follow"
    for want in ask.wants:
        if want.doubt:
            yield f"{want.doubt}: it is assumed to fit"
        if (each := want.storage_class) and not each.waits_for_pod:
            yield f"StorageClass {each.name} binds at once, maybe where the pod cannot run"
        if want.storage_class and not want.need:
            yield "limits on how many volumes a node can attach"


def would_evict(asks: Iterable[Ask], floor: Floor) -> bool:
    """Whether the scheduler could make room by evicting pods that are no placeholders."""
    lowest = {}
    for berth in floor.berths.values():
        others = (each for each in berth.tenants if not is_placeholder(each.pod, berth.trust))
        if tenant := min(others, key=lambda each: each.pod.spec.priority, default=None):
            lowest[berth] = tenant
    return any(
        ask.tenant.preempts(tenant) and not berth.exclusion(ask.pod)
        for ask in {each.shape: each for each in asks}.values()
        for berth, tenant in lowest.items()
    )
