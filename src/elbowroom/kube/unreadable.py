"""Tracks objects that cannot be decoded or handled, so that nothing takes them for absent."""

from collections.abc import Iterable

import msgspec
import prometheus_client
import structlog

from elbowroom.kube import meta
from elbowroom.kube.meta import Object, ObjectMeta, Struct
from elbowroom.kube.objects.storage import SELECTED_NODE
from elbowroom.kube.store import Store

# A problem may quote a value, which may be as long as the object.
_MAX_PROBLEM_LENGTH = 300

_COUNT = prometheus_client.Gauge(
    "kube_unreadable_objects", "Objects that cannot be read. The log names each.", ["query"]
)

log = structlog.get_logger()


class _IdentityMetadata(Struct):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _IdentityView(Struct):
    metadata: _IdentityMetadata = msgspec.field(default_factory=_IdentityMetadata)


class _NodeFields(Struct):
    # A pod has the first field, and a DiskVolume the second.
    node_name: str = ""
    node: str = ""


class _NodeAnnotation(Struct):
    selected_node: str = msgspec.field(name=SELECTED_NODE, default="")


class _NodeMetadata(Struct):
    annotations: _NodeAnnotation = msgspec.field(default_factory=_NodeAnnotation)


class _NodeView(Struct):
    metadata: _NodeMetadata = msgspec.field(default_factory=_NodeMetadata)
    spec: _NodeFields = msgspec.field(default_factory=_NodeFields)


class Unreadable(Object):
    """Stands in for such an object, with only its name, namespace, UID and resourceVersion."""

    problem: str = ""
    # The node of a pod, PVC or DiskVolume. None if even that cannot be read.
    node: str | None = ""

    @classmethod
    def of(cls, json: bytes | msgspec.Raw, problem: str) -> "Unreadable":
        identity = msgspec.structs.astuple(meta.decode(json, _IdentityView).metadata)
        try:
            view = meta.decode(json, _NodeView)
            node = view.spec.node_name or view.spec.node or view.metadata.annotations.selected_node
        except msgspec.ValidationError:
            node = None
        return cls(ObjectMeta(*identity), problem[:_MAX_PROBLEM_LENGTH], node)


class UnreadableObjects(Store[Unreadable]):
    """The unreadable objects of one query. Each is logged once, and counted in a gauge."""

    def __init__(self, query: str) -> None:
        super().__init__()
        self._query = query
        self._count = _COUNT.labels(query)
        self._by_node = self.index(lambda item: [item.node])

    def on_node(self, name: str) -> list[Unreadable]:
        """Return the objects that are on the node, or whose node is unknown."""
        return self._by_node[name] + self._by_node[None]

    def add(self, item: Unreadable) -> None:
        known = self.get(key := item.key)
        if known is None:
            self._count.inc()
        if known is None or known.uid != item.uid:
            log.warning("cannot read an object", query=self._query, key=key, error=item.problem)
        self._set(key, item)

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
