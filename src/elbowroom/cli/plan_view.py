"""Prints a plan for a terminal."""

from collections import defaultdict

from elbowroom.cli import consolidation_view, outage_view
from elbowroom.cli.screen import Screen, figure
from elbowroom.cluster import walls, wording
from elbowroom.reports.plan import plan_report
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport, WorkloadPlan

_MOST_ROWS = 20
_STYLES = {True: "bold green", False: "bold red", None: "bold yellow"}


def show(plan: PlanReport, *, strict: bool = False) -> None:
    screen, is_release = Screen(), len(plan.workloads) > 1
    if is_release:
        screen.line(plan_report.headline(plan), _STYLES[plan.workloads[0].fits])
    rows = {each.summary: each for each in plan.workloads}
    for sentence in plan.summary.splitlines():
        row = rows.get(sentence)
        # The table says all about a workload that fits.
        if not (is_release and row and row.fits and row.namespace):
            screen.line(sentence, _STYLES[row.fits if row else plan.fits])
        if is_release and row and row.fits is False and row.reason and row.reason not in sentence:
            screen.line(f"  {row.reason}")
    if strict and plan.fits and not plan.sure:
        screen.line("This is not a sure yes: see what is listed at the end.", _STYLES[None])
    is_shown = is_release and any(
        x.fits is False and x.reason == plan.reason for x in rows.values()
    )
    if plan.reason and plan.reason not in plan.summary and not is_shown:
        screen.line(f"  {plan.reason}")
    for note in plan.notes:
        screen.line(f"  {note}")
    if is_release:
        _workloads(screen, plan.workloads)
    outage_view.show(screen, plan)
    if plan.consolidation:
        consolidation_view.show(screen, plan.consolidation)
    _nodes(screen, plan.nodes, by_workload=is_release)
    steps = [f"{number}. {step}" for number, step in enumerate(plan.steps, start=1)]
    fixes = {plan.fix: "Fix:"}
    for each in (x for x in reversed(plan.workloads) if is_release and x.fix):
        fixes[each.fix] = f"Fix for {_name(each)}:"
    titles = {
        fixes[fix]: fix.splitlines() for fix in (plan.fix, *(x.fix for x in plan.workloads)) if fix
    }
    sections = {
        # For a PodRange the steps are the fix.
        **{title: fix for title, fix in titles.items() if fix != steps},
        "Before you apply it:": steps,
        "Not modelled:": plan.not_modelled,
        "Could not read:": plan.unknown,
    }
    screen.sections(sections, titles)


def _name(row: WorkloadPlan) -> str:
    return f"{row.kind} {row.namespace}{row.namespace and '/'}{row.name}"


def _workloads(screen: Screen, rows: list[WorkloadPlan]) -> None:
    screen.line("")
    table = [
        [_name(x), figure(x.wanted), figure(x.count), walls.NAMES[x.wall] if x.wall else ""]
        for x in rows
    ]
    limited = any(each.wall for each in rows)
    screen.table(["OBJECT", ">WANTED", ">FIT", "LIMITED BY" if limited else ""], table)


def _nodes(screen: Screen, shares: list[NodePlacement], *, by_workload: bool) -> None:
    """Print the node table. In a long one, nodes with the same count and reason share a row."""
    rows: dict[tuple[object, ...], list[NodePlacement]] = defaultdict(list)
    for each in sorted(shares, key=lambda each: -each.count):
        alone = each.name if len(shares) <= _MOST_ROWS else None
        rows[each.count, each.reason, _pods(each), alone].append(each)
    if rows:
        screen.line("")
    table = [
        [wording.listed([x.name for x in alike], 3), f"{alike[0].count:,}", alike[0].reason]
        for alike in rows.values()
    ]
    why = any(each.reason for each in shares)
    headers = ["NODE", ">COUNT", "WHY NO MORE FIT" if why else ""]
    if by_workload and any(each.workloads for each in shares):
        headers.insert(2, "PODS")
        for cells, alike in zip(table, rows.values(), strict=True):
            cells.insert(2, _pods(alike[0]))
    screen.table(headers, table[:_MOST_ROWS])
    if rest := sum(map(len, list(rows.values())[_MOST_ROWS:])):
        screen.line(f"  and {wording.counted(rest, 'more node')}: see -o json", "dim")


def _pods(node: NodePlacement) -> str:
    return wording.listed([f"{n:,} {x.rpartition('/')[2]}" for x, n in node.workloads.items()], 4)
