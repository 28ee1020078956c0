"""The namespaces whose objects count as evidence about the cluster's own components.

A tenant can create a Lease, ConfigMap, Deployment or pod with any name and labels in its own
namespace. So such an object says something about an allocator, a CNI, an autoscaler or Elbowroom
itself only if it is in a namespace where tenants cannot write.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.kube.meta import Object
from elbowroom.kube.resource import Query

T = TypeVar("T", bound=Object)

_CNI_NAMESPACES = ("kube-flannel", "cilium", "cilium-system")
DEFAULT_NAMESPACES = frozenset(
    ("kube-system", "elbowroom", "nodeipam", "cluster-autoscaler", *_CNI_NAMESPACES)
)
# Cluster-scoped kinds whose status names the operator's namespace.
OPERATOR_NAMESPACE_QUERIES = (ALL_POD_RANGES, ALL_HEADROOMS, ALL_DISK_POOLS)


@dataclass(frozen=True)
class EvidenceQuery(Query[T]):
    """A query over all namespaces, of which a Snapshot gives only the trusted objects."""


@dataclass(frozen=True)
class Trust:
    namespaces: frozenset[str] = DEFAULT_NAMESPACES

    def including(self, namespaces: Iterable[str]) -> "Trust":
        return Trust(self.namespaces.union(filter(None, namespaces)))

    def including_operators_of(self, items: Iterable[Any]) -> "Trust":
        """Also trust the status.operatorNamespace of each of the objects."""
        return self.including(item.status.operator_namespace for item in items)

    def covers(self, item: Object) -> bool:
        """Whether the object is trusted. With no namespace it is cluster-scoped, or the user's."""
        namespace = item.metadata.namespace
        return not namespace or namespace in self.namespaces


DEFAULT_TRUST = Trust()
