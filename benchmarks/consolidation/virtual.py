"""Replays many loads through the planner in virtual time. Every figure is SIMULATED.

The planner and its timers are the operator's. The scheduler, the ReplicaSets and the scale-up are
rough models, and a drain takes no time. So this finds faults of the planner in seconds, and says
nothing about a real cluster.
"""

import argparse
import itertools
import random
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from benchmarks.consolidation import bound, traces
from benchmarks.consolidation.meter import Meter, PodState
from benchmarks.consolidation.traces import BOOT, HOUR, POD_SLOTS, WAIT
from elbowroom.api.consolidation import CANDIDATE_TAINT
from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.autoscaling.model.consolidation.planner import BOUNDED_EFFORT, Planner
from elbowroom.autoscaling.model.consolidation.settling import Settling
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from tests.reports.plan.planning import group, member
from tests.support import workloads as made

_TICK = 30


@dataclass(eq=False)
class _Node:
    name: str
    size: traces.Size
    ready_at: float
    # By name, each pod's workload.
    pods: dict = field(default_factory=dict)
    tainted: bool = False

    def share_left(self, workload):
        """The mean share of its resources that the pod would leave, or None if it does not fit."""
        sizes = zip(workload.size, *(each.size for each in self.pods.values()), strict=True)
        left = [1 - sum(each) / room for each, room in zip(sizes, self.size, strict=True)]
        return sum(left) / len(left) if min(left) >= 0 and len(self.pods) < POD_SLOTS else None


class _Cluster:
    def __init__(self, trace, seed):
        self._trace, self._dice, self._numbers = trace, random.Random(seed), itertools.count()
        self.meter, self._settling = Meter(trace), Settling()
        self._nodes, self._booting, self._pending = [], [], {}
        # The last plan, which holds until something changes.
        self._planned, self._proposal = None, None

    def scale(self, step):
        """A ReplicaSet drops pending pods, those on tainted nodes, then those that share a node."""
        workload = step.workload
        self.meter.scale(workload.name, step.replicas)
        ranked = []
        for first, pods in ((2, self._pending), *((x.tainted, x.pods) for x in self._nodes)):
            own = [name for name, each in pods.items() if each == workload]
            ranked += [(first, len(own), name, pods) for name in own]
        for *_, name, pods in sorted(ranked)[step.replicas :]:
            self.meter.pod_changed(name, PodState(pods.pop(name).name))
        for _ in range(step.replicas - len(ranked)):
            self._create(workload)

    def _create(self, workload):
        name = f"p{next(self._numbers):07}"
        self._pending[name] = workload
        self.meter.pod_changed(name, PodState(workload.name, pending=True))

    def _best(self, workload, nodes):
        """As the default profile: no PreferNoSchedule taint, few of its kind, much room."""
        left = {x: share for x in nodes if (share := x.share_left(workload)) is not None}
        alike = {x: Counter(x.pods.values())[workload] for x in left}
        most = max(alike.values(), default=0) + 2
        scores = {x: left[x] - 3 * x.tainted - 2 * alike[x] / most for x in left}
        return max(scores, key=lambda x: (scores[x], self._dice.random()), default=None)

    def schedule(self, now):
        for node in [x for x in self._booting if x.ready_at <= now]:
            self._booting.remove(node)
            self._nodes.append(node)
            self.meter.node_joined()
        for name, workload in list(self._pending.items()):
            if node := self._best(workload, self._nodes):
                node.pods[name] = self._pending.pop(name)
                self.meter.pod_changed(name, PodState(workload.name, ready=True))

    def grow(self, ready_at):
        """First fit, the largest pod first. Return whether any pod waits."""
        trial = []
        for name, workload in sorted(self._pending.items(), key=lambda x: x[1].size, reverse=True):
            node = next((x for x in trial if x.share_left(workload) is not None), None)
            if node is None:
                trial.append(node := _Node(f"n{next(self._numbers)}", self._trace.node, ready_at))
            node.pods[name] = workload
        self._booting += [_Node(x.name, x.size, ready_at) for x in trial[len(self._booting) :]]
        return bool(trial)

    def consolidate(self, now):
        state = [(x.name, x.tainted, *x.pods) for x in self._nodes], list(self._pending)
        groups = [self._group()]
        if state != self._planned:
            planner = Planner(self._snapshot(groups), BOUNDED_EFFORT)
            self._planned, self._proposal = state, planner.consolidate(groups)
            tainted = {x.name for x in (*self._proposal.leaving, *planner.next_to_go(groups))}
            for node in self._nodes:
                node.tainted = node.name in tainted
        settled, _ = self._settling.settled(groups, set(), self._proposal, now)
        if names := {each.name for each in settled.leaving}:
            self._drain([node for node in self._nodes if node.name in names])

    def _drain(self, nodes):
        """The largest pod first. A node with a pod that no longer fits is kept."""
        staying = [node for node in self._nodes if node not in nodes]
        pods = [(workload, name, node) for node in nodes for name, workload in node.pods.items()]
        for workload, name, node in sorted(pods, key=lambda x: x[0].size, reverse=True):
            if not (target := self._best(workload, staying)):
                self._settling.restart()
                break
            new = f"p{next(self._numbers):07}"
            target.pods[new] = node.pods.pop(name)
            self.meter.pod_changed(new, PodState(workload.name, ready=True))
            self.meter.pod_changed(name, PodState(workload.name, evicted=True))
        for node in nodes:
            if not node.pods:
                self._nodes.remove(node)
                self.meter.node_removed()

    def _group(self):
        names = [node.name for node in self._nodes]
        body = group(most=1000, replicas=len(names), members=names)
        body["spec"]["scaling"] |= {"settleSeconds": WAIT, "consolidation": {"maxNodes": "100%"}}
        body["status"]["replicas"] = len(names)
        return msgspec.convert(body, NodeGroup)

    def _snapshot(self, groups):
        nodes, pods = [], [_pod(name, each, "") for name, each in self._pending.items()]
        for node in self._nodes:
            taints = [{"key": CANDIDATE_TAINT, "effect": "PreferNoSchedule"}] * node.tainted
            body = member(node.name, taints=taints, **_quantities(node.size))
            nodes.append(msgspec.convert(body, Node))
            pods += [_pod(name, each, node.name) for name, each in node.pods.items()]
        snapshot = Snapshot(meta.utc_now())
        snapshot[ALL_NODE_GROUPS], snapshot[ALL_NODES], snapshot[ALL_PODS] = groups, nodes, pods
        return snapshot


def _quantities(size):
    return {"cpu": f"{size.millicores}m", "memory": f"{size.mebibytes}Mi"}


def _pod(name, workload, node):
    owner = f"ReplicaSet/{workload.name}"
    body = made.pod(name, node, {"app": workload.name}, owner, **_quantities(workload.size))
    body["metadata"]["uid"] = name
    body["metadata"]["ownerReferences"][0]["uid"] = workload.name
    return msgspec.convert(body | {"status": {"phase": "Running" if node else "Pending"}}, Pod)


def result(trace, seed=0):
    cluster, steps = _Cluster(trace, seed), deque(trace.steps)
    for now in range(0, int(trace.seconds), _TICK):
        cluster.meter.advance(now)
        while steps and steps[0].time <= now:
            cluster.scale(steps.popleft())
        cluster.schedule(now)
        while cluster.grow(now and now + BOOT) and not now:
            cluster.schedule(now)
        cluster.consolidate(now)
    cluster.meter.advance(trace.seconds)
    return cluster.meter.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, nargs="?", help="a CSV file. Default: two peaks")
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="of the peaks")
    parser.add_argument("--from-days", type=float, nargs="+", default=[125, 135, 145])
    parser.add_argument("--days", type=int, default=1, help="of the file, laid over each other")
    parser.add_argument("--node-cores", type=int, help="default: 8, or 96 with a file")
    flags = parser.parse_args()
    seconds = flags.hours * HOUR
    size = {"node_cores": flags.node_cores} if flags.node_cores else {}
    if flags.trace:
        loads = (
            traces.from_file(flags.trace, seconds, x, flags.days, **size) for x in flags.from_days
        )
    else:
        loads = (traces.with_peaks(seed, seconds, **size) for seed in flags.seeds)
    for trace in (each for each in loads if each.steps):
        found, least = result(trace), bound.node_hours(trace)
        print(
            f"simulated, {trace.name}: {found.node_hours:.1f} node-hours,"
            f" {found.node_hours / least:.3f} of the lower bound"
            f" (which is {bound.node_hours_with_wait(trace) / least:.3f} with the wait);"
            f" {found.evictions} evictions; {found.final_nodes} nodes at the end;"
            f" {found.bought_after_a_removal} bought soon after a removal,"
            f" {found.bought_after_a_removal_while_steady} while steady",
            flush=True,
        )


if __name__ == "__main__":
    main()
