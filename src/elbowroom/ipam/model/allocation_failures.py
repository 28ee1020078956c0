"""Why a node gets no block, in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from elbowroom.cluster import wording
from elbowroom.ipam.model.effective_ranges import EffectiveRange


@dataclass(frozen=True)
class AllocationFailure:
    message: str
    # Equal for nodes that the same freed block would help.
    cause: tuple[object, ...] = ()
    # Passes by itself in a moment, so it is not worth a message.
    brief: bool = False


def no_block(
    full: Sequence[tuple[EffectiveRange, int]], refusing: Sequence[EffectiveRange]
) -> AllocationFailure:
    """`full` holds each range without room and the mask that it lacks."""
    by_mask: dict[int, list[str]] = {}
    for offer, mask in full:
        by_mask.setdefault(mask, []).append(offer.range.name)
    causes = [
        f"no free /{mask} in {wording.listed(sorted(names))}" for mask, names in by_mask.items()
    ]
    by_refusal: dict[str, list[str]] = {}
    for offer in sorted(refusing, key=lambda offer: offer.withheld):
        assert offer.refusal
        by_refusal.setdefault(offer.refusal.message, []).append(offer.range.name)
    causes += [
        f"no block from {wording.listed(sorted(names))}: {message}"
        for message, names in by_refusal.items()
    ]
    message = "; ".join(causes) or "no range selects this node"
    # A hazard's message ends with its own remedy.
    if not any(offer.withheld for offer in refusing):
        message += ": add a PodRange"
    return AllocationFailure(message, tuple((offer.range.key, mask) for offer, mask in full))
