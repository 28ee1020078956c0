"""Placeholders and scaled workloads, and that every spec has been seen."""

import math

from tests.chaos.checker.world import UNSETTLED, Violation, at, in_bytes, label


def at_rest(world):
    for kind in ("ranges", "pools", "records", "headrooms", "scalers", "groups"):
        for name, item in world.api[kind].items():
            if at(item, "status.observedGeneration") != item["metadata"]["generation"]:
                yield Violation(UNSETTLED, f"the status of {name} is of an older spec")
    memory = _requested_memory(world)
    wanted = {name: _placeholders(world, x, memory) for name, x in world.api["headrooms"].items()}
    made = {}
    for deployment in world.api["placeholders"].values():
        owner = label(deployment, "elbowroom.dev/headroom")
        made[owner] = made.get(owner, 0) + deployment["spec"]["replicas"]
    if made != wanted:
        yield Violation(UNSETTLED, f"the placeholders are {made}, not {wanted}")
    for name, headroom in world.api["headrooms"].items():
        if at(headroom, "status.held", 0) != wanted[name]:
            yield Violation(UNSETTLED, f"headroom {name} does not report {wanted[name]} held")
    for scaler in world.api["scalers"].values():
        target, count = scaler["spec"]["target"]["name"], _count(world, scaler["spec"]["size"])
        if world.api["deployments"][target]["spec"]["replicas"] != count:
            yield Violation(UNSETTLED, f"{target} does not have {count} replicas")


def by_memory(headroom, requested):
    """The placeholders of a Headroom that follows pods. None of those that request memory runs."""
    size, unit = headroom["spec"]["size"], at(headroom, "spec.placeholder.requests.memory")
    if "percentOfRequests" in size:
        return math.ceil(size["percentOfRequests"] / 100 * requested / in_bytes(unit))
    return 1 if "auto" in size else None


def _placeholders(world, headroom, memory):
    count = by_memory(headroom, memory)
    return _count(world, headroom["spec"]["size"]) if count is None else count


def _requested_memory(world):
    """The pods of a node count for at most that node."""
    total, pods = 0, world.api["tenant's pods"].values()
    for name, node in world.api["nodes"].items():
        there = (
            x for pod in pods if at(pod, "spec.nodeName") == name for x in pod["spec"]["containers"]
        )
        asked = sum(in_bytes(at(each, "resources.requests.memory", 0)) for each in there)
        total += min(asked, in_bytes(at(node, "status.allocatable.memory", 0)))
    return total


def _count(world, size):
    if "replicas" in size:
        return size["replicas"]
    return math.ceil(len(world.api["nodes"]) / size["linear"]["nodesPerReplica"])
