"""Classifies pods: by role, by whether a drain evicts them, and by whether they are pending."""

import enum
import hashlib
import re

from elbowroom.api.headroom import OWNER_LABEL, PROBE_LABEL
from elbowroom.cluster.trust import DEFAULT_TRUST, Trust
from elbowroom.kube.objects.pod import Pod

_PAUSE_IMAGE = re.compile(r"(.*/)?(mirrored-)?pause(-\w+)?([:@][^/]*)?")
_MAX_LABEL = 63


class PodRole(enum.Enum):
    WORKLOAD = enum.auto()
    # A DaemonSet's pod or a static pod. Each new node brings more, so they are not demand.
    OVERHEAD = enum.auto()
    PLACEHOLDER = enum.auto()


def role(pod: Pod, trust: Trust = DEFAULT_TRUST) -> PodRole:
    if is_placeholder(pod, trust):
        return PodRole.PLACEHOLDER
    return PodRole.OVERHEAD if _belongs_to_its_node(pod) else PodRole.WORKLOAD


def leaves_on_drain(pod: Pod) -> bool:
    """Whether a drain evicts the pod."""
    return not (_belongs_to_its_node(pod) or pod.status.finished)


def is_pending(pod: Pod) -> bool:
    """Whether the pod has no node and still needs one."""
    return not (pod.spec.node_name or pod.terminating or pod.status.finished)


def needs_scale_up(pod: Pod) -> bool:
    """Whether the pod is pending and may need a new node.

    kube-scheduler checks PVCs one by one, so it may never mark a pod with several unschedulable.
    """
    return is_pending(pod) and (
        len(pod.spec.volumes) > 1 or (pod.unschedulable and not pod.status.nominated_node_name)
    )


def _belongs_to_its_node(pod: Pod) -> bool:
    owner = pod.controller
    static = "kubernetes.io/config.mirror" in pod.metadata.annotations
    return static or (owner is not None and owner.kind == "DaemonSet")


def is_placeholder(pod: Pod, trust: Trust) -> bool:
    """Whether the pod has a negative priority, and is a Headroom's or runs only `pause`."""
    return pod.spec.priority < 0 and (bool(headroom_of(pod, trust)) or only_pauses(pod))


def headroom_of(pod: Pod, trust: Trust) -> str | None:
    """Return the owner label of a Headroom's placeholder or disk probe.

    Any tenant can copy the label, so it counts only in a trusted namespace.
    """
    labels = pod.metadata.labels
    return labels.get(OWNER_LABEL) or labels.get(PROBE_LABEL) if trust.covers(pod) else None


def only_pauses(pod: Pod) -> bool:
    containers = pod.spec.containers
    return bool(containers) and all(_PAUSE_IMAGE.fullmatch(x.image) for x in containers)


def owner_label(name: str) -> str:
    """Return the label value for a Headroom's name, shortened to 63 characters."""
    return name if len(name) <= _MAX_LABEL else f"{name[: _MAX_LABEL - 11]}x{digest(name)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
