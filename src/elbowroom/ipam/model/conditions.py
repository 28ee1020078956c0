"""Describes a range's state, for its Ready condition and for `elbowroom status`."""

from elbowroom.cluster import wording
from elbowroom.ipam.model.cidr_allocator import RangeUsage
from elbowroom.ipam.model.cluster_network import NetworkProblem
from elbowroom.ipam.model.effective_ranges import TERMINATING, EffectiveRange


def range_condition(effective: EffectiveRange, usage: RangeUsage) -> NetworkProblem:
    if effective.refusal and effective.refusal.reason == TERMINATING:
        nodes = wording.counted(usage.nodes, "node")
        message = f"the range is deleted once no node holds one of its blocks: delete its {nodes}"
        return NetworkProblem(TERMINATING, message)
    if effective.refusal:
        return effective.refusal
    size = usage.block_size
    if not usage.free_blocks:
        return NetworkProblem("Full", f"no free {size} is left: add a PodRange for more nodes")
    return NetworkProblem("Available", f"the range gives {size} blocks to new nodes")
