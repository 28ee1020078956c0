"""Volume moves: a claim never has two writers, and a move leaves nothing behind."""

from collections import defaultdict

from tests.chaos.checker.world import TWO_WRITERS, UNSETTLED, Violation, at, claim_of, is_going

_NO_TARGET = ("NoSpace", "NoOtherNode", "PodDoesNotFit")


def always(world):
    places = defaultdict(list)
    for node, group, name, volume in world.logical_volumes():
        if (node, group, name) in world.mounted:
            places[claim_of(volume)].append(f"{group}/{name} on {node}")
    for claim, mounted in places.items():
        if mounted[1:]:
            yield Violation(TWO_WRITERS, f"pods have {claim} mounted from {' and '.join(mounted)}")


def at_rest(world):
    for name, move in world.api["moves"].items():
        phase, conditions = at(move, "status.phase"), at(move, "status.conditions", [])
        reason = conditions[0]["reason"] if conditions else ""
        ended = phase in ("Succeeded", "Failed") and not at(move, "metadata.finalizers")
        if is_going(move) or not (ended or (phase == "Pending" and reason in _NO_TARGET)):
            yield Violation(UNSETTLED, f"{name} is {phase}: {reason}")
    for name, node in world.api["nodes"].items():
        if any("/elbowroom-move-" in x["key"] for x in at(node, "spec.taints", [])):
            yield Violation(UNSETTLED, f"node {name} has a move's taint")
    for name, record in world.api["records"].items():
        if at(record, "spec.transfer") or at(record, "status.transfer"):
            yield Violation(UNSETTLED, f"DiskVolume {name} is still part of a move")
