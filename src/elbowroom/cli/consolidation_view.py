"""Prints the tables of `plan --consolidate`."""

from elbowroom.cli import outage_view
from elbowroom.cli.screen import Screen
from elbowroom.reports.plan.consolidation_results import ConsolidationReport


def show(screen: Screen, report: ConsolidationReport) -> None:
    outage_view.table(screen, ["COULD GO", ">PODS", "THEY WOULD RUN ON"], report.removal_rows())
    outage_view.table(screen, ["STAYS", "BECAUSE"], report.kept_rows())
