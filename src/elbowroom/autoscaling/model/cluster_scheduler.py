"""The scheduler with Elbowroom's plug-ins, as the autoscaler and the reports use it."""

from collections.abc import Mapping
from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import cni
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import ALL_ATTRIBUTES_CLASSES, PersistentVolumeClaim
from elbowroom.kube.resource import Query
from elbowroom.scheduling import framework, scheduler
from elbowroom.scheduling.extender_resources import ExtenderResources
from elbowroom.scheduling.node_info import PodInfo
from elbowroom.storage.model import volume_binding, volume_limits

QUERIES: tuple[Query[Any], ...] = (
    *scheduler.QUERIES,
    *volume_binding.QUERIES,
    *volume_limits.QUERIES,
    ALL_ATTRIBUTES_CLASSES,
    *cni.QUERIES,
)


class ClusterScheduler(scheduler.Scheduler):
    def __init__(self, snapshot: Snapshot) -> None:
        self.volumes = volume_binding.VolumeBinding(snapshot)
        self._extender_resources = ExtenderResources(snapshot)
        plugins = self.volumes, volume_limits.VolumeLimits(snapshot, self.volumes.resolver)
        super().__init__(snapshot, plugins, uses_pod_cidrs=cni.own_ipam(snapshot) is None)

    def pending_pod(
        self, pod: Pod, planned: Mapping[str, PersistentVolumeClaim] | None = None
    ) -> framework.PendingPod:
        pod_info = PodInfo.of(pod)
        ignored = self._extender_resources.ignored(pod_info)
        return framework.pre_filter(pod_info, planned or {}, self._plugins, ignored)
