"""The pods that the front serves, and their churn."""

import asyncio
import collections
import itertools
import time

import msgspec

from benchmarks.world import shapes as stages
from benchmarks.world.population import Population

# Like the API server's watch cache, it forgets what is older.
_EVENTS_KEPT = 20_000
# How many replacements are under way at a time.
_OVERLAP = 50


class Replay:
    def __init__(self, nodes, shapes):
        self.version = 0
        self.events = collections.deque(maxlen=_EVENTS_KEPT)
        self.changed = asyncio.Event()
        self.pods = {}
        self.unscheduled = set()
        self._population, self._shapes = Population(nodes), shapes
        for pod in self._population.pods:
            self._show("ADDED", pod, stages.RUNNING)
        self._families = collections.defaultdict(list)
        for pod in self._population.pods:
            if pod.workload.kind in ("ReplicaSet", "Job"):
                self._families[id(pod.workload)].append(pod)
        self._rollouts = self._roll_out()
        self._under_way = collections.deque()

    async def churn(self, rate):
        began = time.monotonic()
        for count in itertools.count():
            await asyncio.sleep(began + count / rate - time.monotonic())
            self._step()

    def strand(self, count):
        """Leaves exactly this many pods that no node can take."""
        for key in [key for key in self.unscheduled if key.startswith("default/")]:
            self._publish("DELETED", key, msgspec.json.decode(self.pods[key]))
        workload = self._population.workload("ReplicaSet")
        workload.values |= {b"namespace": b"default", b"cpu": b"500"}
        for _ in range(count):
            pod = self._population.replica(workload)
            self.add_waiting(msgspec.json.decode(pod.rendered(self._shapes, stages.PENDING, 0)))

    def add_waiting(self, pod):
        """Adds a pod of the namespace `default` that the scheduler has refused."""
        refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        pod["status"]["conditions"] = [refused | {"message": "5000 Insufficient cpu."}]
        self._publish("ADDED", f"default/{pod['metadata']['name']}", pod)

    def _publish(self, event, key, body):
        body["metadata"]["resourceVersion"] = str(self.version + 1)
        self._store(event, key, msgspec.json.encode(body), pending=True)

    def _step(self):
        while True:
            while len(self._under_way) < _OVERLAP:
                self._under_way.append(next(self._rollouts))
            replacement = self._under_way.popleft()
            if step := next(replacement, None):
                self._under_way.append(replacement)
                self._show(*step)
                return

    def _roll_out(self):
        """One workload after another replaces its pods: with a new revision, or a few alone."""
        population, families = self._population, list(self._families.values())
        while True:
            population.dice.shuffle(families)
            for family in families:
                workload, places = family[0].workload, range(len(family))
                if population.dice.random() < 0.5:
                    kept = {key: workload.values[key] for key in (b"app", b"namespace")}
                    workload = population.workload(workload.kind, workload.shape)
                    workload.values |= kept
                else:
                    places = population.dice.sample(places, 1 + len(family) // 3)
                for place in places:
                    old, new = family[place], population.replica(workload)
                    if new.key not in self.pods:
                        family[place] = new
                        yield _replacement(old, new)

    def _show(self, event, pod, stage):
        body = pod.rendered(self._shapes, stage, self.version + 1)
        self._store(event, pod.key, body, pending=stage == stages.PENDING)

    def _store(self, event, key, body, pending):
        self.version += 1
        self.pods[key] = body
        self.unscheduled.discard(key)
        if event == "DELETED":
            del self.pods[key]
        elif pending:
            self.unscheduled.add(key)
        self.events.append((event.encode(), body))
        self.changed.set()
        self.changed.clear()


def _replacement(old, new):
    yield "ADDED", new, stages.PENDING
    for stage in (stages.BOUND, stages.CREATING, stages.RUNNING):
        yield "MODIFIED", new, stage
    yield "MODIFIED", old, stages.TERMINATING
    yield "MODIFIED", old, stages.FINISHED
    yield "DELETED", old, stages.FINISHED
