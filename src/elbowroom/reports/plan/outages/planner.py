"""Makes the report of one outage, or of the worst of many."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from elbowroom.autoscaling.model import explanation
from elbowroom.autoscaling.model.causes.answer import Explanation
from elbowroom.autoscaling.model.relocation import Outage, Relocation, Relocator
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.reports.plan import caveats, remedies
from elbowroom.reports.plan.outages import effects, remarks, targets
from elbowroom.reports.plan.outages.results import OutageCase
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from elbowroom.scheduling.framework import PendingPod

# A full explanation costs a pass over the nodes, so only this many kinds of pod get one.
_MOST_EXPLAINED = 20
_FIXES = {
    "Volume": "Move the stranded pods' volumes first, or run replicas with volumes on other nodes."
    " `elbowroom disks drain NODE` moves Elbowroom's.",
    "NoController": "Run the bare pods under a controller, such as a Deployment or a Job.",
    "DisruptionBudget": "Let each pod have one budget that allows an eviction: run one more healthy"
    " replica, or lower what the budget needs.",
}


class OutagePlanner:
    def __init__(
        self, snapshot: Snapshot, simulator: ScaleUpSimulator, relocator: Relocator
    ) -> None:
        self._snapshot, self._simulator, self._relocator = snapshot, simulator, relocator
        self._scheduler = simulator.scheduler

    def plan(self, outage: Outage) -> PlanReport:
        """Plan the outage, and leave the scheduler as it is after it."""
        preempted = self._scheduler.preempted
        result = self._relocator.relocate(outage)
        drained = set(outage.drained)
        movable = [
            pending
            for pending in result.unplaced
            if not effects.unreachable_volume(pending, drained, self._scheduler)
        ]
        explained = self._explained(movable, outage)
        case = self._case("", result, explained)
        gained = Counter(each.name for each in result.moved.values())
        plan = PlanReport(
            summary=_summary(outage, case),
            fits=case.fits,
            wanted=case.wanted,
            count=None if case.fits is None else case.count,
            nodes=[NodePlacement(name, gained[name]) for name in sorted(gained)],
            lost_nodes=list(outage.lost),
            drained_nodes=list(outage.drained),
            stranded=case.stranded,
            delayed=case.delayed,
            budgets=case.budgets,
            not_modelled=list(remarks.not_modelled(result, case, self._snapshot))[:10],
            unknown=caveats.unread(self._snapshot),
            notes=list(remarks.notes(result, self._snapshot, self._scheduler)),
        )
        if preempted := self._scheduler.preempted - preempted:
            plan.notes.append(f"{wording.counted(preempted, 'placeholder')} would be preempted.")
        if case.fits is None:
            plan.reason = remarks.why_unknown(result, self._snapshot)
        if case.stranded:
            self._add_cause_and_fix(plan, movable, explained)
        return plan

    def plan_each(
        self, key: str, nodes_by_case: Mapping[str, Sequence[str]], gone: Collection[str]
    ) -> PlanReport:
        """Try the loss of each set of nodes. The report is the worst one's, with all the cases."""
        left = {name: [x for x in nodes if x not in gone] for name, nodes in nodes_by_case.items()}
        outages = {name: Outage(lost=nodes) for name, nodes in left.items() if nodes}
        noun = "node" if key == targets.EACH_NODE else f"value of {key}"
        if not outages:
            return PlanReport(summary=f"No {noun} is left to lose.", fits=True, wanted=0, count=0)
        cases, assumed = [], dict[str, None]()
        for result, name in zip(self._relocator.try_each(outages.values()), outages, strict=True):
            cases.append(self._case(name, result, {}))
            if len(assumed) < 10:
                assumed |= dict.fromkeys(remarks.not_modelled(result, cases[-1], self._snapshot))
        cases.sort(key=_worst_first)
        worst = cases[0]
        plan = self.plan(outages[worst.name])
        plan.cases, worst.stranded = cases, plan.stranded
        plan.not_modelled = list(dict.fromkeys((*plan.not_modelled, *assumed)))[:10]
        tried = f"{len(cases):,} tried"
        if failing := sum(each.fits is False for each in cases):
            headline = f"Losing one {noun} strands pods in {failing:,} of the {tried}."
        elif plan.fits and (why := self._snapshot.why_unknown(ALL_NODES)):
            plan.fits, plan.reason = None, why
        if not failing:
            does = "The pods survive" if plan.fits else "Cannot tell whether the pods survive"
            headline = f"{does} the loss of any one {noun} ({tried})."
        plan.summary = f"{headline} The worst is {worst.name}.\n{plan.summary}"
        if unlabelled := len(self._snapshot[ALL_NODES]) - sum(map(len, nodes_by_case.values())):
            plan.notes.append(f"Not tried: {wording.counted(unlabelled, 'node')} without {key}.")
        return plan

    def _case(
        self, name: str, result: Relocation, explained: Mapping[PendingPod, Explanation]
    ) -> OutageCase:
        known = result.stranded or not remarks.why_unknown(result, self._snapshot)
        return OutageCase(
            name,
            nodes=len(result.outage.lost),
            fits=not result.stranded if known else None,
            wanted=len(result.origins),
            count=len(result.origins) - result.stranded,
            stranded=effects.stranded(result, self._scheduler, explained),
            delayed=effects.delayed(result, self._scheduler),
            budgets=effects.budgets(result, self._relocator),
        )

    def _explained(self, pods: list[PendingPod], outage: Outage) -> dict[PendingPod, Explanation]:
        """Explain the pods by the other nodes alone, or a fix might uncordon a drained one."""
        gone = {*outage.lost, *outage.drained}
        others = [each for name, each in self._scheduler.node_infos.items() if name not in gone]
        samples: dict[bytes, PendingPod] = {}
        found: dict[PendingPod, Explanation] = {}
        for pending in pods:
            if sample := samples.get(pending.equivalence_key):
                found[pending] = explanation.with_claims_of(pending, found[sample], sample)
            elif len(samples) < _MOST_EXPLAINED:
                samples[pending.equivalence_key] = pending
                found[pending], _ = explanation.on_nodes(self._simulator, pending, others)
        return found

    def _add_cause_and_fix(
        self,
        plan: PlanReport,
        movable: list[PendingPod],
        explained: Mapping[PendingPod, Explanation],
    ) -> None:
        """Take the wall that stops the most pods, and give a fix for each kind of cause."""
        walls = Counter(each.wall for each in plan.stranded if each.wall)
        plan.wall = walls.most_common(1)[0][0] if walls else None
        first = next(each for each in plan.stranded if each.wall == plan.wall)
        verb = "cannot be evicted" if first.budget else "does not fit" if first.wall else "is lost"
        plan.reason = f"Pod {first.pod} {verb}: {first.reason}"
        causes = {each.cause for each in plan.stranded}
        fixes = [text for cause, text in _FIXES.items() if cause in causes]
        if movable:
            if caveats.would_evict(list(explained), self._scheduler):
                plan.not_modelled.append(caveats.EVICTING)
            plan.notes += remarks.growth(movable, explained, self._simulator)
            remedy = remedies.remedy(
                self._snapshot, self._simulator, iter(movable), len(movable), explained[movable[0]]
            )
            plan.steps, plan.changes = remedy.steps, list(remedy.changes)
            # The remedy may be a manifest, so the other fixes become comments.
            fixes = [remedy.fix.rstrip(), *(f"# Also: {each}" for each in fixes)]
        plan.fix = "\n".join(filter(None, fixes)) or None


def _worst_first(case: OutageCase) -> tuple[int, ...]:
    counts = len(case.stranded), case.fits is None, len(case.budgets), len(case.delayed)
    return *(-each for each in counts), -case.wanted


def _summary(outage: Outage, case: OutageCase) -> str:
    drained, lost = (wording.listed(each, 5) for each in outage)
    if not (drained or lost):
        return "No node is lost."
    nodes = wording.listed([*outage.lost, *outage.drained], 5)
    what = f"{wording.counted(case.wanted, 'pod')} from {nodes}"
    if case.fits is None:
        return f"Cannot tell whether the other nodes can take the {what}."
    if case.fits:
        summary = f"The other nodes can take the {what}."
        summary = summary if case.wanted else f"No pod has to move from {nodes}."
        if case.delayed:
            summary += (
                f" {len(case.delayed):,} would wait for you to declare the node out of service."
            )
        return f"{drained} can be drained. {summary}" if drained else summary
    if drained or any(each.wall is None for each in case.stranded):
        subject = " and ".join(
            filter(None, (drained and f"draining {drained}", lost and f"losing {lost}"))
        )
        stranded = f"{len(case.stranded):,} of {wording.counted(case.wanted, 'pod')}"
        return wording.sentence(f"{subject} strands {stranded}")
    return f"{caveats.shortfall(case.count, case.wanted, what)} on the other nodes."
