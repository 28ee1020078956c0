"""Objects that cannot be read: each is logged once, counted, and known to whoever must wait."""

from collections.abc import Iterable

import msgspec
import prometheus_client
import structlog

from elbowroom.kube import meta
from elbowroom.kube.meta import Object, ObjectMeta, Struct
from elbowroom.kube.objects.storage import SELECTED_NODE
from elbowroom.kube.store import Store

# A problem may quote a value, which may be as long as the object.
_LONGEST_PROBLEM = 300

_COUNT = prometheus_client.Gauge(
    "kube_unreadable_objects", "Objects that cannot be read. The log names each.", ["query"]
)

log = structlog.get_logger()


class _Identity(Struct):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identified(Struct):
    metadata: _Identity = msgspec.field(default_factory=_Identity)


class _NodeFields(Struct):
    # Of a pod, and of a DiskVolume.
    node_name: str = ""
    node: str = ""


class _Annotations(Struct):
    selected_node: str = msgspec.field(name=SELECTED_NODE, default="")


class _Annotated(Struct):
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class _Placed(Struct):
    metadata: _Annotated = msgspec.field(default_factory=_Annotated)
    spec: _NodeFields = msgspec.field(default_factory=_NodeFields)


class Unreadable(Object):
    """Its metadata holds only the name, the namespace, the UID and the version."""

    problem: str = ""
    # The node of a pod, claim or DiskVolume. None if even that cannot be read.
    node: str | None = ""

    @classmethod
    def of(cls, json: bytes | msgspec.Raw, problem: str) -> "Unreadable":
        identity = msgspec.structs.astuple(meta.decode(json, _Identified).metadata)
        try:
            it = meta.decode(json, _Placed)
            node = it.spec.node_name or it.spec.node or it.metadata.annotations.selected_node
        except msgspec.ValidationError:
            node = None
        return cls(ObjectMeta(*identity), problem[:_LONGEST_PROBLEM], node)


def _node_of(item: Unreadable) -> list[str | None]:
    return [item.node]


class UnreadableObjects(Store[Unreadable]):
    """Those of one query."""

    def __init__(self, query: str) -> None:
        super().__init__()
        self._query = query
        self._count = _COUNT.labels(query)
        self._by_node = self.index(_node_of)

    def on_node(self, name: str) -> list[Unreadable]:
        """Those that are on the node, or may be."""
        return self._by_node[name] + self._by_node[None]

    def add(self, item: Unreadable) -> None:
        held = self.get(item.key)
        if held is None:
            self._count.inc()
        if held is None or held.uid != item.uid:
            log.warning(
                "cannot read an object", query=self._query, key=item.key, error=item.problem
            )
        self._set(item.key, item)

    def discard(self, key: str) -> None:
        if key in self._objects:
            self._count.dec()
            self._set(key, None)

    def replace(self, items: Iterable[Unreadable]) -> None:
        found = {item.key: item for item in items}
        for key in self._objects.keys() - found.keys():
            self.discard(key)
        for item in found.values():
            self.add(item)
