"""What the plan of an outage notes, assumes, and cannot know."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from elbowroom.autoscaling.model.relocation import Relocation
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import taints
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.node import ALL_NODES, ZONE_LABEL
from elbowroom.kube.objects.pod import ALL_PODS, DEFAULT_SCHEDULER
from elbowroom.reports.plan.outages.results import OutageCase
from elbowroom.scheduling import placement, pod_topology
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.pods import leaves_on_drain
from elbowroom.scheduling.scheduler import Scheduler
from elbowroom.storage.model.volume_binding import claims_of

ORDER = "the order in which pods return: the largest are placed first"
OUT_OF_SERVICE = (
    "the wait of the delayed pods: it ends when you delete the lost Node, or taint it"
    " node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
)
AFFINITY = "pod affinity during the drain: all old pods are assumed to go before any returns"
BARE = "the pods with no controller: someone must create them again, so --lose strands them"


def why_unknown(result: Relocation, snapshot: Snapshot) -> str | None:
    """Say what could not be read that may strand a pod."""
    outage = result.outage
    if outage.drained and (why := snapshot.unknown.get(BUDGETS)):
        return why
    for pending in result.moved:
        # With no class, it is the claim or its PV that is missing. The volume may be local.
        for each in (x for x in claims_of(pending) if x.assumption and not x.storage_class):
            return each.assumption
    if not (why := snapshot.why_unknown(ALL_PODS)):
        return None
    nodes = {*outage.lost, *outage.drained, *(each.name for each in result.moved.values())}
    found = (snapshot.why_unknown_on(ALL_PODS, name) for name in sorted(nodes))
    return why if result.sure else next(filter(None, found), None)


def not_modelled(result: Relocation, case: OutageCase, snapshot: Snapshot) -> Iterator[str]:
    """Yield each assumption that could change the answer, once."""
    if result.order_matters:
        yield ORDER
    if case.delayed:
        yield OUT_OF_SERVICE
    if any(not each.controller for each in (*(x.pod for x in result.moved), *result.sure)):
        yield BARE
    if drained := {node for _, node in result.origins.values()} & set(result.outage.drained):
        nodes = (each for each in snapshot[ALL_NODES] if each.name in drained)
        if dead := [each.name for each in nodes if not each.ready]:
            yield f"the drain does not end on a node that is not ready: {wording.listed(dead, 5)}"
    if (
        result.outage.drained
        and BUDGETS not in snapshot.unknown
        and not snapshot.is_complete(BUDGETS)
    ):
        yield "PodDisruptionBudgets: the file has none"
    if result.outage.drained and any(pod_topology.affinity_terms(x.pod) for x in result.moved):
        yield AFFINITY
    claims = (claim for pending in result.moved for claim in claims_of(pending))
    yield from {f"{x.assumption}: it is assumed to fit": None for x in claims if x.assumption}
    specs = [pod.spec for pod, _ in result.origins.values()]
    for name in sorted({each.scheduler_name for each in specs} - {DEFAULT_SCHEDULER}):
        yield f"the rules of scheduler {name}: the default scheduler's are assumed"
    if any(each.resource_claims for each in specs):
        yield "resourceClaims: the devices are assumed to be free on the other nodes"


def already_down(scheduler: Scheduler, gone: Collection[str]) -> Iterator[str]:
    """Name the other nodes that have failed, and whose pods will need room too."""
    names = [
        name
        for name, node_info in scheduler.node_infos.items()
        if name not in gone
        and (ready := find_condition(node_info.node.status.conditions, "Ready"))
        and ready.status != "True"
        and any(leaves_on_drain(x.pod) and not x.pod.terminating for x in node_info.pods)
    ]
    if names:
        yield f"the pods on nodes that are not ready: add --lose for {wording.listed(names, 5)}"


def notes(result: Relocation, snapshot: Snapshot, scheduler: Scheduler) -> Iterator[str]:
    drained, origins = set(result.outage.drained), result.origins.values()
    evicted = [pod for pod, node in origins if node in drained]
    placed = (*result.moved, *result.unplaced)
    if bare := sorted(each.pod.key for each in placed if not each.pod.controller):
        yield f"No controller would recreate these pods: {wording.listed(bare, 5)}."
    if scratch := sorted(pod.key for pod in evicted if pod.spec.uses_empty_dir):
        yield (
            "kubectl drain needs --delete-emptydir-data, and these pods lose their emptyDir:"
            f" {wording.listed(scratch, 5)}."
        )
    nodes = [scheduler.node_infos[name] for name in result.outage.drained]
    staying = [x.pod for each in nodes for x in each.pods if not leaves_on_drain(x.pod)]
    daemons = sum(bool(x.controller and x.controller.kind == "DaemonSet") for x in staying)
    if daemons:
        pods = wording.counted(daemons, "DaemonSet pod")
        yield f"kubectl drain needs --ignore-daemonsets, and leaves {pods} running."
    if static := len(staying) - daemons:
        yield f"A drain leaves {wording.counted(static, 'static pod')} running."
    tolerant = (x for x in evicted if taints.tolerates_all([placement.CORDON], x.spec.tolerations))
    if returning := sorted(pod.key for pod in tolerant if pod.controller):
        yield f"These pods tolerate the cordon, and may return: {wording.listed(returning, 5)}."
    spreads = (x for each in result.unplaced for x in pod_topology.spread_constraints(each.pod))
    if any(each.node_taints_policy != "Honor" for each in spreads):
        yield (
            "A lost or cordoned node still counts in a topology spread, until the Node is deleted."
            " With nodeTaintsPolicy: Honor it does not."
        )
    if result.outage.lost and (why := snapshot.unknown.get(BUDGETS)):
        yield f"Cannot tell which PodDisruptionBudgets would be broken: {why}."


def growth(
    unplaced: Sequence[PendingPod],
    samples: Collection[PendingPod],
    simulator: ScaleUpSimulator,
) -> Iterator[str]:
    """Say which NodeGroups could add a node for pods like the samples."""
    nodes = simulator.scheduler.node_infos.values()
    zones = Counter(each.node.metadata.labels.get(ZONE_LABEL) for each in nodes)
    lost_zones = Counter(each.node.metadata.labels.get(ZONE_LABEL) for each in nodes if each.lost)
    down = {zone for zone, count in lost_zones.items() if zone and 1 < count == zones[zone]}
    kinds = {each.equivalence_key: each for each in samples}
    for name, group in simulator.limits.groups.items():
        zone = simulator.limits.templates[name].node.metadata.labels.get(ZONE_LABEL)
        if not group.spec.scaling or group.terminating or simulator.group_blocker(group):
            continue
        served = {
            key for key, pending in kinds.items() if not simulator.pod_blocker(group, pending)
        }
        if count := sum(each.equivalence_key in served for each in unplaced):
            unless = f", unless all of zone {zone} is down" if zone in down else ""
            yield (
                f"NodeGroup {name} could add nodes for {count:,} of the stranded pods{unless}."
                " They would wait for those nodes, which this plan does not count."
            )
