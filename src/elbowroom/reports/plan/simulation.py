"""The cluster while a release is placed in it: its nodes, its quotas, and the pods that wait."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.autoscaling.model import scale_up
from elbowroom.autoscaling.model.scale_up import ScaleUpSimulator
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.taints import Toleration
from elbowroom.reports.plan.replicas import REVISION_LABELS, Replicas
from elbowroom.scheduling import limit_ranges, placement, quota
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pods import is_placeholder
from elbowroom.scheduling.quota import Charge, Quotas
from elbowroom.scheduling.refusal import Refusal
from elbowroom.storage.model.volume_binding import claims_of


class Simulation:
    def __init__(self, snapshot: Snapshot, quotas: Quotas) -> None:
        growing = (each for each in snapshot[ALL_NODE_GROUPS] if each.spec.scaling)
        self.snapshot, self.quotas = snapshot, quotas
        self.simulator = ScaleUpSimulator(snapshot, growing)
        self.scheduler = self.simulator.scheduler
        # By the id() of its pod, each PendingPod that the scheduler was given.
        self.pending_pods: dict[int, PendingPod] = {}
        # The keys of the pods that the release replaces or removes.
        self.replaced: set[str] = set()
        # The id() of each pod that was placed only to find space for a PVC.
        self.stand_ins: set[int] = set()
        # By node, how many pods of each workload it has.
        self.shares: dict[str, Counter[str]] = {}
        self._existing_claims = set(self.scheduler.volumes.claims)
        for each in (
            list(self.scheduler.node_infos.values()) if ALL_PODS in snapshot.unreadable else ()
        ):
            if snapshot.why_unknown_on(ALL_PODS, each.name):
                self.scheduler.remove_node(each)
        self._where = {
            id(x.pod): (x, y) for y in self.scheduler.node_infos.values() for x in y.pods
        }

    def pending_pod(self, pod: Pod, claims: Mapping[str, PersistentVolumeClaim]) -> PendingPod:
        pending = self.pending_pods[id(pod)] = self.scheduler.pending_pod(pod, claims)
        return pending

    def replica(self, replicas: Replicas, index: int) -> PendingPod:
        return self.pending_pod(*replicas.replica(index, self.scheduler.volumes.claims))

    def count(self, replicas: Replicas, nodes: Iterable[str]) -> None:
        for name in nodes:
            self.shares.setdefault(name, Counter())[str(replicas)] += 1

    def place_waiting(self) -> int:
        """Place the pods that wait already, and return how many found a node."""
        waiting = [
            self.pending_pod(pod, {})
            for pod in scale_up.waiting_pods(self.snapshot)
            if not is_placeholder(pod, self.snapshot.trust) and pod.key not in self.replaced
        ]
        return len(waiting) - len(self.simulator.place_all(scale_up.in_packing_order(waiting)))

    def running(self, replicas: Replicas) -> list[tuple[PodInfo, NodeInfo]]:
        return [self._where[id(pod)] for pod in replicas.existing if id(pod) in self._where]

    def is_like_template(self, replicas: Replicas, pod_info: PodInfo, node_info: NodeInfo) -> bool:
        """Whether a running pod takes just what a new one would, so that it can stand for one."""
        old, new = pod_info.pod, replicas.pod
        if replicas.refusal or not placement.selects(new.spec, node_info.node):
            return False
        if self.quotas.of(replicas.namespace) and quota.pod_charge(old) != quota.pod_charge(new):
            return False
        # A DaemonSet's controller replaces the node affinity of each pod by its node's name.
        whole = replicas.kind != "DaemonSet"
        same = _scheduling_fields(pod_info, whole) == _scheduling_fields(PodInfo.of(new), whole)
        return same and all(each in old.spec.volumes for each in new.spec.volumes)

    def _could_return(self, replicas: Replicas, pod_info: PodInfo, node_info: NodeInfo) -> bool:
        """Whether the pod stays, or else its node would take the new pod of a rollout."""
        old, new = pod_info.pod, replicas.pod
        tolerations = (*new.spec.tolerations, *_admitted_tolerations(replicas, pod_info))
        before = replicas.stored or old
        if (
            [x.image for x in before.spec.containers] == [x.image for x in new.spec.containers]
            and replicas.template.metadata.labels.items() <= before.metadata.labels.items()
            and all(each in tolerations for each in old.spec.tolerations)
            and new.spec.node_name in ("", node_info.name)
        ):
            return True
        spec = replace(new.spec, tolerations=tolerations, volumes=())
        pending = self.scheduler.pending_pod(Pod(new.metadata, spec))
        with self.scheduler.trial():
            self.scheduler.remove_pod(pod_info, node_info)
            return not self.scheduler.filter(pending, node_info)

    def keep_running(self, replicas: Replicas) -> dict[str, str]:
        """Return the node of each running replica that stays. Remove the workload's other pods."""
        own, kept, names = self.running(replicas), dict[str, str](), None
        if replicas.kind == "StatefulSet":
            last = max((_ordinal(x.pod.name) for x, _ in own), default=0)
            names = set(map(replicas.pod_name, range(min(replicas.wanted, last + 1))))
        for pod_info, node_info in own:
            pod = pod_info.pod
            stays = len(kept) < replicas.wanted and (names is None or pod.name in names)
            stays = stays and self.is_like_template(replicas, pod_info, node_info)
            if stays and self._could_return(replicas, pod_info, node_info):
                kept[pod.name] = node_info.name
                revision = REVISION_LABELS.get(replicas.kind, "")
                if revision in pod.metadata.labels:
                    replicas.pod.metadata.labels[revision] = pod.metadata.labels[revision]
            else:
                self.scheduler.remove_pod(pod_info, node_info)
        for pod in (each for each in replicas.existing if each.name not in kept):
            self.replaced.add(pod.key)
            self.quotas.add(self._charges_of_existing(pod), -1)
        return kept

    def charges(self, pending: PendingPod) -> list[Charge]:
        """Return what a quota counts for a new pod and its new PVCs."""
        if not self.quotas.of(pending.pod.metadata.namespace):
            return []
        return [quota.pod_charge(pending.pod), *map(quota.claim_charge, self._new_claims(pending))]

    def refusal(self, replicas: Replicas, pending: PendingPod, left: int) -> Refusal | None:
        """Return why the API server would not create this replica, of which `left` are needed."""
        bounded = (limit_ranges.claim_refusal(x, self.snapshot) for x in self._new_claims(pending))
        refusal = replicas.refusal or next(filter(None, bounded), None)
        return refusal or self.quotas.refusal(self.charges(pending), left)

    def _new_claims(self, pending: PendingPod) -> Sequence[PersistentVolumeClaim]:
        claims = (each.claim for each in claims_of(pending))
        return [x for x in claims if x.key not in self._existing_claims and x.requested]

    def _charges_of_existing(self, pod: Pod) -> list[Charge]:
        if not self.quotas.of(pod.metadata.namespace):
            return []
        names = (pod.claim_name(each) for each in pod.spec.volumes if each.ephemeral)
        claims = (self.scheduler.volumes.claims.get(f"{pod.metadata.namespace}/{x}") for x in names)
        return [quota.pod_charge(pod), *(quota.claim_charge(each) for each in claims if each)]


def _scheduling_fields(pod_info: PodInfo, with_affinity: bool) -> object:
    spec = pod_info.pod.spec
    affinity = spec.affinity if with_affinity else None
    return pod_info.requests, pod_info.ports, affinity, spec.topology_spread_constraints


def _admitted_tolerations(replicas: Replicas, pod_info: PodInfo) -> list[Toleration]:
    """Return the tolerations that admission gave a running pod, and would give a new one too."""
    own = pod_info.pod.spec.tolerations
    if replicas.stored:
        return [each for each in own if each not in replicas.stored.spec.tolerations]
    return [x for x in own if x.key in pod_info.requests or placement.is_transient_taint(x.key)]


def _ordinal(name: str) -> int:
    text = name.rpartition("-")[2]
    return int(text) if text.isdecimal() and len(text) < 7 else 0
