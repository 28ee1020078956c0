"""Predicts which DaemonSet pods a new node will run.

Any tenant can create a DaemonSet, and a wrong guess would block scale-up for everyone. So a
DaemonSet counts only if its pod can be expected to be admitted and scheduled.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import Affinity, Pod
from elbowroom.kube.objects.templates import ALL_DAEMON_SETS, DAEMON_SETS
from elbowroom.nodegroups.model.template_node import TemplateNode
from elbowroom.scheduling import admission, filters, placement
from elbowroom.scheduling.node_info import NodeInfo, PodInfo
from elbowroom.scheduling.pods import PodRole, role

# A node this old has the pods of all DaemonSets that work.
_STARTUP_TIME = timedelta(seconds=30)

_Key = tuple[str, str]


class DaemonSets:
    def __init__(self, snapshot: Snapshot, node_infos: Iterable[NodeInfo]) -> None:
        self._snapshot = snapshot
        self._newest_first = sorted(node_infos, key=self._registered, reverse=True)
        samples = []
        for each in snapshot[ALL_DAEMON_SETS]:
            template, namespace = each.spec.template, each.metadata.namespace or "default"
            if each.terminating or template.spec.node_name:
                continue
            pod = admission.admitted(template, namespace, each.name, snapshot)
            pod.metadata.owner_references = (DAEMON_SETS.owner(each),)
            # A manifest that was never applied, or a file, has no real pods to check.
            check = snapshot.live and each.metadata.resource_version and not _is_system(pod)
            samples.append((PodInfo.of(pod), check))
        pods_of: dict[_Key | None, dict[str, PodInfo]] = defaultdict(dict)
        for node_info in self._newest_first if any(check for _, check in samples) else ():
            for pod_info in node_info.pods:
                pods_of[_owner(pod_info.pod)][node_info.name] = pod_info
        seen = (self._as_seen(x, pods_of[_owner(x.pod)]) if check else x for x, check in samples)
        self._samples = [x for x in seen if x]
        self._samples.sort(key=lambda x: (-x.pod.spec.priority, not _is_system(x.pod), x.pod.key))

    def missing_from(self, node_info: NodeInfo) -> Iterator[PodInfo]:
        """Yield the DaemonSet pods that the node will still get. Add each before the next."""
        present = {_owner(each.pod) for each in node_info.pods}
        missing = (x for x in self._samples if _owner(x.pod) not in present)
        return _fitting(missing, node_info.node, node_info)

    def overhead_only(self, node_info: NodeInfo) -> NodeInfo:
        """Return a copy of the node with only the pods that a new node like it would run too."""
        bare = NodeInfo(node_info.node, uses_pod_cidr=node_info.uses_pod_cidr)
        for pod_info in node_info.pods:
            if _is_system(pod_info.pod) and role(pod_info.pod) is PodRole.OVERHEAD:
                bare.add(pod_info)
        # A tenant can give any pod an owner, so elsewhere only the DaemonSet's template counts.
        present = {_owner(each.pod) for each in node_info.pods if not _is_system(each.pod)}
        alike = TemplateNode(node_info.node).named(f"(like {node_info.name})")
        samples = (x for x in self._samples if _owner(x.pod) in present)
        for pod_info in _fitting(samples, alike, bare):
            bare.add(pod_info)
        return bare

    def _as_seen(self, sample: PodInfo, pods_by_node: dict[str, PodInfo]) -> PodInfo | None:
        """Return the sample pod, capped to the DaemonSet's newest real pod.

        Return None if the newest node that could run the pod lacks it: a quota may forbid it.
        """
        for node_info in self._newest_first if pods_by_node else ():
            if not placement.may_run_on(sample.pod.spec, node_info.node):
                continue
            if running := pods_by_node.get(node_info.name):
                return _capped_to(sample, running)
            age = self._snapshot.time - self._registered(node_info)
            started = node_info.node.ready and age > _STARTUP_TIME
            if started and not filters.filter_capacity(sample, node_info):
                return None
        return None

    def _registered(self, node_info: NodeInfo) -> datetime:
        return node_info.node.metadata.creation_timestamp or self._snapshot.time


def _capped_to(sample: PodInfo, running: PodInfo) -> PodInfo:
    """Limit a template's requests, ports, pod affinity and priority to those of a running pod.

    Quotas and Pod Security check pods, so a changed template may ask for what no pod gets.
    """
    template, admitted = sample.pod.spec, running.pod.spec
    # The pod's own node affinity names its node.
    node_affinity = template.affinity and template.affinity.node_affinity
    affinity = replace(admitted.affinity or Affinity(), node_affinity=node_affinity)
    priority = min(template.priority, admitted.priority)
    spec = replace(template, affinity=affinity, priority=priority)
    # Not `running.requests`: capped to its node, a pod that fits nowhere would fill a new one.
    most = PodInfo.of(running.pod).requests
    requests = {name: min(x, most[name]) for name, x in sample.requests.items() if name in most}
    return PodInfo(Pod(sample.pod.metadata, spec), requests, running.ports if sample.ports else ())


def _fitting(samples: Iterable[PodInfo], node: Node, node_info: NodeInfo) -> Iterator[PodInfo]:
    """Yield a pod of each DaemonSet that selects `node`, if `node_info` has capacity for it."""
    for sample in samples:
        pod = sample.pod
        if placement.may_run_on(pod.spec, node) and not filters.filter_capacity(sample, node_info):
            names = replace(pod.metadata, name=f"{pod.name}-{node_info.name}")
            yield PodInfo(Pod(names, pod.spec), sample.requests, sample.ports)


def _owner(pod: Pod) -> _Key | None:
    owner = pod.controller
    return (pod.metadata.namespace, owner.name) if owner and owner.kind == "DaemonSet" else None


def _is_system(pod: Pod) -> bool:
    return pod.metadata.namespace == "kube-system"
