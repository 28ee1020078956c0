"""One look at everything that the checker judges."""

import re
from dataclasses import dataclass
from typing import NamedTuple

OVERLAP = "overlapping blocks"
OVERBOOKED = "overbooked disk"
LOST_VOLUME = "lost volume"
TWO_WRITERS = "two writers"
LEAKED_VOLUME = "leaked volume"
LEAKED_VM = "leaked VM"
LEAKED_RULE = "leaked rule"
HARM = "harm in the cloud"
FOR_NOTHING = "VMs bought for nothing"
HELD_UP = "another tenant held up"
DISRUPTED = "disruption by an upgrade"
UNSETTLED = "no convergence"

# The name of an app with claims, and of the group that is rolled under it.
DATABASE = "db"

_UNITS = {"": 1, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}


class Violation(NamedTuple):
    kind: str
    text: str


@dataclass
class World:
    # By the keys of `api.PATHS`, and by name. Read before the rest, which is of one instant.
    api: dict
    # By node and volume group, for each machine that exists.
    lvm: dict
    # The commands that LVM has refused for want of room.
    refusals: list
    # By table and id, now and before the operator first ran.
    cloud: dict
    cloud_at_first: dict
    # By table and id: the CKS cluster with its VMs and rules, which `cloud` leaves out.
    cks: dict
    # By claim or snapshot, until it is deleted: its `node`, `group`, `volume` and `data`.
    written: dict
    # The claims and snapshots that their user has not deleted.
    kept: set
    # The node, group and name of each logical volume that a pod has mounted.
    mounted: set
    # The apps whose claims may have been moving during the look.
    moving: set

    def logical_volumes(self):
        for node, groups in self.lvm.items():
            for group, held in groups.items():
                for name, volume in held["volumes"].items():
                    if volume["kind"] != "thin-pool":
                        yield node, group, name, volume

    def new_in_cloud(self, table):
        return [x for id, x in self.cloud[table].items() if id not in self.cloud_at_first[table]]


def at(item, path, default=None):
    for key in path.split("."):
        if key not in item:
            return default
        item = item[key]
    return item


def tag(volume, key):
    prefix = f"elbowroom.dev/{key}="
    return next((x.removeprefix(prefix) for x in volume["tags"] if x.startswith(prefix)), "")


def claim_of(volume):
    return tag(volume, "claim").removeprefix("default/")


def label(item, key):
    return at(item, "metadata.labels", {}).get(key)


def annotation(item, key):
    return at(item, "metadata.annotations", {}).get(key)


def is_ready(item):
    conditions = at(item, "status.conditions", [])
    return any((x["type"], x["status"]) == ("Ready", "True") for x in conditions)


def is_going(item):
    return "deletionTimestamp" in item["metadata"]


def in_bytes(quantity):
    number, unit = re.fullmatch(r"(\d+)(\w*)", str(quantity)).groups()
    return int(number) * (10 ** int(unit[1:]) if unit.startswith("e") else _UNITS[unit])
