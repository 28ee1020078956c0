"""Prints the answer of `why` for a terminal."""

import functools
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
    table = functools.partial(screen.short_table, most=_MOST_ROWS, noun="row")
    table(["PODS", "CAUSE"], [[wording.listed(x.pods, 2), x.reason] for x in causes])
    table([">COUNT", "NODES", "WHY NOT THERE"], _node_rows(report.nodes))
    table(["CLAIM", "STATE", ""], [[x.name, x.state, x.message] for x in report.claims])
    table(["NODEGROUP", "GROWTH"], [[each.name, each.reason] for each in groups])
    said = report.scheduler_message
    sections = {
        "kube-scheduler last said:": [said] if said and said not in report.reason else [],
        "Warning Events:": report.events,
        "Fix:": report.fix.splitlines() if report.fix else [],
        "Before you apply it:": [f"{n}. {step}" for n, step in enumerate(report.steps, start=1)],
        "Could not read:": report.unknown,
    }
    screen.sections(sections, ["Fix:"])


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
