"""The scheduler with Elbowroom's plug-ins, as the autoscaler and the reports use it."""

from typing import Any

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import cni
from elbowroom.kube.resource import Query
from elbowroom.scheduling import scheduler
from elbowroom.storage.model import volume_binding

QUERIES: tuple[Query[Any], ...] = (*scheduler.QUERIES, *volume_binding.QUERIES, *cni.QUERIES)


class ClusterScheduler(scheduler.Scheduler):
    def __init__(self, snapshot: Snapshot) -> None:
        self.volumes = volume_binding.VolumeBinding(snapshot)
        super().__init__(snapshot, [self.volumes], uses_pod_cidrs=cni.own_ipam(snapshot) is None)
