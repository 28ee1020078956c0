"""Prints a plan for a terminal."""

from collections import defaultdict

from elbowroom.cli.screen import Screen
from elbowroom.cluster import wording
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport

_MOST_ROWS = 20
_STYLES = {True: "bold green", False: "bold red", None: "bold yellow"}


def show(plan: PlanReport) -> None:
    screen = Screen()
    for sentence in plan.summary.splitlines():
        screen.line(sentence, _STYLES[plan.fits])
    if plan.reason and plan.reason not in plan.summary:
        screen.line(f"  {plan.reason}")
    for note in plan.notes:
        screen.line(f"  {note}")
    _nodes(screen, plan.nodes)
    steps = [f"{number}. {step}" for number, step in enumerate(plan.steps, start=1)]
    fix = plan.fix.splitlines() if plan.fix else []
    sections = {
        # For a PodRange the steps are the fix.
        "Fix:": [] if fix == steps else fix,
        "Before you apply it:": steps,
        "Not modelled:": plan.not_modelled,
        "Could not read:": plan.unknown,
    }
    for title, lines in sections.items():
        if lines:
            screen.heading(title)
        for line in lines:
            # A manifest is not indented, so that it can be pasted.
            screen.line(line if title == "Fix:" else f"  {line}")


def _nodes(screen: Screen, shares: list[NodePlacement]) -> None:
    """Print the node table. In a long one, nodes with the same count and reason share a row."""
    rows: dict[tuple[object, ...], list[NodePlacement]] = defaultdict(list)
    for each in sorted(shares, key=lambda each: -each.count):
        alone = each.name if len(shares) <= _MOST_ROWS else None
        rows[each.count, each.reason, alone].append(each)
    if rows:
        screen.line("")
    table = [
        [wording.listed([x.name for x in alike], 3), f"{alike[0].count:,}", alike[0].reason]
        for alike in rows.values()
    ]
    why = any(each.reason for each in shares)
    screen.table(["NODE", ">COUNT", "WHY NO MORE FIT" if why else ""], table[:_MOST_ROWS])
    if rest := sum(map(len, list(rows.values())[_MOST_ROWS:])):
        screen.line(f"  and {wording.counted(rest, 'more node')}: see -o json", "dim")
