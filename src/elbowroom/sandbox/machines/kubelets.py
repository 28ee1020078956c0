"""The kubelets of all simulated machines."""

import contextlib
from functools import partial

from elbowroom.kube import errors, tasks
from elbowroom.kube.cache import Caches
from elbowroom.kube.cidr import parse_valid
from elbowroom.kube.client import Client
from elbowroom.kube.controller import Controller
from elbowroom.kube.events import Recorder
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import ALL_NODES, NODES, Node
from elbowroom.kube.objects.pod import PODS, Pod, node_of
from elbowroom.kube.resource import Query
from elbowroom.sandbox.disks.machines import DiskMachines
from elbowroom.sandbox.machines import pod_status
from elbowroom.sandbox.machines.host_local import HostLocal
from elbowroom.sandbox.machines.pod_status import ADDRESSED_PODS
from elbowroom.sandbox.machines.registration import SIMULATED, ready_condition

_MOUNT_RETRY_SECONDS = 0.5


class Kubelets:
    def __init__(self, client: Client, caches: Caches) -> None:
        self._client = client
        self._patch = partial(client.patch, subresource="status", strategic=True)
        self._caches = caches
        self._events = Recorder(client, "kubelet")
        self._nodes = caches.of(ALL_NODES)
        self._pods = caches.of(Query(ADDRESSED_PODS))
        self._pods_on = self._pods.index(node_of)
        self._networks: dict[str, HostLocal] = {}
        self._node_loop = Controller("simulated-nodes", self._sync_node, workers=8)
        self._pod_loop = Controller("simulated-pods", self._sync_pod, workers=16)
        self._disks = DiskMachines(client, caches, self._events, self._remount)
        # Pods that were deleted by force, and may still have volumes: node and UID, by key.
        self._force_deleted: dict[str, tuple[str, str]] = {}

    async def run(self) -> None:
        await self._caches.until_loaded()
        with self._nodes.subscribed(self._on_node), self._pods.subscribed(self._on_pod):
            loops = self._node_loop, self._pod_loop, self._events, self._disks
            await tasks.first(*(each.run() for each in loops))

    def _simulated_node(self, name: str) -> Node | None:
        node = self._nodes.get(name)
        return node if node and SIMULATED in node.metadata.annotations else None

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        self._disks.on_node(old, new)
        if old and not new:
            self._networks.pop(old.name, None)
        if not new or not self._simulated_node(new.name):
            return
        self._node_loop.queue.add(new.name)
        gains_network = new.pod_cidrs and new.name not in self._networks
        if gains_network:
            network = self._networks[new.name] = HostLocal(parse_valid(new.pod_cidrs))
            for pod in self._pods_on[new.name]:
                if pod.status.pod_ips and not pod.spec.host_network and not pod.status.finished:
                    network.adopt(pod.uid, (each.ip for each in pod.status.pod_ips))
        if gains_network or not old:
            self._enqueue_pods(new.name)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.spec.node_name:
            self._pod_loop.queue.add(new.key)
        if old and not new and old.spec.volumes:
            self._force_deleted[old.key] = old.spec.node_name, old.uid
            self._pod_loop.queue.add(old.key)
        if old and (not new or new.status.finished):
            network = self._networks.get(old.spec.node_name)
            if network and network.release(old.uid):
                self._enqueue_pods(old.spec.node_name)

    def _enqueue_pods(self, node_name: str) -> None:
        for pod in self._pods_on[node_name]:
            if pod.status.phase == "Pending" or pod.terminating:
                self._pod_loop.queue.add(pod.key)

    def _remount(self, node_name: str) -> None:
        for pod in self._pods_on[node_name]:
            self._pod_loop.queue.add(pod.key)

    async def _sync_node(self, name: str) -> None:
        node = self._simulated_node(name)
        if node and node.ready != bool(node.pod_cidrs):
            patch = {"status": {"conditions": [ready_condition(bool(node.pod_cidrs))]}}
            with contextlib.suppress(errors.NotFound):
                self._nodes.assume(await self._patch(NODES, node, patch))

    async def _sync_pod(self, key: str) -> float | None:
        if key in self._force_deleted:
            await self._disks.unmount(*self._force_deleted[key])
            del self._force_deleted[key]
        pod = self._pods.get(key)
        node = self._simulated_node(pod.spec.node_name) if pod else None
        if not pod or not node:
            return None
        host_ip = node.ips[0] if node.ips else "127.0.0.1"
        if not pod.is_live:
            await self._disks.unmount(node.name, pod.uid)
            if pod.terminating:
                await self._stop(pod)
            return None
        if not await self._try_mount(pod):
            if not pod.status.container_statuses:
                await self._patch_status(pod, pod_status.creating(pod, host_ip))
            return _MOUNT_RETRY_SECONDS
        if pod.status.phase == "Pending":
            if addresses := (host_ip,) if pod.spec.host_network else self._addresses(pod, node):
                await self._patch_status(pod, pod_status.running(pod, host_ip, addresses))
            elif not pod.status.container_statuses:
                await self._patch_status(pod, pod_status.creating(pod, host_ip))
        return None

    async def _try_mount(self, pod: Pod) -> bool:
        try:
            await self._disks.mount(pod)
        except errors.Failure as error:
            self._events.warning(PODS, pod, "FailedMount", str(error))
            return False
        return True

    async def _stop(self, pod: Pod) -> None:
        # Controllers and finalizers wait for a final phase before they let a pod go.
        if pod.metadata.finalizers and not pod.status.finished:
            await self._patch_status(pod, {"phase": "Failed"})
        await self._client.delete(PODS, pod, grace_seconds=0)

    def _addresses(self, pod: Pod, node: Node) -> tuple[str, ...] | None:
        if node.name not in self._networks:
            message = "network is not ready: the node has no podCIDR"
            self._events.warning(PODS, pod, "NetworkNotReady", message)
            return None
        addresses = self._networks[node.name].assign(pod.uid)
        if not addresses:
            message = f"no IP addresses available in range set: {', '.join(node.pod_cidrs)}"
            self._events.warning(PODS, pod, "FailedCreatePodSandBox", message)
        return addresses

    async def _patch_status(self, pod: Pod, status: Json) -> None:
        with contextlib.suppress(errors.NotFound):
            self._pods.assume(await self._patch(ADDRESSED_PODS, pod, {"status": status}))
