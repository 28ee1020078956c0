"""Disks, volumes and their data. Each pool has a volume group of its own name."""

from collections import Counter

from tests.chaos.checker.world import (
    LEAKED_VOLUME,
    LOST_VOLUME,
    OVERBOOKED,
    UNSETTLED,
    Violation,
    annotation,
    at,
    claim_of,
    in_bytes,
    is_going,
    label,
    tag,
)


def always(world):
    yield from _overbooked(world)
    yield from _lost(world)


def at_rest(world):
    yield from _leaked(world)
    yield from _unserved(world)
    yield from _not_grown(world)
    yield from _not_taken(world)
    for node, groups in world.lvm.items():
        for group in groups if node in world.api["nodes"] else ():
            told = annotation(world.api["nodes"][node], f"capacity.elbowroom.dev/{group}")
            if told != str(free := _free(world, node, group)):
                yield Violation(UNSETTLED, f"{node}/{group} has {free} bytes free, not {told}")


def _limit(world, node, group):
    spec, held = world.api["pools"][group]["spec"], world.lvm[node][group]
    size = held["size"]
    if thin := spec.get("thin"):
        size = held["volumes"].get(thin["pool"], {"size": 0})["size"] * thin["overcommit"]
    return size - in_bytes(spec.get("reserve", 0))


def _free(world, node, group):
    held = (each[3] for each in world.logical_volumes() if each[:2] == (node, group))
    # A move's temporary snapshots are promised to nobody. One that stays is a leak.
    used = sum(volume["size"] for volume in held if not tag(volume, "move-snapshot-of"))
    return _limit(world, node, group) - used


def _overbooked(world):
    promised = Counter()
    for record in world.api["records"].values():
        spec = record["spec"]
        # A snapshot's DiskVolume without a pool was recovered from a report, and promises nothing.
        recovered = spec.get("snapshot") and not spec.get("pool")
        if not (spec.get("removal") or recovered) and spec["node"] in world.lvm:
            promised[spec["node"], spec["volumeGroup"]] += spec["size"]
    for (node, group), size in promised.items():
        if size > _limit(world, node, group):
            yield Violation(OVERBOOKED, f"{node}/{group} is promised {size} bytes")
    for node, groups in world.lvm.items():
        for group in groups:
            if _free(world, node, group) < 0:
                yield Violation(OVERBOOKED, f"volumes on {node}/{group} are in the reserve")
    for refusal in world.refusals:
        yield Violation(OVERBOOKED, f"LVM had no room: {refusal}")


def copies_of(world, claim):
    """By place. Until a pod writes to a moved claim again, its data may be in the copy alone."""
    wrote = world.written[claim]
    last = wrote["node"], wrote["group"], wrote["volume"]
    found = ((each[:3], each[3]) for each in world.logical_volumes())
    return {place: x for place, x in found if place == last or claim_of(x) == claim}


def _lost(world):
    found = {(node, group, name): x for node, group, name, x in world.logical_volumes()}
    for claim, wrote in world.written.items():
        places = copies_of(world, claim)
        intact = {x for x in places if found[x]["content"] == wrote["data"]}
        if not places:
            yield Violation(LOST_VOLUME, f"the logical volume of {claim} is gone")
        elif not intact or world.mounted.intersection(places) - intact:
            yield Violation(LOST_VOLUME, f"{claim} does not hold what was written to it")
    for name, claim in world.api["claims"].items():
        if name not in world.kept or not at(claim, "spec.volumeName"):
            continue
        if label(claim, "app") in world.moving:
            # A switch deletes the PV for a moment, and removes the LV that an earlier PV named.
            continue
        volume = world.api["volumes"].get(claim["spec"]["volumeName"])
        if volume is None:
            yield Violation(LOST_VOLUME, f"the PersistentVolume of {name} is gone")
        elif not (place := _place_of(world, volume)):
            yield Violation(LOST_VOLUME, f"{name} is bound to a logical volume that is not there")
        elif found[place]["size"] < in_bytes(volume["spec"]["capacity"]["storage"]):
            yield Violation(LOST_VOLUME, f"the logical volume of {name} is smaller than it says")


def _place_of(world, volume):
    [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    wanted = term["matchExpressions"][0]["values"][0], volume["spec"]["csi"]["volumeHandle"]
    places = (each[:3] for each in world.logical_volumes())
    return next((place for place in places if place[::2] == wanted), None)


def _leaked(world):
    bound = {at(world.api["claims"].get(name, {}), "spec.volumeName") for name in world.kept}
    wanted = {_place_of(world, x) for name, x in world.api["volumes"].items() if name in bound}
    contents = (x for name, x in world.api["contents"].items() if name in world.kept)
    snapshots = {at(content, "status.snapshotHandle") for content in contents}
    for node, group, name, _ in world.logical_volumes():
        if (node, group, name) not in wanted and name not in snapshots:
            yield Violation(LEAKED_VOLUME, f"no claim has {group}/{name} on {node}")
    handles = {place[2] for place in wanted if place} | snapshots
    for kind, key, used in (
        ("PersistentVolume", "volumes", bound),
        ("DiskVolume", "records", handles),
    ):
        for name in world.api[key].keys() - used:
            yield Violation(LEAKED_VOLUME, f"no claim has the {kind} {name}")


def _requested(claim):
    return in_bytes(claim["spec"]["resources"]["requests"]["storage"])


def _unserved(world):
    """A pod may wait only while no node has room for all its claims, and then has none."""
    pods = world.api["pods"].values()
    running = {label(pod, "app") for pod in pods if pod["status"]["phase"] == "Running"}
    for name, claim in world.api["claims"].items():
        if is_going(claim):
            yield Violation(UNSETTLED, f"claim {name} is deleted, but stays")
    for app in {label(claim, "app") for claim in world.api["claims"].values()} - running:
        claims = [x for x in world.api["claims"].values() if label(x, "app") == app]
        needs = Counter()
        for claim in claims:
            needs[claim["spec"]["storageClassName"]] += _requested(claim)
        source = at(claims[0], "spec.dataSource.name")
        nodes = [world.written[source]["node"]] if source in world.written else world.lvm
        if any(at(claim, "spec.volumeName") for claim in claims):
            yield Violation(UNSETTLED, f"{app} has a volume, but does not run")
        elif roomy := [node for node in nodes if _has_room(world, node, needs)]:
            yield Violation(UNSETTLED, f"{app} waits, though {roomy[0]} has room")


def _has_room(world, node, needs):
    spec = at(world.api["nodes"].get(node, {}), "spec", {})
    return not (spec.get("unschedulable") or spec.get("taints")) and all(
        group in world.lvm[node] and _free(world, node, group) >= size
        for group, size in needs.items()
    )


def _not_grown(world):
    for name, claim in world.api["claims"].items():
        volume = world.api["volumes"].get(at(claim, "spec.volumeName"))
        if not volume or not (place := _place_of(world, volume)):
            continue
        node, group, logical = place
        missing = _requested(claim) - world.lvm[node][group]["volumes"][logical]["size"]
        if 0 < missing <= _free(world, node, group):
            yield Violation(UNSETTLED, f"{name} has not grown, though there is room")
        if missing <= 0 and in_bytes(at(claim, "status.capacity.storage", 0)) < _requested(claim):
            yield Violation(UNSETTLED, f"{name} has grown, but its claim does not say so")


def _not_taken(world):
    sources = {name: (node, group, x["size"]) for node, group, name, x in world.logical_volumes()}
    for name, content in world.api["contents"].items():
        source = sources.get(content["spec"]["source"]["volumeHandle"])
        if is_going(content):
            yield Violation(UNSETTLED, f"snapshot {name} is deleted, but stays")
        elif source and not at(content, "status.readyToUse"):
            node, group, size = source
            if size <= _free(world, node, group):
                yield Violation(UNSETTLED, f"snapshot {name} is not taken, though there is room")
