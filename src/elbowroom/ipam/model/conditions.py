"""A range's state in words, the same for its conditions and for `status`."""

from elbowroom.cluster import wording
from elbowroom.ipam.model.cidr_allocator import RangeUsage
from elbowroom.ipam.model.cluster_network import NetworkProblem
from elbowroom.ipam.model.effective_ranges import TERMINATING, EffectiveRange


def range_condition(offer: EffectiveRange, usage: RangeUsage) -> NetworkProblem:
    if offer.refusal and offer.refusal.reason == TERMINATING:
        holders = wording.counted(usage.nodes, "node")
        message = f"it stays until no node holds one of its blocks: delete its {holders}"
        return NetworkProblem(TERMINATING, message)
    if offer.refusal:
        return offer.refusal
    if not usage.free_blocks:
        return NetworkProblem(
            "Full", f"no free {usage.block_size} is left: add a PodRange for more nodes"
        )
    return NetworkProblem("Available", f"it gives {usage.block_size} blocks to new nodes")
