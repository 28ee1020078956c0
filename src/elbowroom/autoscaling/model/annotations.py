"""Reads the annotations by which cluster-autoscaler's and Karpenter's users keep a node."""

import re
from datetime import datetime

from elbowroom.headroom.model import durations
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import Node
from elbowroom.kube.objects.pod import DO_NOT_DISRUPT, Pod
from elbowroom.scheduling.pods import leaves_on_drain

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# The last of each is Karpenter's older name.
_ON_NODES = (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT, "karpenter.sh/do-not-consolidate")
_ON_PODS = (DO_NOT_DISRUPT, "karpenter.sh/do-not-evict")
KEYS = (SAFE_TO_EVICT, SAFE_VOLUMES, *_ON_NODES, *_ON_PODS)

# Go also reads the durations .5h and 1.h.
_MISSING_ZERO = re.compile(r"(?<![0-9])(?=\.[0-9])|(?<=[0-9]\.)(?![0-9])")


def keeping_node(node: Node) -> str | None:
    """Return the Node's annotation that keeps it."""
    return next((key for key in _ON_NODES if node.metadata.annotations.get(key) == "true"), None)


def keeping_pod(pod: Pod, now: datetime) -> str | None:
    """Return the pod's annotation that keeps its node. Karpenter's counts on DaemonSet pods too."""
    notes = pod.metadata.annotations
    if not notes or not pod.is_live:
        return None
    for key in _ON_PODS:
        if notes.get(key) == "true":
            return key
    if notes.get(SAFE_TO_EVICT) == "false" and leaves_on_drain(pod):
        return f'{SAFE_TO_EVICT}: "false"'
    text = notes.get(DO_NOT_DISRUPT)
    return DO_NOT_DISRUPT if text and _is_younger_than(text, pod, now) else None


def _is_younger_than(duration: str, pod: Pod, now: datetime) -> bool:
    """Count from when the kubelet took the pod, which may have waited long for a node."""
    try:
        seconds = durations.seconds(_MISSING_ZERO.sub("0", duration.removeprefix("+")))
    except BadInput:
        return False
    started = pod.status.start_time
    if started is None and pod.status.phase != "Pending":
        # An older snapshot, or a file that was written by hand.
        started = pod.metadata.creation_timestamp
    return (max(0, (now - started).total_seconds()) if started else 0) < seconds
