"""Which of Kubernetes' feature gates a cluster has on, as far as its objects show."""

import re

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS

_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})")
_POD_LEVEL_RESOURCES = (1, 34)


def pod_level_resources(snapshot: Snapshot) -> bool:
    """Whether the API server keeps a pod's spec.resources. Before 1.34 it drops it by default.

    No kubelet is newer than the API server. A stored pod with the field shows that the gate is on.
    """
    versions = (_VERSION.match(x.status.node_info.kubelet_version) for x in snapshot[ALL_NODES])
    newest = max(((int(x[1]), int(x[2])) for x in versions if x), default=_POD_LEVEL_RESOURCES)
    return newest >= _POD_LEVEL_RESOURCES or any(x.spec.resources for x in snapshot[ALL_PODS])
