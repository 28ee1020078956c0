"""Renders the pages of `status`, `doctor` and `plan`. Each ends with the cluster's capacity."""

import functools
from typing import Any

import jinja2

import elbowroom
from elbowroom.cluster import walls, wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.reports import history
from elbowroom.reports.doctor.finding import Diagnosis
from elbowroom.reports.html import charts, node_table, range_map
from elbowroom.reports.plan.outages.results import OutageCase
from elbowroom.reports.plan.plan_report import PlanReport, headline
from elbowroom.reports.status import compute, disks, display, node_states, notices, status_report

QUERIES = status_report.QUERIES


def status_page(snapshot: Snapshot, by: str | None = None) -> str:
    return _render("status.html", snapshot, by)


def doctor_page(snapshot: Snapshot, diagnosis: Diagnosis) -> str:
    return _render("doctor.html", snapshot, diagnosis=diagnosis)


def plan_page(snapshot: Snapshot, plan: PlanReport) -> str:
    effects = {"BlocksDrain": "blocks the drain", "Broken": "is broken"}
    return _render(
        "plan.html",
        snapshot,
        plan=plan,
        headline=headline(plan),
        removals=plan.consolidation.removal_rows() if plan.consolidation else [],
        kept=plan.consolidation.kept_rows() if plan.consolidation else [],
        cases=list(map(_case_row, plan.cases)),
        stranded=[(x.pod, x.node, x.claim or "-", x.reason) for x in plan.stranded],
        delayed=[(x.pod, x.node, x.reason) for x in plan.delayed],
        budgets=[(x.name, f"{effects[x.effect]}: it {x.reason}") for x in plan.budgets],
    )


def _case_row(case: OutageCase) -> tuple[str, ...]:
    pods = [each.pod for each in case.stranded]
    count = "unknown" if case.fits is None else f"{len(pods):,}"
    return case.name, f"{case.wanted:,}", count, wording.listed(pods, 3)


def _render(template: str, snapshot: Snapshot, by: str | None = None, **more: Any) -> str:
    usage_index = NodeUsageIndex.of(snapshot)
    report = status_report.status(snapshot, by, usage_index)
    rows, past = display.of(report), history.of(snapshot)
    taken, by_node = range_map.taken_in(snapshot), disks.by_node(snapshot)
    ranges = list(zip(rows.ranges, report.addresses.ranges, strict=True))
    ranges.sort(key=lambda pair: pair[0].urgency)
    trends = (charts.trend(row, past, snapshot.time.date()) for row in rows.walls)
    maps = [(row, x, [] if x.nodes is None else range_map.maps_of(x, taken)) for row, x in ranges]
    page = _templates().get_template(template)
    return page.render(
        snapshot=snapshot,
        report=report,
        level=display.level_of(report),
        basis=display.basis(report),
        notices=notices.of(report, snapshot),
        walls=rows.walls,
        by_label=display.by_label(report),
        nodes=node_table.of(compute.node_loads(snapshot, usage_index)),
        trends=sorted(filter(None, trends), key=lambda chart: not chart.row.gauge.growth_per_day),
        ranges=maps,
        pools=[(row, x) for row in rows.pools if (x := by_node.get(row.gauge.name or ""))],
        **more,
    )


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        version=elbowroom.__version__,
        wall_names=walls.NAMES,
        state_names=node_states.NAMES,
        columns=range_map.COLUMNS,
    )
    templates.filters.update(
        counted=wording.counted,
        percent=wording.percent,
        size=wording.size,
        figure=functools.partial(display.amount, "pods"),
        staircase=charts.staircase,
    )
    return templates


def _visible(value: object) -> object:
    """Replace control characters. Escaping keeps them, and they can reverse the nearby text."""
    if type(value) is str and not value.isprintable():
        return "\n".join(map(wording.printable, value.split("\n")))
    return value
