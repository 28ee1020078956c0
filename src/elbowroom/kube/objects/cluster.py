"""Small kinds that describe or coordinate the cluster."""

from datetime import datetime
from typing import Annotated

import msgspec

from elbowroom.kube.meta import BuiltInCondition, Object, Struct
from elbowroom.kube.resource import Resource

# The API server never stores a time without its zone, but a file may hold one.
_ZonedTime = Annotated[datetime, msgspec.Meta(tz=True)]


class ConfigMap(Object):
    data: dict[str, str] = {}


class LeaseSpec(Struct):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: _ZonedTime | None = None
    renew_time: _ZonedTime | None = None
    lease_transitions: int = 0


class Lease(Object):
    spec: LeaseSpec = msgspec.field(default_factory=LeaseSpec)


class ServiceCidrSpec(Struct):
    cidrs: tuple[str, ...] = ()


class ServiceCidrStatus(Struct):
    conditions: tuple[BuiltInCondition, ...] = ()


class ServiceCidr(Object):
    spec: ServiceCidrSpec = msgspec.field(default_factory=ServiceCidrSpec)
    status: ServiceCidrStatus = msgspec.field(default_factory=ServiceCidrStatus)


class CrdStatus(Struct):
    conditions: tuple[BuiltInCondition, ...] = ()


class Crd(Object):
    status: CrdStatus = msgspec.field(default_factory=CrdStatus)


class InvolvedObject(Struct):
    kind: str = ""
    name: str = ""


class Event(Object):
    involved_object: InvolvedObject = msgspec.field(default_factory=InvolvedObject)
    type: str = ""
    reason: str = ""
    message: str = ""


CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps", ConfigMap, namespaced=True)
CRDS = Resource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", Crd
)
EVENTS = Resource("v1", "Event", "events", Event, namespaced=True)
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", Lease, namespaced=True)
NAMESPACES = Resource("v1", "Namespace", "namespaces", Object, view="Object")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts", Object, namespaced=True)
SERVICE_CIDRS = Resource(
    "networking.k8s.io/v1", "ServiceCIDR", "servicecidrs", ServiceCidr, view="ServiceCidr"
)
