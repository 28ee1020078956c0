"""`auto` beside the best fixed size chosen in hindsight, at equal hit rate."""

import argparse
import math
import sys
from pathlib import Path

from benchmarks import headroom_loads
from elbowroom.api.headroom import Auto, HeadroomSpec, Placeholder, Size
from elbowroom.headroom.model import simulation
from elbowroom.headroom.model.durations import DAY
from elbowroom.headroom.model.policy import HeadroomPolicy
from elbowroom.headroom.model.replay import Replay
from elbowroom.reports import trace
from tests.support.headroom import fluid_auto

# For each target hit rate, the least saving in percent.
TARGETS = {95: 5, 99: 0}


def report(met, text):
    print(f"{'met   ' if met else 'MISSED'}  {text}", flush=True)
    return met


def compare(replay, title, buffer, step=1):
    """Return the hit rate, and the saving in percent. The fixed size is a multiple of `step`."""
    auto = replay.score(buffer)
    size = math.ceil(replay.least_fixed(auto.hits) / step) * step
    fixed = replay.score(replay.fixed(size))
    saving = 100 * (1 - auto.idle_core_hours / fixed.idle_core_hours)
    print(
        f"{title}: {auto.hit_rate:.2f}% hits, {auto.idle_core_hours:,.0f} idle core-hours;"
        f" fixed at {size / 1000:.1f} cores: {fixed.hit_rate:.2f}%, {fixed.idle_core_hours:,.0f};"
        f" saving {saving:.1f}%"
    )
    return auto.hit_rate, saving


def synthetic(seeds, target, lead):
    """Yield whether each load is within half a point of the target, and 10% of the fixed size."""
    for name, shape in headroom_loads.SHAPES.items():
        for seed in seeds:
            replay = Replay(shape.pods(seed), lead, headroom_loads.SCORED_FROM_DAY * DAY)
            reached, saving = compare(replay, f"{name}, seed {seed}", fluid_auto(replay, target))
            yield report(abs(reached - target) <= 0.5, f"within half a point of {target:g}%")
            yield report(saving >= -10, "idles at most 10% more")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, nargs="?", help="a CSV file. Default: synthetic loads")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102], help="of those loads")
    parser.add_argument("--hit-rate", type=float, default=99, help="for those loads")
    parser.add_argument("--from-day", type=float, default=122, help="scoring starts here")
    parser.add_argument("--lead", type=int, default=300, help="the seconds that a node takes")
    parser.add_argument("--placeholder-cpu", type=int, default=8, help="for whole placeholders")
    flags = parser.parse_args()
    if flags.trace is None:
        return 0 if all(list(synthetic(flags.seeds, flags.hit_rate, flags.lead))) else 1
    replay = Replay(trace.read(flags.trace).pods, flags.lead, int(flags.from_day * DAY))
    if not replay.scored:
        parser.error("no pod arrives after --from-day")
    print(f"{len(replay.scored):,} pods in {(replay.end - replay.start) / DAY:.1f} days")
    met = []
    for target, least in TARGETS.items():
        reached, saving = compare(replay, f"fluid, {target}%", fluid_auto(replay, target))
        met.append(report(abs(reached - target) <= 1, f"within one point of {target}%"))
        met.append(report(saving >= least, f"saves at least {least}%"))
    unit = flags.placeholder_cpu * 1000
    for target in TARGETS:
        spec = HeadroomSpec(Placeholder({"cpu": flags.placeholder_cpu}), Size(auto=Auto(target)))
        buffer = simulation.whole_placeholders(
            replay, HeadroomPolicy.of(spec), node_millicores=unit
        )
        compare(replay, f"defaults, whole placeholders, {target}%", buffer, unit)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
