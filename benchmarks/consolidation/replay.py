"""Replays a trace on real control planes, one for each autoscaler and all at the same time."""

import asyncio
import contextlib
import shutil
import time

from benchmarks import harness
from benchmarks.consolidation.contenders import CONTENDERS, SPEED
from benchmarks.consolidation.meter import Meter, PodState
from elbowroom.kube import tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.sandbox.machines.kubelets import Kubelets
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.scheduling.eviction import is_healthy
from tests.support import workloads as made
from tests.support.outages import budget

# In seconds of the trace, from a pod's binding until it is Ready.
POD_START = 20


class _SlowKubelets(Kubelets):
    """Without a time to start, an evicted pod would be back before anything could miss it."""

    def __init__(self, client, caches):
        super().__init__(client, caches)
        self._ready_at = {}

    async def _sync_pod(self, key):
        pod, now = self._pods.get(key), time.monotonic()
        starts = pod and not pod.terminating
        if (
            starts
            and (left := self._ready_at.setdefault(pod.uid, now + POD_START / SPEED) - now) > 0
        ):
            return left
        return await super()._sync_pod(key)


class _Run:
    def __init__(self, name, trace):
        self.name, self._trace, self.meter = name, trace, Meter(trace)
        self.began = None

    async def start(self, stack, logs):
        self.plane, self._client = await stack.enter_async_context(harness.fresh_api_server())
        if logs:
            stack.callback(shutil.copytree, self.plane.logs, logs / self.name, dirs_exist_ok=True)
        self.plane.start_scheduler()
        await CONTENDERS[self.name][0](stack, self.plane, self._client, self._trace.node)
        await self.plane.until_controllers_run(self._client)
        caches = Caches(self._client)
        kubelets = _SlowKubelets(self._client, caches)
        stack.enter_context(caches.of(ALL_PODS).subscribed(self._on_pod))
        stack.enter_context(caches.of(ALL_NODES).subscribed(self._on_node))
        await stack.enter_async_context(tasks.background(caches.run()))
        await stack.enter_async_context(tasks.background(kubelets.run()))
        for each in self._trace.workloads:
            if each.min_available:
                body = budget(each.name, each.name, minAvailable=each.min_available)
                await self._client.create(BUDGETS.resource, body)

    async def warm_up(self):
        for step in self._trace.steps:
            if step.time == 0:
                await self._scale(step)

        async def all_ready():
            return self.meter.all_ready

        await harness.until(self.plane, f"the first pods under {self.name}", all_ready, every=0.5)

    async def follow(self):
        for step in self._trace.steps:
            if step.time > 0:
                await self._sleep_until(step.time)
                await self._scale(step)
        await self._sleep_until(self._trace.seconds)
        self._advance()
        return self.meter.result()

    async def _sleep_until(self, moment):
        await asyncio.sleep(self.began + moment / SPEED - time.monotonic())
        for process in self.plane.processes.values():
            process.check()

    async def _scale(self, step):
        name, (cpu, memory), _ = step.workload
        self._advance()
        self.meter.scale(name, step.replicas)
        body = made.deployment(1, f"default/{name}", cpu=f"{cpu}m", memory=f"{memory}Mi")
        body["spec"]["replicas"] = step.replicas
        await self._client.apply(DEPLOYMENTS, body)

    def _advance(self):
        if self.began:
            self.meter.advance((time.monotonic() - self.began) * SPEED)

    def _on_node(self, old, new):
        self._advance()
        if not old:
            self.meter.node_joined()
        elif not new:
            self.meter.node_removed()

    def _on_pod(self, old, new):
        self._advance()
        pod = new or old
        lives = bool(new) and not pod.terminating
        state = PodState(
            pod.metadata.labels["app"],
            pending=lives and not pod.spec.node_name,
            ready=lives and pod.status.phase == "Running" and is_healthy(pod),
            evicted=any(x.reason == "EvictionByEvictionAPI" for x in pod.status.conditions),
        )
        self.meter.pod_changed(pod.uid, state)


async def results(trace, names, logs=None):
    """By name, what each autoscaler reached. `logs` is a folder that keeps what they printed."""
    runs = [_Run(name, trace) for name in names]
    async with contextlib.AsyncExitStack() as stack:
        for run in runs:
            await run.start(stack, logs)
        await asyncio.gather(*(run.warm_up() for run in runs))
        for run in runs:
            run.began = time.monotonic()
        return dict(zip(names, await asyncio.gather(*(x.follow() for x in runs)), strict=True))
