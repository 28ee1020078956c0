"""The consolidation that the NodeGroups' records describe, simulated on one snapshot."""

import functools
from collections.abc import Sequence
from datetime import datetime

from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.cluster_scheduler import ClusterScheduler
from elbowroom.autoscaling.model.consolidation.blockers import LONGEST_WAIT, Blockers
from elbowroom.autoscaling.model.consolidation.changes import Changes
from elbowroom.autoscaling.model.consolidation.packing import BoundPod, Packer, set_of
from elbowroom.autoscaling.model.relocation import Relocator
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import Pod
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_index import NodeSet
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.pods import leaves_on_drain


class Run:
    def __init__(self, snapshot: Snapshot, changes: Changes) -> None:
        self.snapshot, self.changes, self.now = snapshot, changes, snapshot.time
        self.running = changes.running
        self.records = [record for _, record in self.running]
        self.scheduler = ClusterScheduler(snapshot)
        self.relocator = Relocator(snapshot, self.scheduler)
        self.blockers = Blockers(snapshot, self.relocator)
        self.packer = Packer(self.relocator, self.blockers)
        nodes = self.scheduler.node_infos
        for record in self.records:
            record.nodes = [name for name in record.nodes if name in nodes]
            record.queued = [name for name in record.queued if name in nodes]
        self.draining = [nodes[name] for record in self.records for name in record.nodes]
        self.evicted = frozenset(uid for record in self.records for uid in record.evict)
        self.expected = {uid: n for x in self.records for uid, n in x.scheduled.items()}
        # The time from which the wait for progress counts.
        self.changed = max(record.changed for record in self.records)
        self.last_step = self.changed

    @functools.cached_property
    def waiting(self) -> list[Pod]:
        return scale_up.waiting_pods(self.snapshot)

    def prepare(self, node_infos: Sequence[NodeInfo]) -> list[PendingPod]:
        """Simulate what happens by itself: pods end, and others get nodes. Return those left."""
        for node_info in node_infos:
            for each in [x for x in node_info.pods if x.pod.terminating]:
                self.scheduler.remove_pod(each, node_info)
            if sets := self.blockers.volumes_to_move(node_info.name):
                self.packer.include_volumes(node_info, sets)
        return self.packer.place_waiting(self.waiting, set_of(node_infos))

    def first_unplaced(self, node_infos: Sequence[NodeInfo], closed: NodeSet) -> BoundPod | None:
        with self.scheduler.trial():
            return self.packer.move(self.packer.leaving(node_infos), closed)

    def allow_until(self, *times: datetime | None) -> None:
        """Count these as progress, up to a limit: tenants set them, and other plans wait."""
        latest = max(filter(None, times), default=self.changed)
        self.changed = max(self.changed, min(latest, self.last_step + LONGEST_WAIT))


def does_not_fit(stuck: BoundPod) -> str:
    return f"pod {stuck.pod_info.pod.key} no longer fits on the other nodes"


def bound_pods(node_info: NodeInfo) -> list[Pod]:
    pods = (each.pod for each in node_info.pods)
    return [x for x in pods if x.spec.node_name and leaves_on_drain(x) and not x.terminating]
