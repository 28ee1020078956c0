"""Plans how many replicas fit, on the existing nodes and on those that autoscaling would add."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import explanation, scale_up
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import FailureRank
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.reports.plan import caveats, remedies
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from elbowroom.reports.plan.replicas import REVISION_LABELS, Replicas
from elbowroom.scheduling import placement
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import PodInfo
from elbowroom.scheduling.pods import is_placeholder

_SURGE = "the rolling update, which needs capacity for new pods while the old ones still run"


def plan_each(snapshot: Snapshot, workloads: Sequence[Replicas]) -> list[PlanReport]:
    """Plan the workloads in order. Each gets the capacity that the earlier ones leave."""
    if why := caveats.why_unreadable(snapshot):
        return [
            caveats.cannot_tell(_describe(each), each.wanted, why, snapshot) for each in workloads
        ]
    simulator = ScaleUpSimulator(snapshot, (x for x in snapshot[ALL_NODE_GROUPS] if x.spec.scaling))
    waiting = [
        simulator.scheduler.pending_pod(pod)
        for pod in scale_up.waiting_pods(snapshot)
        if not is_placeholder(pod, snapshot.trust) and not any(each.owns(pod) for each in workloads)
    ]
    served = len(waiting) - len(simulator.place_all(scale_up.in_packing_order(waiting)))
    plans = [_plan(snapshot, simulator, each) for each in workloads]
    if served:
        plans[0].notes.append(f"Placed first: {wording.counted(served, 'pending pod')}.")
    if not snapshot.live and not snapshot[ALL_PODS]:
        plans[0].notes.append("The file has no pods, so its nodes count as empty.")
    return plans


def _plan(snapshot: Snapshot, simulator: ScaleUpSimulator, replicas: Replicas) -> PlanReport:
    scheduler = simulator.scheduler
    kept = _keep_running(scheduler, replicas)
    added, preempted, shares = simulator.added.copy(), scheduler.preempted, Counter(kept.values())
    queue = _ReplicaQueue(scheduler, replicas, kept)
    plan = PlanReport(summary="", fits=True, wanted=replicas.wanted, count=0)
    plan.unknown = caveats.unread(snapshot)
    found = caveats.not_modelled(queue.next, scheduler, snapshot)
    plan.not_modelled = [*replicas.not_modelled, *dict.fromkeys(found)]
    while queue.left and (node_info := simulator.place(queue.next, queue.following())):
        shares[node_info.name] += 1
        queue.advance()
    plan.count, plan.fits = shares.total(), not queue.left
    small_blocks = []
    for name, node_info in scheduler.node_infos.items():
        share = NodePlacement(name, shares[name], added_by=node_info.added_by)
        if failure := scheduler.filter(queue.next, node_info):
            share.wall, share.reason = failure.wall, failure.reason
            if failure.wall == "addresses" and failure.rank is FailureRank.BARRED:
                small_blocks.append(name)
        plan.nodes.append(share)
    added, preempted = simulator.added - added, scheduler.preempted - preempted
    plan.notes = list(_notes(plan, replicas, len(kept), added))
    if preempted:
        plan.notes.append(f"{wording.counted(preempted, 'placeholder')} would be preempted.")
    if small_blocks:
        plan.notes.append(
            "The scheduler does not count addresses: it may put more pods on"
            f" {wording.listed(small_blocks, 5)} than can start there."
        )
    if not queue.next.pod_info.requests.keys() & {"cpu", "memory"}:
        plan.notes.append("The pod requests no CPU and no memory, so neither limits the count.")
    plan.summary = f"{_describe(replicas)} {'fits' if replicas.wanted == 1 else 'fit'}."
    if queue.left:
        why = explanation.explain(simulator, queue.next)
        plan.wall, plan.reason = why.wall, why.reason
        shortfall = caveats.shortfall(plan.count, replicas.wanted, _describe(replicas))
        plan.summary = wording.sentence(f"{shortfall}: {why.reason}")
        if caveats.would_evict([queue.next], scheduler):
            plan.not_modelled.append(caveats.EVICTING)
        remedy = remedies.remedy(snapshot, simulator, queue.rest(), queue.left, why)
        plan.fix, plan.steps = remedy.fix, remedy.steps
    return plan


class _ReplicaQueue:
    """The replicas that need a node. They are built lazily, since there may be millions."""

    def __init__(
        self, scheduler: ClusterScheduler, replicas: Replicas, kept: dict[str, str]
    ) -> None:
        self.left = replicas.wanted - len(kept)
        self._scheduler, self._replicas, self._kept = scheduler, replicas, kept
        self._pending_pods = self._from(0)
        self._index, self.next = next(self._pending_pods)

    def advance(self) -> None:
        self.left -= 1
        self._index, self.next = next(self._pending_pods)

    def following(self) -> Iterator[PendingPod]:
        pending_pods = islice(self._from(self._index + 1), min(self.left, scale_up.LOOKAHEAD) - 1)
        return (pending for _, pending in pending_pods)

    def rest(self) -> Iterator[PendingPod]:
        return (pending for _, pending in islice(self._from(self._index), self.left))

    def _from(self, index: int) -> Iterator[tuple[int, PendingPod]]:
        replicas, pending = self._replicas, None
        while True:
            if replicas.pod_name(index) not in self._kept:
                if pending is None or replicas.ephemeral or replicas.persistent:
                    pod, claims = replicas.replica(index, self._scheduler.volumes.claims)
                    pending = self._scheduler.pending_pod(pod, claims)
                yield index, pending
            index += 1


def _keep_running(scheduler: ClusterScheduler, replicas: Replicas) -> dict[str, str]:
    """Return the node of each running replica that stays. Remove those that would be replaced."""
    terms, kept = _scheduling_fields(PodInfo.of(replicas.pod)), dict[str, str]()
    nodes = scheduler.node_infos.values()
    own = [(x, node_info) for node_info in nodes for x in node_info.pods if replicas.owns(x.pod)]
    names = None
    if replicas.kind == "StatefulSet":
        last = max((x.pod.name.rpartition("-")[2] for x, _ in own), key=_ordinal, default="0")
        names = set(map(replicas.pod_name, range(min(replicas.wanted, _ordinal(last) + 1))))
    for pod_info, node_info in own:
        pod = pod_info.pod
        stays = len(kept) < replicas.wanted and (names is None or pod.name in names)
        unchanged = stays and _scheduling_fields(pod_info) == terms
        if unchanged and placement.selects(replicas.pod.spec, node_info.node):
            kept[pod.name] = node_info.name
            revision = REVISION_LABELS.get(replicas.kind, "")
            if revision in pod.metadata.labels:
                replicas.pod.metadata.labels[revision] = pod.metadata.labels[revision]
        else:
            scheduler.remove_pod(pod_info, node_info)
            if stays and replicas.kind == "Deployment" and _SURGE not in replicas.not_modelled:
                replicas.not_modelled.append(_SURGE)
    return kept


def _scheduling_fields(pod_info: PodInfo) -> object:
    spec = pod_info.pod.spec
    return pod_info.requests, pod_info.ports, spec.affinity, spec.topology_spread_constraints


def _ordinal(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 7 else 0


def _describe(replicas: Replicas) -> str:
    if replicas.kind == "Pod" and replicas.wanted == 1:
        return str(replicas)
    noun = "placeholder" if replicas.kind == "Headroom" else "replica"
    return f"{wording.counted(replicas.wanted, noun)} of {replicas}"


def _notes(plan: PlanReport, replicas: Replicas, kept: int, added: Counter[str]) -> Iterator[str]:
    if kept:
        yield f"{replicas} has {wording.counted(kept, 'replica')} running already."
    if later := sum(each.count for each in plan.nodes if each.added_by):
        yield f"{replicas} would have {wording.counted(later, 'replica')} on new nodes."
    for group, nodes in added.items():
        yield f"NodeGroup {group} would add {wording.counted(nodes, 'node')}."
