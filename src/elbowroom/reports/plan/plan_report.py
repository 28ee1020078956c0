"""The result of every kind of plan. The fields are its JSON keys."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from elbowroom.cluster.changes import Change
from elbowroom.cluster.walls import Wall


class NodePlacement(msgspec.Struct, rename="camel"):
    name: str
    # How many of the pods go here.
    count: int
    # Why one more pod does not fit on this node.
    wall: Wall | None = None
    reason: str = ""
    # The group that would add this node, if it does not exist yet.
    added_by: str | None = None


class WorkloadPlan(msgspec.Struct, rename="camel", kw_only=True):
    """The result for one object of a release."""

    kind: str
    name: str
    namespace: str = ""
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
    not_modelled: list[str] = []
    unknown: list[str] = []
    notes: list[str] = []


def finished(plan: PlanReport) -> PlanReport:
    sure = plan.fits is True and not plan.not_modelled and not plan.unknown
    return msgspec.structs.replace(plan, sure=sure)


def merge(plans: Sequence[PlanReport]) -> PlanReport:
    """Merge several plans. The first that does not fit supplies the wall and the fix."""
    if len(plans) == 1:
        return plans[0]
    worst = min(plans, key=lambda each: (False, None, True).index(each.fits))
    shares = {each.name: each for plan in (*plans, worst) for each in plan.nodes}
    counts: Counter[str] = Counter()
    for plan in plans:
        counts.update({each.name: each.count for each in plan.nodes})

    def union(lists: Iterable[list[str]]) -> list[str]:
        return list(dict.fromkeys(item for each in lists for item in each))

    known = [each.count for each in plans if each.count is not None]
    return msgspec.structs.replace(
        worst,
        summary="\n".join(each.summary for each in plans),
        wanted=sum(each.wanted for each in plans),
        count=sum(known) if len(known) == len(plans) else None,
        nodes=[msgspec.structs.replace(x, count=counts[name]) for name, x in shares.items()],
        steps=union(each.steps for each in plans),
        not_modelled=union(each.not_modelled for each in plans),
        unknown=union(each.unknown for each in plans),
        notes=union(each.notes for each in plans),
    )
