"""Plans how many replicas fit, on the existing nodes and on those that autoscaling would add."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import explanation, scale_up
from elbowroom.cluster import wording
from elbowroom.cluster.walls import FailureRank
from elbowroom.reports.plan import assumptions, caveats, remedies, replica_counts
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from elbowroom.reports.plan.replicas import Replicas
from elbowroom.reports.plan.simulation import Simulation
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import PodInfo
from elbowroom.scheduling.refusal import Refusal


def plan(
    simulation: Simulation, replicas: Replicas, kept: dict[str, str], *, alone: bool
) -> PlanReport:
    """Place the replicas that are not `kept`. `alone` is for the only workload of a release."""
    simulator, scheduler = simulation.simulator, simulation.scheduler
    added, preempted, shares = simulator.added.copy(), scheduler.preempted, Counter(kept.values())
    queue, refusal = _ReplicaQueue(simulation, replicas, kept), None
    report = PlanReport(summary="", fits=True, wanted=replicas.wanted, count=0)
    found = assumptions.about_scheduling(queue.next, simulation) if replicas.wanted else ()
    report.not_modelled = [*replicas.not_modelled, *dict.fromkeys(found)]
    while queue.left and not (refusal := simulation.refusal(replicas, queue.next, queue.left)):
        if not (node_info := simulator.place(queue.next, queue.following())):
            break
        simulation.quotas.add(simulation.charges(queue.next))
        shares[node_info.name] += 1
        queue.advance()
    simulation.count(replicas, shares.elements())
    report.count, report.fits = shares.total(), not queue.left
    report.notes = [*replicas.notes, *_notes(simulation, replicas, shares, len(kept))]
    purpose = "" if alone else f" for {replicas}"
    for group, nodes in (simulator.added - added).items():
        more = wording.counted(nodes, "node")
        report.notes.append(f"NodeGroup {group} would add {more}{purpose}.")
    if preempted := scheduler.preempted - preempted:
        victims = wording.counted(preempted, "placeholder")
        report.notes.append(f"{victims} would be preempted{purpose}.")
    if (queue.left or (alone and replicas.wanted)) and not refusal:
        _explain_nodes(report, simulation, replicas, queue.next)
    report.summary = f"{caveats.fitting(replicas.wanted, describe(replicas))}."
    if refusal:
        refuse(report, replicas, refusal)
    elif queue.left:
        cause = explanation.explain(simulator, queue.next)
        refuse(report, replicas, Refusal(cause.wall, cause.reason, ""))
        if caveats.would_evict([queue.next], scheduler):
            report.not_modelled.append(caveats.EVICTING)
        remedy = remedies.remedy(simulation.snapshot, simulator, queue.rest(), queue.left, cause)
        caveats.add_remedy(report, remedy)
    return report


def refuse(report: PlanReport, replicas: Replicas, refusal: Refusal) -> None:
    shortfall = caveats.shortfall(report.count or 0, report.wanted, describe(replicas))
    caveats.refuse(report, shortfall, refusal)


def describe(replicas: Replicas) -> str:
    if replicas.kind == "Pod" and replicas.wanted == 1:
        return str(replicas)
    noun = {"Headroom": "placeholder", "DaemonSet": "pod"}.get(replicas.kind, "replica")
    return f"{wording.counted(replicas.wanted, noun)} of {replicas}"


def surge_blocker(simulation: Simulation, replicas: Replicas) -> Refusal | None:
    """Return why a rollout could not start a new pod beside the old ones, which must still run."""
    running, simulator = simulation.running(replicas), simulation.simulator
    surge = replica_counts.surge(replicas.rollout, replicas.wanted - replicas.surge)
    images = [each.image for each in replicas.pod.spec.containers]
    unchanged = (
        simulation.is_like_template(replicas, *each)
        and images == [x.image for x in each[0].pod.spec.containers]
        for each in running
    )
    if not surge.pods or replicas.refusal or all(unchanged):
        return None
    pending = simulation.replica(replicas, 0)
    if refusal := simulation.refusal(replicas, pending, 1):
        return refusal
    with simulation.scheduler.trial():
        if simulation.scheduler.schedule(pending):
            return None
    for group in (each for each in simulation.snapshot[ALL_NODE_GROUPS] if each.spec.scaling):
        if not (simulator.group_blocker(group) or simulator.pod_blocker(group, pending)):
            return None
    cause = explanation.explain(simulator, pending)
    fix = f"Make room for one more pod, or set maxSurge of {replicas} to 0 and maxUnavailable to 1."
    return Refusal(cause.wall, cause.reason, fix)


def add_surge_blocker(report: PlanReport, replicas: Replicas, blocker: Refusal) -> None:
    """Count a rollout without room as a no if its surge is planned, and else as an assumption."""
    why = f"no new pod can start while the old ones run: {blocker.reason}"
    if not replicas.surge:
        stalls = not replica_counts.surge(replicas.rollout, replicas.wanted).unavailable
        effect = "would stall" if stalls else "must stop old pods first"
        report.not_modelled.insert(0, f"the rolling update, which {effect}, since {why}")
    elif report.fits:
        report.count = replicas.wanted - replicas.surge
        refuse(report, replicas, blocker._replace(reason=why))


def _explain_nodes(
    report: PlanReport, simulation: Simulation, replicas: Replicas, pending: PendingPod
) -> None:
    small_blocks = []
    for name, node_info in simulation.scheduler.node_infos.items():
        if failure := simulation.scheduler.filter(pending, node_info):
            report.nodes.append(NodePlacement(name, 0, failure.wall, failure.reason))
            if failure.wall == "addresses" and failure.rank is FailureRank.BARRED:
                small_blocks.append(name)
    if small_blocks:
        report.notes.append(
            f"The scheduler does not count addresses: for {replicas}, it may put more pods on"
            f" {wording.listed(small_blocks, 5)} than can start there."
        )


class _ReplicaQueue:
    """The replicas that need a node. They are built lazily, since there may be millions."""

    def __init__(self, simulation: Simulation, replicas: Replicas, kept: dict[str, str]) -> None:
        self.left = replicas.wanted - len(kept)
        self._simulation, self._replicas, self._kept = simulation, replicas, kept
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
                    pending = self._simulation.replica(replicas, index)
                yield index, pending
            index += 1


def _notes(
    simulation: Simulation, replicas: Replicas, shares: Counter[str], kept: int
) -> Iterator[str]:
    if kept:
        yield f"{replicas} has {wording.counted(kept, 'replica')} running already."
    nodes = simulation.scheduler.node_infos
    if later := sum(count for name, count in shares.items() if nodes[name].added_by):
        yield f"{replicas} would have {wording.counted(later, 'replica')} on new nodes."
    requests = PodInfo.of(replicas.pod).requests
    if not requests.keys() & {"cpu", "memory"}:
        yield f"{replicas} requests no CPU and no memory, so neither limits the count."
    elif (memory := requests.get("memory", 0)) in range(1, 2**20):
        yield f"{replicas} requests {wording.counted(memory, 'byte')} of memory: is Mi meant?"
