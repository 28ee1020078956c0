"""Prints the answer of `why` for a terminal."""

from collections import defaultdict

from elbowroom.cli.screen import Screen
from elbowroom.cluster import walls, wording
from elbowroom.reports.why.why_report import NodeResult, WhyReport

_MOST_ROWS = 10
_STYLES = {False: "bold green", True: "bold red", None: "bold yellow"}


def show(report: WhyReport) -> None:
    screen = Screen()
    screen.line(_headline(report), _STYLES[report.waiting])
    for note in report.notes:
        screen.line(f"  {note}")
    causes = report.causes if len(report.causes) > 1 else []
    groups = report.groups if report.nodes else []
    _table(screen, ["PODS", "CAUSE"], [[wording.listed(x.pods, 2), x.reason] for x in causes])
    _table(screen, [">COUNT", "NODES", "WHY NOT THERE"], _node_rows(report.nodes))
    _table(screen, ["CLAIM", "STATE", ""], [[x.name, x.state, x.message] for x in report.claims])
    _table(screen, ["NODEGROUP", "GROWTH"], [[each.name, each.reason] for each in groups])
    said = report.scheduler_message
    sections = {
        "kube-scheduler last said:": [said] if said and said not in report.reason else [],
        "Warning Events:": report.events,
        "Fix:": report.fix.splitlines() if report.fix else [],
        "Before you apply it:": [f"{n}. {step}" for n, step in enumerate(report.steps, start=1)],
        "Could not read:": report.unknown,
    }
    for title, lines in sections.items():
        if lines:
            screen.heading(title)
        for line in lines:
            # A manifest is not indented, so that it can be pasted.
            screen.line(line if title == "Fix:" else f"  {line}")


def _headline(report: WhyReport) -> str:
    verb = {True: " waits", False: " does not wait", None: ""}[report.waiting]
    wall = f" ({walls.NAMES[report.wall]})" if report.wall else ""
    return wording.sentence(f"{report.object.replace('/', ' ', 1)}{verb}{wall}: {report.reason}")


def _node_rows(nodes: list[NodeResult]) -> list[list[str]]:
    """Give the nodes that fail alike one row. Those that fail the fewest filters come first."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for node in nodes:
        alike[tuple(each.message for each in node.failures)].append(node.name)
    return [
        [f"{len(names):,}", wording.listed(names, 3), "; ".join(messages) or "(the pod fits)"]
        for messages, names in sorted(alike.items(), key=lambda x: (len(x[0]), -len(x[1])))
    ]


def _table(screen: Screen, headers: list[str], rows: list[list[str]]) -> None:
    if rows:
        screen.line("")
    screen.table(headers, rows[:_MOST_ROWS])
    if rest := len(rows[_MOST_ROWS:]):
        screen.line(f"  and {wording.counted(rest, 'more row')}: see -o json", "dim")
