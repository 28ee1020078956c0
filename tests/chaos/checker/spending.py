"""What the hostile tenant must not achieve: VMs for nothing, and a wait for other tenants."""

import math

from tests.chaos.checker import sizes
from tests.chaos.checker.world import (
    FOR_NOTHING,
    HELD_UP,
    UNSETTLED,
    Violation,
    at,
    in_bytes,
    is_going,
    label,
)

# Only the hostile tenant's pod selects this group, and none of its nodes suits that pod.
TENANTS_GROUP = "unsuited"
_GROUP_LABEL = "elbowroom.dev/node-group"
_FIRST_BACKOFF_SECONDS = 1800


def always(world, joined, seconds):
    """`joined` remembers the group's nodes from one look to the next. The run is `seconds` old."""
    nodes = world.api["nodes"]
    joined.update(name for name, x in nodes.items() if label(x, _GROUP_LABEL) == TENANTS_GROUP)
    # One, and another after each back-off, which doubles.
    most = 1 + int(math.log2(1 + seconds / _FIRST_BACKOFF_SECONDS))
    if len(joined) > most:
        yield Violation(FOR_NOTHING, f"{len(joined)} nodes have come for a pod that none suits")
    memory = sum(in_bytes(at(node, "status.allocatable.memory", 0)) for node in nodes.values())
    for name, headroom in world.api["headrooms"].items():
        most, wanted = sizes.by_memory(headroom, memory), at(headroom, "status.wanted", 0)
        if most is not None and wanted > most:
            text = f"headroom {name} wants {wanted} placeholders, for pods that no node can run"
            yield Violation(FOR_NOTHING, text)


def at_rest(world):
    for name, group in world.api["groups"].items():
        most, replicas = at(group, "spec.scaling.max", 0), at(group, "spec.replicas", 0)
        # Each of these pods needs a node to itself.
        if min(len(_selecting(world.api["pods"], name)), most) > replicas:
            yield Violation(HELD_UP, f"pods wait for group {name}, which does not grow")
    conditions = at(world.api["groups"].get(TENANTS_GROUP, {}), "status.conditions", [])
    told = any(each["reason"] == "NodeDidNotHelp" for each in conditions)
    if _selecting(world.api["tenant's pods"], TENANTS_GROUP) and not told:
        yield Violation(UNSETTLED, f"group {TENANTS_GROUP} does not say that its node was no help")


def _selecting(pods, group):
    staying = (pod for pod in pods.values() if not is_going(pod))
    return [pod for pod in staying if at(pod, "spec.nodeSelector", {}).get(_GROUP_LABEL) == group]
