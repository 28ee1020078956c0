"""Kills, freezes and cuts off a cluster under churn, and checks that nothing is lost or leaked."""

import argparse
import asyncio
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import structlog

from elbowroom.sandbox import binaries
from tests.chaos.rig import Rig
from tests.chaos.run import Run


def _say(text):
    print(text, file=sys.stderr, flush=True)


def _table(title, counts):
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"{count:8,}  {name}")


def _summarise(run, seconds):
    report, rests = run.report, run.report.seconds_to_converge
    _table(f"{report.faults.total()} faults in {seconds:.0f} s", report.faults)
    _table("Of those that lie in wait, how many caught a request or command", report.caught)
    _table("Changes by users", run.workload.done)
    _table("Writes to the cloud", run.rig.cloud.writes)
    print(f"\n{os.cpu_count()} cores; load average {os.getloadavg()[2]:.1f} over 15 minutes")
    if rests:
        middle = statistics.median(rests)
        print(f"Came to rest {len(rests)} times: median {middle:.1f} s, longest {max(rests):.1f} s")
    print(f"{len(report.violations)} violations in {report.looks:,} looks")
    for violation, second in report.violations.items():
        print(f"  at {second:.0f} s, {violation.kind}: {violation.text}")


async def _main(seed, faults, extender, folder):
    began = time.monotonic()
    async with Rig(await binaries.locate(), folder).running(extender) as rig:
        run = Run(rig, seed, _say)
        report = await run.survive(faults)
        await run.save_last_look()
    _summarise(run, time.monotonic() - began)
    return not report.violations


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return int(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=_positive, default=100)
    parser.add_argument("--extender", action="store_true", help="give the scheduler our extender")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="elbowroom-chaos-"))
    _say(f"Logs are in {folder}, which stays if anything is found")
    with (folder / "simulators.log").open("w", buffering=1) as log:
        structlog.configure(logger_factory=structlog.PrintLoggerFactory(log))
        passed = asyncio.run(_main(**vars(options), folder=folder))
    if passed:
        shutil.rmtree(folder)
    sys.exit(0 if passed else 1)
