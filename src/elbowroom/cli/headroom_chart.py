"""Prints the result of `headroom simulate` for a terminal."""

import sys

from elbowroom.cli.screen import Screen
from elbowroom.cluster import wording
from elbowroom.headroom.model import durations
from elbowroom.reports.headroom_comparison import Comparison

_BAR_WIDTH = 24


def show(result: Comparison) -> None:
    screen = Screen()
    levels = " ▁▂▃▄▅▆▇█" if sys.stdout.encoding.lower().startswith("utf") else " .:-=+*%#"
    screen.line(
        f"{wording.counted(result.pods, 'pod')} in {durations.formatted(result.seconds)}."
        f" A new node takes {durations.formatted(result.lead_time_seconds)}."
        f" A placeholder holds {result.placeholder_cpu / 1000:g} CPU."
    )
    if result.skipped_pods:
        screen.line(f"Left out: {wording.counted(result.skipped_pods, 'pod')} with no lifetime.")
    screen.heading("Pods that start without waiting for a node, and what that costs")
    most_idle = max(each.idle_core_hours for each in result.policies) or 1
    rows = []
    for each in result.policies:
        bar = levels[-1] * round(_BAR_WIDTH * each.idle_core_hours / most_idle)
        rows.append([each.name, f"{each.hit_rate:.1f}%", f"{each.idle_core_hours:,.1f}", bar])
    screen.table(["POLICY", ">HIT RATE", ">IDLE CORE-HOURS", ""], rows)

    def line(values: list[float], top: float) -> str:
        return "".join(levels[round((len(levels) - 1) * value / (top or 1))] for value in values)

    busiest = max(result.requested_cores, default=0)
    idlest = max(max(each.idle_cores, default=0) for each in result.policies)
    screen.heading(f"Over time: requests up to {busiest:,.1f} cores, idle up to {idlest:,.1f}")
    requested = ["requested", line(result.requested_cores, busiest)]
    idle = ([each.name, line(each.idle_cores, idlest)] for each in result.policies)
    screen.table(["CORES", "FIRST TO LAST POD"], [requested, *idle])
