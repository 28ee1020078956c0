"""`plan --drain`, `--lose`, `--lose-any` and `--lose-nodes`: where the nodes' pods would go."""

from collections.abc import Sequence

from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.relocation import Outage, Relocator
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.reports.plan import caveats, plan_report
from elbowroom.reports.plan.outages import remarks, targets
from elbowroom.reports.plan.outages.planner import OutagePlanner
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.scheduling.pods import is_placeholder


def plan_outage(
    snapshot: Snapshot,
    *,
    drain: Sequence[str] = (),
    lose: Sequence[str] = (),
    lose_busiest: int | None = None,
    lose_any: str | None = None,
) -> PlanReport:
    """Plan the drains and losses together. `lose_any` is then tried on what they leave."""
    no_pods = None if snapshot[ALL_PODS] else snapshot.why_unknown(ALL_PODS)
    if why := snapshot.why_unlisted(ALL_NODES) or no_pods:
        return caveats.cannot_tell("the pods of the nodes that go", 0, why, snapshot)
    nodes = snapshot[ALL_NODES]
    lost, drained = targets.named("--lose", lose, nodes), targets.named("--drain", drain, nodes)
    cases = None if lose_any is None else targets.cases(lose_any, nodes)
    simulator = ScaleUpSimulator(snapshot, growing=(), count_launching=False)
    scheduler, named = simulator.scheduler, {*lost, *drained}
    busiest = []
    if lose_busiest:
        busiest = [x for x in targets.busiest(scheduler.node_infos.values()) if x not in named]
        lost += busiest[:lose_busiest]
    waiting = (x for x in scale_up.waiting_pods(snapshot) if not is_placeholder(x, snapshot.trust))
    queue = scale_up.in_packing_order(map(scheduler.pending_pod, waiting))
    served = sum(scheduler.schedule(each) is not None for each in queue)
    # Alone, --lose-nodes asks only for capacity, so it makes room for bare pods too.
    relocator = Relocator(snapshot, scheduler, moves_bare_pods=not named and cases is None)
    planner, plans = OutagePlanner(snapshot, simulator, relocator), []
    if named or lose_busiest is not None:
        plans.append(
            planner.plan(Outage(sorted(set(drained).difference(lost), key=drained.index), lost))
        )
        if lose_busiest and lose_busiest < len(busiest) and plans[0].fits:
            tried = "node was" if lose_busiest == 1 else f"{lose_busiest:,} nodes were"
            plans[0].summary += f" Only the busiest {tried} tried: --lose-any node tries each."
    down = list(remarks.already_down(scheduler, {*lost, *drained}))
    if lose_any is not None and cases is not None:
        plans.append(planner.plan_each(lose_any, cases, gone={*lost, *drained}))
    plan = plan_report.merge(plans)
    plan.not_modelled += down
    if served:
        plan.notes.append(f"Placed first: {wording.counted(served, 'pending pod')}.")
    if left := len(queue) - served:
        plan.notes.append(
            f"Not counted: {wording.counted(left, 'pending pod')} with no node today."
        )
    return plan
