"""The scheduler with Elbowroom's plug-ins, as the autoscaler and the reports use it."""

from collections.abc import Mapping
from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import cni
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.scheduling import framework, scheduler
from elbowroom.scheduling.node_info import PodInfo
from elbowroom.storage.model import volume_binding

QUERIES: tuple[Query[Any], ...] = (*scheduler.QUERIES, *volume_binding.QUERIES, *cni.QUERIES)


class ClusterScheduler(scheduler.Scheduler):
    def __init__(self, snapshot: Snapshot) -> None:
        self.volumes = volume_binding.VolumeBinding(snapshot)
        super().__init__(snapshot, [self.volumes], uses_pod_cidrs=cni.own_ipam(snapshot) is None)

    def pending_pod(
        self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim] | None = None
    ) -> framework.PendingPod:
        return framework.pre_filter(PodInfo.of(pod), planned or {}, self._plugins)
