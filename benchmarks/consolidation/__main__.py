"""Replays a load on the real scheduler under Elbowroom, cluster-autoscaler and Karpenter.

The peers bind all interfaces, so the run makes a network namespace of its own, which needs root.
"""

import argparse
import asyncio
import ctypes
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import harness
from benchmarks.consolidation import bound, replay, traces
from benchmarks.consolidation.contenders import CONTENDERS, SPEED
from benchmarks.consolidation.meter import Result
from benchmarks.headroom_auto import report
from elbowroom.kube import logs
from elbowroom.kube.errors import BadInput
from elbowroom.sandbox import binaries
from tests.support import peers

_CLONE_NEWNET = 0x40000000


def enter_own_network():
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        sys.exit(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def available(names):
    for name in names:
        try:
            if peer := CONTENDERS[name][1]:
                peers.program(peer)
            yield name
        except peers.PeerMissing as error:
            print(f"skipped {name}: {error}", flush=True)


def print_table(results):
    print(f"| | {' | '.join(results)} |", "|---" * (len(results) + 1) + "|", sep="\n")
    for index, field in enumerate(Result._fields):
        cells = (f"{x[index]:,.{int(field == 'node_hours')}f}" for x in results.values())
        print(f"| {field.replace('_', ' ')} | {' | '.join(cells)} |")


def verdicts(trace, ours, others):
    ratio = ours.node_hours / bound.node_hours(trace)
    yield report(ratio <= 1.1, f"node-hours within 10% of the lower bound: {ratio:.3f}")
    for name, theirs in others.items():
        ratio = ours.node_hours / theirs.node_hours
        yield report(ratio <= 1, f"node-hours no more than {name}'s: {ratio:.3f}")
    if rivals := {name: x for name, x in others.items() if CONTENDERS[name][1] == "karpenter"}:
        name = min(rivals, key=lambda x: abs(rivals[x].node_hours - ours.node_hours))
        most = rivals[name].evictions / 2
        text = f"evictions at most half of {name}'s, whose node-hours are nearest"
        yield report(ours.evictions <= most, f"{text}: {ours.evictions} and {2 * most:.0f}")
    yield report(not ours.seconds_with_no_ready_replica, "no second with no ready replica")
    yield report(not ours.budgets_broken, "no budget broken")
    if trace.seconds - trace.steady_from > 2 * traces.WAIT:
        again = ours.bought_after_a_removal_while_steady
        yield report(not again, "no node bought within ten minutes of a removal, under steady load")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, nargs="?", help="a CSV file. Default: two peaks")
    parser.add_argument("--seed", type=int, default=1, help="of the peaks")
    parser.add_argument("--from-day", type=float, default=145, help="of the file")
    parser.add_argument("--days", type=int, default=4, help="of the file, laid over each other")
    parser.add_argument("--node-cores", type=int, help="default: 8, or 96 with a file")
    parser.add_argument("--minutes", type=float, default=10, help="how long the replay takes")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--logs", type=Path, help="a folder that keeps the programs' logs")
    flags = parser.parse_args()
    seconds = flags.minutes * 60 * SPEED
    size = {"node_cores": flags.node_cores} if flags.node_cores else {}
    try:
        if flags.trace:
            trace = traces.from_file(flags.trace, seconds, flags.from_day, flags.days, **size)
        else:
            trace = traces.with_peaks(flags.seed, seconds, **size)
    except BadInput as error:
        parser.error(str(error))
    if not trace.steps:
        parser.error("no pod that fits a node runs at --from-day")
    names, least = list(available(flags.only)), bound.node_hours(trace)
    print(f"{trace.name}: {seconds / traces.HOUR:.1f} hours; {harness.hardware()}")
    with_wait = bound.node_hours_with_wait(trace)
    print(f"lower bound: {least:.1f} node-hours; {with_wait:.1f} with the wait", flush=True)
    logs.configure()
    # A download needs the host's network.
    asyncio.run(binaries.locate())
    if any(CONTENDERS[name][1] for name in names):
        enter_own_network()
    results = asyncio.run(replay.results(trace, names, flags.logs))
    print_table(results)
    print(f"load average: {os.getloadavg()[1]:.1f}")
    ours = results.pop("elbowroom", None)
    return 1 if ours and not all(list(verdicts(trace, ours, results))) else 0


if __name__ == "__main__":
    sys.exit(main())
