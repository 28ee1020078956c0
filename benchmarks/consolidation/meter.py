"""Measures one autoscaler from its nodes and pods alone. All times are seconds of the trace."""

from collections import Counter
from typing import NamedTuple

from benchmarks.consolidation.traces import BOOT, HOUR, WAIT


class PodState(NamedTuple):
    workload: str
    pending: bool = False
    ready: bool = False
    evicted: bool = False


class Result(NamedTuple):
    node_hours: float
    final_nodes: int
    evictions: int
    most_evictions_of_a_workload: int
    seconds_with_no_ready_replica: float
    budgets_broken: int
    bought_after_a_removal: int
    bought_after_a_removal_while_steady: int
    pod_seconds_pending: float


class Meter:
    """The time stays at 0 while the first pods start."""

    def __init__(self, trace):
        self._trace, self._now = trace, 0
        self._min_available = {each.name: each.min_available for each in trace.workloads}
        self._pods, self._replicas, self._ready = {}, Counter(), Counter()
        # By workload: the pods that the trace asked for, that were made, and that were evicted.
        self._asked, self._made, self._evicted = Counter(), Counter(), Counter()
        # The workloads that have lost their last Ready pod.
        self._down = set()
        self._joined, self._removed = [], []
        self._pending = self._broken = 0
        self._node_seconds = self._down_seconds = self._pending_seconds = 0

    @property
    def nodes(self):
        return len(self._joined) - len(self._removed)

    @property
    def all_ready(self):
        return +self._ready == +self._replicas

    def advance(self, now):
        passed = min(now, self._trace.seconds) - self._now
        self._now += passed
        self._node_seconds += passed * self.nodes
        self._down_seconds += passed * len(self._down)
        self._pending_seconds += passed * self._pending

    def scale(self, workload, replicas):
        self._asked[workload] += max(0, replicas - self._replicas[workload])
        self._replicas[workload] = replicas
        if not replicas:
            self._down.discard(workload)

    def node_joined(self):
        """A node is paid for from the start of its boot."""
        self._joined.append(self._now)
        self._node_seconds += min(BOOT, self._now)

    def node_removed(self):
        self._removed.append(self._now)

    def pod_changed(self, uid, new):
        name = new.workload
        self._made[name] += uid not in self._pods
        old, self._pods[uid] = self._pods.get(uid, PodState(name)), new
        self._pending += new.pending - old.pending
        self._ready[name] += new.ready - old.ready
        self._evicted[name] += new.evicted and not old.evicted
        if self._ready[name]:
            self._down.discard(name)
        if old.ready and not new.ready:
            self._broken += self._ready[name] < self._min_available[name]
            if self._replicas[name] and not self._ready[name]:
                self._down.add(name)

    def result(self):
        # A pod that was replaced in any other way was disturbed as much as an evicted one.
        evictions = self._evicted | (self._made - self._asked)
        bought = [time - BOOT for time in self._joined if time > 0]
        again = [x for x in bought if any(0 <= x - each <= WAIT for each in self._removed)]
        return Result(
            self._node_seconds / HOUR,
            self.nodes,
            evictions.total(),
            max(evictions.values(), default=0),
            self._down_seconds,
            self._broken,
            len(again),
            sum(time > self._trace.steady_from + BOOT for time in again),
            self._pending_seconds,
        )
