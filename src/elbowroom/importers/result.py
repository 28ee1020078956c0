from dataclasses import dataclass, field
from typing import Any

import msgspec

from elbowroom.kube.meta import Json, Object
from elbowroom.kube.resource import Resource


@dataclass
class Imported:
    manifests: list[Json] = field(default_factory=list)
    # What could not be carried over, and what to do next.
    notes: list[str] = field(default_factory=list)

    def add(self, resource: Resource[Any], item: Object) -> None:
        fields = msgspec.json.decode(msgspec.json.encode(item))
        fields.pop("status", None)
        self.manifests.append({"apiVersion": resource.api_version, "kind": resource.kind} | fields)
