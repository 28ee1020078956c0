"""The manifests and notes that an importer returns."""

import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.resource import Resource

_PART = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(rf"(?=.{{1,253}}\Z){_PART}(\.{_PART})*")


@dataclass
class ImportResult:
    manifests: list[Json] = field(default_factory=list)
    # What could not be carried over, and what to do next.
    notes: list[str] = field(default_factory=list)

    def add(self, resource: Resource[Any], item: Object) -> None:
        fields = msgspec.json.decode(msgspec.json.encode(item))
        fields.pop("status", None)
        self.manifests.append({"apiVersion": resource.api_version, "kind": resource.kind} | fields)


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise BadInput(f"{name!r} is not a valid name: use lower-case letters, digits, - and .")
    return name
