"""Prints the parts of a plan that only drains and outages have."""

from elbowroom.cli.screen import Screen
from elbowroom.cluster import wording
from elbowroom.reports.plan.outages.results import OutageCase
from elbowroom.reports.plan.plan_report import PlanReport

_MOST_CASES = 20


def show(screen: Screen, plan: PlanReport) -> None:
    cases = [_case_row(each) for each in plan.cases]
    names = "STRANDED PODS" if any(each.stranded for each in plan.cases) else ""
    headers = ["LOSING", ">PODS", ">STRANDED", ">DELAYED", ">BROKEN BUDGETS", names]
    screen.short_table(headers, cases, _MOST_CASES)
    stranded = [[x.pod, x.node, x.claim or "-", x.reason] for x in plan.stranded]
    screen.short_table(["STRANDED POD", "NODE", "CLAIM", "CAUSE"], stranded)
    screen.short_table(
        ["DELAYED POD", "NODE", "CAUSE"], [[x.pod, x.node, x.reason] for x in plan.delayed]
    )
    effects = {"BlocksDrain": "blocks the drain", "Broken": "is broken"}
    budgets = [[x.name, f"{effects[x.effect]}: it {x.reason}"] for x in plan.budgets]
    screen.short_table(["BUDGET", "EFFECT"], budgets)


def _case_row(case: OutageCase) -> list[str]:
    stranded = "unknown" if case.fits is None else f"{len(case.stranded):,}"
    counts = (f"{len(each):,}" for each in (case.delayed, case.budgets))
    pods = [
        f"{x.pod} (claim {x.claim.partition('/')[2]})" if x.claim else x.pod for x in case.stranded
    ]
    return [case.name, f"{case.wanted:,}", stranded, *counts, wording.listed(pods, 3)]
