"""Prints the tables of `plan --consolidate`."""

from elbowroom.cli.screen import Screen
from elbowroom.reports.plan.consolidation_results import ConsolidationReport


def show(screen: Screen, report: ConsolidationReport) -> None:
    screen.short_table(["COULD GO", ">PODS", "THEY WOULD RUN ON"], report.removal_rows())
    screen.short_table(["STAYS", "BECAUSE"], report.kept_rows())
