"""Finds the extended resources that kube-scheduler ignores, because an extender handles them.

The scheduler's configuration lists them, but it is a file that the API does not serve. A pod that
runs with a resource that no node advertises shows the same. Yet a tenant can make such a pod by
setting nodeName, so outside the trusted namespaces a pod speaks only for its own workload.
"""

import functools

from elbowroom.api.diskpool import TOPOLVM_DRIVERS
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import quantity
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.scheduling.node_info import PodInfo

# TopoLVM's webhook adds these to a pod, only so that the scheduler calls its extender.
MARKERS = frozenset(f"{driver}/capacity" for driver in TOPOLVM_DRIVERS)
# Every kubelet reports this, but a Node that was written by hand often leaves it out.
EPHEMERAL_STORAGE = "ephemeral-storage"

# A namespace, and the kind and name of a pod's controller, or of the pod if it has none.
_Workload = tuple[str, str, str]


class ExtenderResources:
    def __init__(self, snapshot: Snapshot) -> None:
        self._nodes, self._pods = snapshot[ALL_NODES], snapshot[ALL_PODS]
        self._trust, self._is_preview = snapshot.trust, snapshot.is_preview

    def ignored(self, pod_info: PodInfo) -> tuple[str, ...]:
        """Return the pod's requests that no node needs to have."""
        pod = pod_info.pod
        return tuple(
            name
            for name in pod_info.requests
            if (is_extended(name) or name == EPHEMERAL_STORAGE)
            and name not in self._advertised
            and not _scheduler_misses(pod, name)
            and self._is_unchecked(name, pod)
        )

    def _is_unchecked(self, name: str, pod: Pod) -> bool:
        if name == EPHEMERAL_STORAGE:
            return bool(self._nodes) and all(map(self._is_preview, self._nodes))
        return name in MARKERS or bool(self._shown_by.get(name, set()) & {None, _workload(pod)})

    @functools.cached_property
    def _advertised(self) -> set[str]:
        """A resource stays listed, as 0, after its device plug-in has gone."""
        return {name for node in self._nodes for name in node.status.allocatable}

    @functools.cached_property
    def _shown_by(self) -> dict[str, set[_Workload | None]]:
        """By resource, the workloads that run with it. None stands for a trusted one."""
        found: dict[str, set[_Workload | None]] = {}
        nodes = {node.name for node in self._nodes}
        for pod in self._pods:
            if pod.status.phase != "Running" or pod.spec.node_name not in nodes:
                continue
            for container in (*pod.spec.containers, *pod.spec.init_containers):
                for name, amount in (
                    container.resources.requests.items() if container.resources else ()
                ):
                    if name not in self._advertised and quantity.parse(amount):
                        workload = _workload(pod)
                        # A static pod does not pass the scheduler.
                        trusted = self._trust.covers(pod) and workload[1] != "Node"
                        found.setdefault(name, set()).add(None if trusted else workload)
        return found


def is_extended(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name


def _scheduler_misses(pod: Pod, name: str) -> bool:
    """Whether kube-scheduler has itself refused the pod for want of the resource."""
    condition = pod.unschedulable_condition
    return condition is not None and f"Insufficient {name}" in condition.message


def _workload(pod: Pod) -> _Workload:
    owner = pod.controller
    return pod.metadata.namespace, *((owner.kind, owner.name) if owner else ("Pod", pod.name))
