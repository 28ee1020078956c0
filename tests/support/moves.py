"""Simulated machines in the test's process, with a workload that writes to each mounted volume."""

import asyncio
import contextlib
import itertools
import json
import re
from collections import defaultdict

from elbowroom.api import volumemove
from elbowroom.api.diskvolume import DISK_VOLUMES
from elbowroom.api.volumemove import VOLUME_MOVES
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import CLAIMS, PERSISTENT_VOLUMES
from elbowroom.kube.resource import Resource
from elbowroom.storage.model import tags
from tests.support import disks, workloads
from tests.support.disks import FaultyHost
from tests.support.proxy import close_connection
from tests.support.waiting import eventually

STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets", Object, namespaced=True)
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets", Object, namespaced=True)
BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", Object, True)
SIZE = "32Mi"
_WRITES = "POST|PATCH|DELETE"
_OF_A_MOVE = r"/(diskvolumes|persistentvolumes|volumemoves|nodes/|.*/eviction)"


class Machines:
    def __init__(self, cluster):
        self.hosts = {}
        # By claim: all that has been written to it.
        self.written = defaultdict(str)
        self._cluster = cluster
        self._harm = []
        self._records = itertools.count()

    def new_host(self, groups, file):
        host = self.hosts[file.parent.name] = FaultyHost(groups)
        return host

    async def keep_writing(self):
        while True:
            seen = set()
            for claim, volume in self._mounted():
                if claim in seen or volume.content != self.written[claim]:
                    self._harm.append(f"{claim} has two writers, or has lost a write")
                seen.add(claim)
                volume.content += f"{next(self._records)} "
                self.written[claim] = volume.content
            await asyncio.sleep(0.02)

    def _mounted(self):
        for host in self.hosts.values():
            devices = {x.device for path, x in host.mounts.items() if "/pods/" in path}
            for volume in filter(None, map(host.lvm.volume_at, devices)):
                yield tags.value(volume.tags, tags.CLAIM).removeprefix("default/"), volume

    def lvs(self):
        return {
            (node, name)
            for node, host in self.hosts.items()
            for name, volume in host.lvm.groups["ssd"].volumes.items()
            if volume.kind != "thin-pool"
        }

    async def add(self, gibibytes=1):
        return await disks.add_machine(self._cluster, ssd=gibibytes)

    async def database(self, name="db", claims=("data", "wal"), replicas=1, block=(), **spec):
        """Create a StatefulSet, and return its first pod's node once that pod writes."""
        templates = [workloads.claim_template(each, SIZE, "ssd") for each in claims]
        for each in templates:
            each["spec"]["volumeMode"] = "Block" if each["metadata"]["name"] in block else None
        pod = workloads.pod_spec("10m", terminationGracePeriodSeconds=1, **spec)
        body = workloads.workload("StatefulSet", f"default/{name}", replicas, pod)
        body["spec"] |= {"volumeClaimTemplates": templates, "podManagementPolicy": "Parallel"}
        await self._cluster.create(STATEFUL_SETS, body)
        wanted = {f"{claim}-{name}-{index}" for claim in claims for index in range(replicas)}
        await eventually(lambda: wanted <= self.written.keys(), "the first writes")
        return await disks.node_running(self._cluster, f"{name}-0")

    async def forbid_evictions(self, app="db", allowed=0):
        spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": allowed}
        names = {"name": app, "namespace": "default"}
        return await self._cluster.create(BUDGETS, {"metadata": names, "spec": spec})

    async def move(self, name="m", claim="data-db-0", to=""):
        body = volumemove.manifest("default", [claim], to, name=name)
        return await self._cluster.create(VOLUME_MOVES, body)

    async def ended(self, name="m", seconds=60):
        move = await self._cluster.until(VOLUME_MOVES, name, lambda x: x.finished, seconds=seconds)
        return move.status.phase, move.reason

    async def waits(self, reason, name="m"):
        return await self._cluster.until(VOLUME_MOVES, name, lambda x: x.reason == reason)

    async def settled(self, pod="db-0"):
        """Wait until the pod writes again and no move has left a trace. Return the pod's node."""
        cluster = self._cluster

        async def traces():
            pvs = {x.spec.csi.volume_handle: x for x in await cluster.all(PERSISTENT_VOLUMES)}
            wanted = {(x.spec.csi.volume_attributes["node"], name) for name, x in pvs.items()}
            volumes = await cluster.all(DISK_VOLUMES)
            yield self.lvs() ^ wanted
            yield {x.name for x in volumes} ^ pvs.keys()
            yield [x for x in volumes if x.spec.transfer or x.status.transfer]
            yield [x.metadata.annotations for x in volumes if x.metadata.annotations]
            yield [x.spec.taints for x in await cluster.all(NODES) if x.spec.taints]
            yield [x for x in await cluster.all(CLAIMS) if x.status.phase != "Bound"]
            yield [x for x in await cluster.all(VOLUME_MOVES) if x.metadata.finalizers]
            yield [x for x in pvs.values() if x.spec.persistent_volume_reclaim_policy != "Delete"]

        async def calm():
            left[:] = [each async for each in traces() if each]
            return not left

        left = []
        try:
            await eventually(calm)
        finally:
            print("left:", left)
        return await self.writing(pod)

    async def writing(self, pod, suffix=""):
        """Wait until the pod writes to volumes that have all earlier writes. Return its node."""
        before = {x: text for x, text in self.written.items() if x.endswith(suffix or pod)}
        await eventually(lambda: all(self.written[x] != before[x] for x in before), "writes")
        assert before and not self._harm
        return await disks.node_running(self._cluster, pod)


def at_each_new_write(proxy, strike, url=_OF_A_MOVE):
    """Lose the reply to each kind of write once, and call `strike`. Return the kinds seen."""
    seen = []

    async def act(request, sent, fault):
        kind = sent.method, _without_values(sent.url.partition("?")[0]), _shape(sent.body)
        if kind in seen:
            return await proxy._forward(request, sent, [])
        seen.append(kind)
        response = await proxy._forward(request, sent, [])
        strike()
        close_connection(request)
        return response

    proxy._add(_WRITES, url, b"", float("inf"), act)
    return seen


def _without_values(text):
    return re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(?=-|/)|\d{4}-\d\d-\S+Z", "", text)


def _shape(body):
    """The names of the fields that a request sets, and the values that tell its step."""

    def paths(value, path):
        if not isinstance(value, dict):
            tells = path.endswith((".stage", ".phase", ".final", ".removal", ".role"))
            return [f"{path}={value if tells else bool(value)}"]
        return [each for key in value for each in paths(value[key], f"{path}.{key}")]

    with contextlib.suppress(ValueError):
        return sorted(x for x in paths(json.loads(body), "") if "Bytes" not in x)
    return []
