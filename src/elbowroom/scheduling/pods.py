"""What a pod is to headroom: a workload, a node's own overhead, or a placeholder."""

import enum
import hashlib
import re

from elbowroom.api.headroom import OWNER_LABEL, PROBE_LABEL
from elbowroom.cluster.trust import DEFAULT_TRUST, Trust
from elbowroom.kube.objects.pod import Pod

_PAUSE_IMAGE = re.compile(r"(.*/)?(mirrored-)?pause(-\w+)?([:@][^/]*)?")
_MAX_LABEL = 63


class Role(enum.Enum):
    WORKLOAD = enum.auto()
    # Comes with every node, so counting it would let headroom feed on the nodes that it buys.
    OVERHEAD = enum.auto()
    PLACEHOLDER = enum.auto()


def role(pod: Pod, trust: Trust = DEFAULT_TRUST) -> Role:
    if is_placeholder(pod, trust):
        return Role.PLACEHOLDER
    owner = pod.controller
    static = "kubernetes.io/config.mirror" in pod.metadata.annotations
    return Role.OVERHEAD if static or (owner and owner.kind == "DaemonSet") else Role.WORKLOAD


def is_placeholder(pod: Pod, trust: Trust) -> bool:
    """Ours, or anyone's pause pod that an ordinary pod can preempt."""
    return pod.spec.priority < 0 and (bool(headroom_of(pod, trust)) or only_pauses(pod))


def headroom_of(pod: Pod, trust: Trust) -> str | None:
    """The Headroom's label, for a placeholder or disk probe of ours. Any tenant can copy labels."""
    labels = pod.metadata.labels
    return labels.get(OWNER_LABEL) or labels.get(PROBE_LABEL) if trust.covers(pod) else None


def only_pauses(pod: Pod) -> bool:
    containers = pod.spec.containers
    return bool(containers) and all(_PAUSE_IMAGE.fullmatch(x.image) for x in containers)


def owner_label(name: str) -> str:
    """Stands for the Headroom of that name in a label."""
    return name if len(name) <= _MAX_LABEL else f"{name[: _MAX_LABEL - 11]}x{digest(name)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
