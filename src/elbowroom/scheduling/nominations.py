"""Whether a pod's nominatedNodeName means that it will run on that node.

After preemption it does. From Kubernetes 1.35 the scheduler also nominates a node while it waits
for a pod's volumes. It has tested the claims one by one, so several may never fit there together.
"""

import functools

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.pod import ALL_PODS, Pod


class Nominations:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def node_of(self, pod: Pod) -> str:
        """Return the node that the pod has or will get, or an empty string."""
        node = pod.status.nominated_node_name
        if pod.spec.node_name or not node:
            return pod.spec.node_name
        if len(pod.spec.volumes) <= 1:
            return node
        victims = (x for x in self._terminating if x.spec.priority < pod.spec.priority)
        return node if any(each.spec.node_name == node for each in victims) else ""

    @functools.cached_property
    def _terminating(self) -> list[Pod]:
        return [pod for pod in self._snapshot[ALL_PODS] if pod.terminating]
