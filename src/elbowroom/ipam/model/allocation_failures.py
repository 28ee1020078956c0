"""Explains why a Node gets no podCIDR."""

from collections.abc import Sequence
from dataclasses import dataclass

from elbowroom.cluster import wording
from elbowroom.ipam.model.effective_ranges import EffectiveRange


@dataclass(frozen=True)
class AllocationFailure:
    message: str
    # Equal for nodes that the same freed block would help.
    cause: tuple[object, ...] = ()
    # The failure ends by itself in a moment, so it gets no condition or Event.
    transient: bool = False


def no_block(
    full: Sequence[tuple[EffectiveRange, int]], refusing: Sequence[EffectiveRange]
) -> AllocationFailure:
    """Build the failure. `full` holds each full range, with the mask that the Node needs of it."""
    by_mask: dict[int, list[str]] = {}
    for effective, mask in full:
        by_mask.setdefault(mask, []).append(effective.range.name)
    causes = [f"no free /{mask} in {wording.listed(sorted(x))}" for mask, x in by_mask.items()]
    by_refusal: dict[str, list[str]] = {}
    for effective in sorted(refusing, key=lambda effective: effective.withheld):
        assert effective.refusal
        by_refusal.setdefault(effective.refusal.message, []).append(effective.range.name)
    for message, names in by_refusal.items():
        causes.append(f"no block from {wording.listed(sorted(names))}: {message}")
    message = "; ".join(causes) or "no range selects this node"
    # A hazard's message ends with its own remedy.
    if not any(effective.withheld for effective in refusing):
        message += ": add a PodRange"
    return AllocationFailure(message, tuple((each.range.key, mask) for each, mask in full))
