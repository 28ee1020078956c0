"""How the CPU of the scheduler's simulation grows with the cluster. Reading it is not counted."""

import gc
import json
import random
import time

from benchmarks.table import GENERATED, Row
from benchmarks.world.cluster import FULL, TENTH
from benchmarks.world.population import PODS_PER_NODE
from elbowroom.autoscaling.model import decision
from elbowroom.autoscaling.model.consolidation import planner
from elbowroom.autoscaling.model.groups import ScaleDownCandidates
from elbowroom.kube.manifests import Manifest
from elbowroom.reports.plan import files, node_failure, queries
from tests.reports.plan.planning import group
from tests.support import workloads as made
from tests.support.outages import budget
from tests.support.snapshots import snapshot_of
from tests.support.workloads import HOST, ZONE

_REPLICAS = 15
_MOST_GROWTH = 12
# The fastest counts, at both sizes: one run varies by a third on a busy machine.
_ROUNDS = 3
_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def _rules(app):
    return {
        "affinity": made.pod_rule("podAntiAffinity", app, HOST),
        "topologySpreadConstraints": made.spread(ZONE, app),
    }


def cluster(nodes, *, rules, full):
    """Workloads of 15 replicas, a tenth with a budget, and one pending for each 10 nodes.

    With `rules`, every pod has anti-affinity by node and a spread by zone. In a `full` cluster, the
    nodes have a third of a core free on average, and otherwise half of their cores.
    """
    dice, objects, used = random.Random(1), [], [0] * nodes
    for number in range(nodes * PODS_PER_NODE // _REPLICAS + nodes // 10):
        app, cpu = f"app-{number}", dice.randrange(50, 1000, 10)
        spec = {"cpu": f"{cpu}m", "memory": f"{dice.randrange(64, 2048)}Mi"}
        spec |= _rules(app) if rules else {}
        pending, first = number >= nodes * PODS_PER_NODE // _REPLICAS, dice.randrange(nodes)
        for index in range(_REPLICAS):
            on = (first + index) % nodes
            place = "" if pending else f"n{on}"
            pod = made.pod(f"{app}-{index}", place, {"app": app}, f"ReplicaSet/{app}", **spec)
            pod["status"] = {"conditions": [_UNSCHEDULABLE]} if pending else {"phase": "Running"}
            used[on] += 0 if pending else cpu
            objects.append(pod)
        objects += [budget(app, app, maxUnavailable=1)] if number % 10 == 0 else []
    for number, cpu in enumerate(used):
        cpu = cpu + dice.randrange(666) if full else max(2 * cpu, 16000)
        objects.append(
            made.node(f"n{number}", f"{cpu}m", "128Gi", labels={ZONE: "abc"[number % 3]})
        )
    for zone in "abc":
        objects.append(group(zone, nodes, cpu="16", template={"labels": {ZONE: zone}}))
    return snapshot_of((*queries.QUERIES, *decision.QUERIES, *planner.QUERIES), *objects, live=True)


def release(nodes, rules):
    """One new Deployment for each 50 nodes."""
    for name in (f"new-{number}" for number in range(nodes // 50)):
        body = made.deployment(_REPLICAS, name, cpu="500m", **(_rules(name) if rules else {}))
        yield Manifest("apps/v1", "Deployment", "", name, json.dumps(body).encode())


def cpu_seconds(nodes, *, rules, full):
    snapshot, manifests = cluster(nodes, rules=rules, full=full), list(release(nodes, rules))
    works = {
        "`plan --lose-any node`": lambda: node_failure.plan_outage(snapshot, lose_any="node"),
        "`plan -f`": lambda: files.plan_file(snapshot.copy(), manifests, "default", None),
        "The autoscaler's decision": lambda: decision.decide(snapshot, ScaleDownCandidates()),
        "Consolidation's search": lambda: planner.Planner(
            snapshot, planner.BOUNDED_EFFORT
        ).consolidate_all(),
    }
    # As the CLI and the operator set it.
    gc.set_threshold(10_000)
    return {name: min(_cpu_of(work) for _ in range(_ROUNDS)) for name, work in works.items()}


def _cpu_of(work):
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


async def rows():
    for rules, full in ((False, False), (True, False), (True, True)):
        small, large = (cpu_seconds(each, rules=rules, full=full) for each in (TENTH, FULL))
        shape = ", anti-affinity and spread on every pod" * rules + ", nearly full" * full
        for name in small:
            cells = f"{large[name]:.2f} s of CPU", f"{small[name]:.2f} s"
            ratio, work = large[name] / small[name], f"{name}{shape}, full size, beside a tenth"
            yield Row(
                work, GENERATED, *cells, ratio, f"within {_MOST_GROWTH}", ratio <= _MOST_GROWTH
            )
