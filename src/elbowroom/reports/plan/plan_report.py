"""The result of every kind of plan. The fields are its JSON keys."""

from collections.abc import Sequence

import msgspec

from elbowroom.cluster.changes import Change
from elbowroom.cluster.walls import Wall
from elbowroom.reports.plan.consolidation_results import ConsolidationReport
from elbowroom.reports.plan.outages.results import (
    AffectedBudget,
    DelayedPod,
    OutageCase,
    StrandedPod,
)

_ORDER = (False, None, True)
_JOINED = ("steps", "not_modelled", "unknown", "notes", "lost_nodes", "drained_nodes")


class NodePlacement(msgspec.Struct, rename="camel"):
    name: str
    # How many of the pods go here.
    count: int
    # Why one more pod does not fit on this node.
    wall: Wall | None = None
    reason: str = ""
    # The group that would add this node, if it does not exist yet.
    added_by: str | None = None
    # With -f, how many of `count` each workload has.
    workloads: dict[str, int] = {}


class WorkloadPlan(msgspec.Struct, rename="camel", kw_only=True):
    """The result for one object of a release."""

    kind: str
    name: str
    namespace: str = ""
    # Its line of the plan's summary.
    summary: str = ""
    # Null if it cannot be known, as are `wanted` and `count`.
    fits: bool | None
    wanted: int | None
    count: int | None
    wall: Wall | None = None
    reason: str | None = None
    fix: str | None = None


class PlanReport(msgspec.Struct, rename="camel", kw_only=True):
    # One sentence for each object that was planned, each on its own line.
    summary: str
    # Null, with `reason`, if it cannot be known.
    fits: bool | None
    # It fits, and nothing that could change that was assumed or left unread.
    sure: bool = False
    wanted: int
    count: int | None
    wall: Wall | None = None
    reason: str | None = None
    # Text, or YAML for `kubectl apply` whose comments explain it.
    fix: str | None = None
    # The fix in a form that a program can apply, if it has one.
    changes: list[Change] = []
    # What must change first, in order.
    steps: list[str] = []
    nodes: list[NodePlacement] = []
    # With -f, each object that was planned: those that do not fit, the unknown, then the rest.
    workloads: list[WorkloadPlan] = []
    lost_nodes: list[str] = []
    drained_nodes: list[str] = []
    stranded: list[StrandedPod] = []
    delayed: list[DelayedPod] = []
    budgets: list[AffectedBudget] = []
    # With --lose-any, the worst first.
    cases: list[OutageCase] = []
    # Only with --consolidate. The second is null if it cannot be known.
    removable: list[str] | msgspec.UnsetType = msgspec.UNSET
    consolidation: ConsolidationReport | msgspec.UnsetType | None = msgspec.UNSET
    not_modelled: list[str] = []
    unknown: list[str] = []
    notes: list[str] = []


def finished(plan: PlanReport) -> PlanReport:
    sure = plan.fits is True and not plan.not_modelled and not plan.unknown
    return msgspec.structs.replace(plan, sure=sure)


def about(plan: PlanReport, kind: str, namespace: str, name: str) -> PlanReport:
    """Give the plan of one object of a release its row."""
    shared = ("summary", "fits", "wanted", "count", "wall", "reason", "fix")
    figures = {each: getattr(plan, each) for each in shared}
    if plan.fits is None and not plan.wanted:
        figures["wanted"] = None
    plan.workloads = [WorkloadPlan(kind=kind, namespace=namespace, name=name, **figures)]
    return plan


def headline(plan: PlanReport) -> str:
    """Sum up the rows of a release in one sentence."""
    answers = [each.fits for each in plan.workloads]
    if failed := answers.count(False):
        return f"{failed:,} of {len(answers):,} objects {'does' if failed == 1 else 'do'} not fit."
    if None in answers:
        return "Cannot tell whether the release fits."
    return f"All {len(answers):,} objects fit."


def totals(plans: Sequence[PlanReport]) -> tuple[int, int | None]:
    """Sum `wanted` and `count`."""
    known = [each.count for each in plans if each.count is not None]
    return sum(each.wanted for each in plans), sum(known) if len(known) == len(plans) else None


def merge(plans: Sequence[PlanReport]) -> PlanReport:
    """Merge several plans, the failures first. The first supplies the wall and the fix."""
    plans = sorted(plans, key=lambda each: _ORDER.index(each.fits))
    merged = msgspec.structs.replace(plans[0], summary="\n".join(each.summary for each in plans))
    merged.wanted, merged.count = totals(plans)
    merged.nodes = next(filter(None, (each.nodes for each in plans)), [])
    for name in _JOINED:
        setattr(merged, name, list(dict.fromkeys(x for each in plans for x in getattr(each, name))))
    for name in ("stranded", "delayed", "budgets", "cases"):
        setattr(merged, name, [x for each in plans for x in getattr(each, name)])
    for each in (x for x in plans if x.removable is not msgspec.UNSET):
        merged.removable, merged.consolidation = each.removable, each.consolidation
    rows = (row for each in plans for row in each.workloads)
    merged.workloads = sorted(rows, key=lambda row: _ORDER.index(row.fits))
    return merged
