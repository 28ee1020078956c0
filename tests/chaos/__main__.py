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
from tests.chaos import faults, releases
from tests.chaos.rig import LEASE_SECONDS, Rig
from tests.chaos.run import Run


def _say(text):
    print(text, file=sys.stderr, flush=True)


def _table(title, counts):
    print(f"\n{title}")
    for name, count in sorted(counts.items()):
        print(f"{count:8,}  {name}")


def _summarise(run, seconds):
    report, rests = run.report, run.report.seconds_to_converge
    ran, counted = report.faults.total(), report.counted.total()
    print(f"\n{ran:,} faults ran in {seconds:.0f} s. {counted:,} met work under way, and count.")
    print(f"{'ran':>8}{'count':>8}")
    for name, count in sorted(report.faults.items()):
        print(f"{count:8,}{report.counted[name]:8,}  {name}")
    # The upgrade and the restore are outside the rounds.
    ran, counted = (
        sum(x[kind.name] for kind in faults.KINDS) for x in (report.faults, report.counted)
    )
    if counted and (spent := report.seconds_in_rounds):
        print(f"A fault took {spent / ran:.1f} s, and one that counts {spent / counted:.1f} s")
    _table("Changes by users", run.workload.done)
    _table("Writes to the cloud", run.rig.cloud.writes)
    print(f"\n{os.cpu_count()} cores; load average {os.getloadavg()[2]:.1f} over 15 minutes")
    if rests:
        middle = statistics.median(rests)
        print(f"Came to rest {len(rests)} times: median {middle:.1f} s, longest {max(rests):.1f} s")
    print(f"{len(report.violations)} violations in {report.looks:,} looks")
    for violation, second in report.violations.items():
        print(f"  at {second:.0f} s, {violation.kind}: {violation.text}")


async def _main(options, folder):
    began, release = time.monotonic(), None
    if options.upgrade and not (release := releases.unpack(releases.OLD_COMMIT, folder / "old")):
        print(f"Skipping the upgrade: this checkout has no commit {releases.OLD_COMMIT}")
    features = release or releases.CURRENT, options.cks, options.vpc
    rig = Rig(await binaries.locate(), folder, *features)
    async with rig.running(options.extender, options.lease_seconds):
        run = Run(rig, options.seed, _say)
        await run.soak(options.faults, options.restore)
        await run.save_last_look()
    _summarise(run, time.monotonic() - began)
    return not run.report.violations


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return int(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=_positive, default=100, help="how many must meet work")
    parser.add_argument("--lease-seconds", type=_positive, default=LEASE_SECONDS)
    for flag, text in (
        ("--extender", "give the scheduler our extender"),
        ("--cks", "add a group that scales a CKS cluster"),
        ("--vpc", "add a group on a VPC tier"),
        ("--upgrade", f"begin with commit {releases.OLD_COMMIT}, and upgrade in place"),
        ("--restore", "end with a restore of etcd from an older backup"),
    ):
        parser.add_argument(flag, action="store_true", help=text)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="elbowroom-chaos-"))
    _say(f"Logs are in {folder}, which stays if anything is found")
    with (folder / "simulators.log").open("w", buffering=1) as log:
        structlog.configure(logger_factory=structlog.PrintLoggerFactory(log))
        passed = asyncio.run(_main(options, folder))
    if passed:
        shutil.rmtree(folder)
    sys.exit(0 if passed else 1)
