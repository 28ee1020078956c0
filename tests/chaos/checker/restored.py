"""What must hold after etcd was restored from an older backup.

The cluster has forgotten LVs and VMs, and remembers some that are gone, so it may leak and wait.
It must destroy no data, and must report what it has forgotten.
"""

from tests.chaos.checker import blocks, cks, machines, moves, volumes
from tests.chaos.checker.world import LEAKED_VM, LOST_VOLUME, UNSETTLED, Violation, at


def always(world, ports):
    yield from blocks.always(world)
    yield from moves.always(world)
    yield from machines.always(world, ports)
    yield from cks.always(world)
    for name in world.written:
        if not _places(world, name):
            yield Violation(LOST_VOLUME, f"no logical volume holds the data of {name}")


def at_rest(world):
    yield from blocks.at_rest(world)
    yield from cks.at_rest(world)
    known = {(x["spec"]["node"], name) for name, x in world.api["records"].items()}
    for name in world.written:
        for node, group, volume in _places(world, name):
            orphans = at(world.api["storages"].get(node, {}), "status.orphans", [])
            if (node, volume) not in known and f"{group}/{volume}" not in orphans:
                yield Violation(UNSETTLED, f"nothing reports {group}/{volume} on {node}")
    for vm in world.new_in_cloud("virtualmachine"):
        # A group that is younger than the backup cannot report anything.
        if group := machines.group_of(world, vm):
            is_member = any(x["name"] == vm["name"] for x in at(group, "status.members", []))
            warnings = (x for x in at(group, "status.conditions", []) if x["type"] == "Warning")
            if not is_member and not any(x["status"] == "True" for x in warnings):
                yield Violation(LEAKED_VM, f"{vm['name']} is no member, and no warning says so")


def _places(world, name):
    data = world.written[name]["data"]
    return [place for place, x in volumes.copies_of(world, name).items() if x["content"] == data]
