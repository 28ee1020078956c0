"""ClusterCIDR, the kind of node-ipam-controller, which we read but do not define."""

from typing import Any

from elbowroom.api.common import GROUP
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.selectors import NodeSelector

# The same as upstream's, so that either controller can finish a deletion that the other began.
FINALIZER = "networking.x-k8s.io/cluster-cidr-finalizer"
# An annotation in place of PodRange's `allowDespite`: hazards, separated by commas.
ALLOW_DESPITE = f"{GROUP}/allow-despite"
MIN_HOST_BITS = 4


class ClusterCidrSpec(Struct):
    per_node_host_bits: int
    ipv4: str = ""
    ipv6: str = ""
    node_selector: NodeSelector | None = None


class ClusterCidr(Object):
    # Untyped, so that a malformed ClusterCIDR is still listed and reported, and can be deleted.
    spec: Any = None


CLUSTER_CIDRS = Resource(
    "networking.x-k8s.io/v1", "ClusterCIDR", "clustercidrs", ClusterCidr, view="ClusterCidr"
)
ALL_CLUSTER_CIDRS = Query(CLUSTER_CIDRS)
