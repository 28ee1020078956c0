"""What a command costs, beside the nearest thing that a user has already."""

import resource
import statistics
import sys
from pathlib import Path

from benchmarks import harness
from benchmarks.table import REAL, REPLAYED, Row
from benchmarks.world.cluster import FULL, REAL_PODS, TENTH

ELBOWROOM = Path(sys.executable).with_name("elbowroom")
_ROUNDS = 21
# A child's peak counts its parent's memory, so a small process stands between.
_WEIGH = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
# Of our commands, 1 means that the answer is no.
assert code == 0 or (code == 1 and sys.argv[2] in ("doctor", "plan", "why")), code
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


async def weighed(*words):
    """Its seconds, and its peak in MiB."""
    output, seconds = await harness.command(sys.executable, "-S", "-c", _WEIGH, *words)
    return seconds, int(output) / 1024


def _children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def help_rows():
    runs = {(sys.executable, "-c", "pass"): [], (ELBOWROOM, "--help"): []}
    cpu = dict.fromkeys(runs, 0)
    for _ in range(_ROUNDS):
        for words, seconds in runs.items():
            cpu[words] -= _children_cpu()
            seconds.append((await harness.command(*words))[1])
            cpu[words] += _children_cpu()
    their_cpu, our_cpu = (1000 * each / _ROUNDS for each in cpu.values())
    theirs, ours = (1000 * statistics.median(each) for each in runs.values())
    figure = f"{ours:.0f} ms ({our_cpu:.0f} of CPU)"
    cells = figure, f"{theirs:.0f} ms ({their_cpu:.0f}): `python -c pass`", None, "within 400 ms"
    yield Row("`elbowroom --help`", "", *cells, ours - theirs <= 400)


async def reading(kubeconfig, words="status"):
    return await weighed(ELBOWROOM, *words.split(), f"--kubeconfig={kubeconfig}")


async def growth_rows(worlds):
    for words in ("status", "doctor", "plan --lose-nodes 3"):
        small, full = [await reading((await worlds(x)).kubeconfig, words) for x in (TENTH, FULL)]
        worst = max(full[0] / small[0], full[1] / small[1])
        cells = ("{:.1f} s, {:.0f} MiB".format(*each) for each in (full, small))
        work = f"`{words}`, full size, beside a tenth"
        yield Row(work, REPLAYED, *cells, worst, "both within 10", worst <= 10)


async def question_rows(worlds):
    world = await worlds(FULL)
    [waiting] = (await world.replay(strand=1))["stranded"]
    try:
        status, _ = await reading(world.kubeconfig)
        for name, words in (("why", f"why {waiting}"), ("plan --lose-any node",) * 2):
            seconds, mib = await reading(world.kubeconfig, words)
            cells = f"{seconds:.1f} s, {mib:.0f} MiB", f"{status:.1f} s: `status`", seconds / status
            yield Row(f"`{name}`, full size", REPLAYED, *cells, "within 2", seconds <= 2 * status)
    finally:
        await world.replay(strand=0)


async def status_rows(worlds):
    world = await worlds(FULL)
    await world.add_real_pods()
    plane = world.plane
    seconds, mib = await reading(plane.kubeconfig)
    flags = (f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.logs / 'kubectl'}")
    kubectl = (plane.binaries / "kubectl", *flags, "get", "pods,nodes", "-A", "-o", "json")
    their_seconds, their_mib = await weighed(*kubectl)
    ratio = seconds / their_seconds
    cells = f"{seconds:.1f} s", f"{their_seconds:.1f} s: kubectl", ratio, "within 0.2"
    yield Row(f"`status`, {REAL_PODS:,} pods: time", REAL, *cells, ratio <= 0.2)
    cells = f"{mib:.0f} MiB", f"{their_mib:,.0f} MiB: kubectl", mib / their_mib, "within 0.1"
    yield Row(f"`status`, {REAL_PODS:,} pods: memory", REAL, *cells, mib <= their_mib / 10)
