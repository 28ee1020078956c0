"""The group that consolidates: it has no more nodes than its pods need, and no plan is left."""

import math

from tests.chaos.checker.world import UNSETTLED, Violation, annotation, at, is_going, label

# The name of the group, and of the Deployment that runs on it.
PACKED = "packed"
PODS_PER_NODE = 3
_TAINT = "elbowroom.dev/consolidation-candidate"
_AWAITING_ZONES = "elbowroom.dev/awaiting-zones"
_COST = "controller.kubernetes.io/pod-deletion-cost"


def at_rest(world):
    for name, group in world.api["groups"].items():
        if annotation(group, "elbowroom.dev/consolidating"):
            yield Violation(UNSETTLED, f"group {name} still consolidates")
    # Only a group of ten or more nodes keeps a candidate that cannot go.
    for name, node in world.api["nodes"].items():
        taints = {each["key"] for each in at(node, "spec.taints", [])}
        if _AWAITING_ZONES in taints:
            yield Violation(UNSETTLED, f"node {name} still waits for other zones")
        if _TAINT in taints:
            yield Violation(UNSETTLED, f"node {name} still has the taint of a consolidation")
    for name, pod in (world.api["pods"] | world.api["tenant's pods"]).items():
        if annotation(pod, _COST) and not is_going(pod):
            yield Violation(UNSETTLED, f"pod {name} still has the deletion cost of a candidate")
        if annotation(pod, "elbowroom.dev/released") and not is_going(pod):
            yield Violation(UNSETTLED, f"pod {name} is still released from its ReplicaSet")
        elif "elbowroom.dev/released-pod" in pod["metadata"].get("finalizers", ()):
            yield Violation(UNSETTLED, f"pod {name} still has the finalizer of a released pod")
    nodes = world.api["nodes"]
    own = {name for name, x in nodes.items() if label(x, "elbowroom.dev/node-group") == PACKED}
    pods = [x for x in world.api["pods"].values() if label(x, "app") == PACKED and not is_going(x)]
    # A fault can make a drain fail, and the hostile tenant's pods may keep a node.
    kept = {name for name in own if annotation(nodes[name], "elbowroom.dev/keep-until")}
    kept |= own & {at(pod, "spec.nodeName") for pod in world.api["tenant's pods"].values()}
    needed = math.ceil(len(pods) / PODS_PER_NODE)
    if not needed <= len(own) <= needed + len(kept):
        yield Violation(UNSETTLED, f"group {PACKED} has {len(own)} nodes for {len(pods)} pods")
