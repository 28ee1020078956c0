"""Stores what is needed to finish an interrupted run, in tags on the cluster's public IP."""

import base64
import zlib
from datetime import datetime

import msgspec

from elbowroom.api.common import GROUP
from elbowroom.cloudstack.changes import AddTags, CreateFirewall, CreateForward, DropTags
from elbowroom.cloudstack.objects import PublicIp
from elbowroom.kube.errors import ConditionError

PREFIX = f"{GROUP}/cks-journal."
_TAG_TYPE = "PublicIpAddress"
_MAX_VALUE = 255


class Sources(msgspec.Struct, omit_defaults=True):
    """The CIDRs that may reach SSH."""

    nodes: list[str]
    # By VM id, for an external node whose sources differ.
    external: dict[str, list[str]] = {}

    def of(self, vm_id: str) -> list[str]:
        return self.external.get(vm_id, self.nodes)


class Journal(msgspec.Struct, omit_defaults=True):
    author: str
    time: datetime
    sources: Sources
    # The first port past those that were CKS's when the work began.
    reach: int
    set_aside: list[CreateFirewall | CreateForward] = []


def read(ip: PublicIp) -> Journal | None:
    if not (keys := _keys(ip)):
        return None
    try:
        packed = base64.b64decode("".join(ip.tags[key] for key in keys), validate=True)
        return msgspec.json.decode(zlib.decompress(packed), type=Journal)
    except (ValueError, zlib.error, msgspec.DecodeError):
        message = f"the tags {PREFIX}* on {ip.ipaddress} are damaged: check the rules, delete them"
        raise ConditionError(message, "JournalDamaged") from None


def write_call(ip: PublicIp, journal: Journal) -> AddTags:
    """Return the call that writes the journal. It is atomic, and fails if a journal exists."""
    text = base64.b64encode(zlib.compress(msgspec.json.encode(journal))).decode()
    parts = (text[start : start + _MAX_VALUE] for start in range(0, len(text), _MAX_VALUE))
    tags = {f"{PREFIX}{index:03}": part for index, part in enumerate(parts)}
    return AddTags(PublicIp, _TAG_TYPE, ip.id, tags)


def erase_call(ip: PublicIp, written: AddTags | None = None) -> DropTags:
    return DropTags(PublicIp, _TAG_TYPE, ip.id, list(written.tags) if written else _keys(ip))


def _keys(ip: PublicIp) -> list[str]:
    return sorted(key for key in ip.tags if key.startswith(PREFIX))
