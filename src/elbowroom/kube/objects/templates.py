"""Pod templates, which lack what the API server fills in on a pod, and the kinds that hold one."""

import msgspec

from elbowroom.kube.meta import Object, ObjectMeta, Struct
from elbowroom.kube.objects.pod import Container, PodSpec, Port, Present, Resources, Volume
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.selectors import LabelSelector


class TemplateResources(Resources):
    limits: dict[str, Quantity] = {}


class TemplatePort(Port):
    container_port: int = 0


class TemplateContainer(Container):
    resources: TemplateResources | None = None
    ports: tuple[TemplatePort, ...] = ()

    def __post_init__(self) -> None:
        """Keep every port: with hostNetwork, each containerPort is a hostPort."""


class Ephemeral(Present):
    volume_claim_template: PersistentVolumeClaim = msgspec.field(
        default_factory=PersistentVolumeClaim
    )


class TemplateVolume(Volume):
    ephemeral: Ephemeral | None = None


class TemplateSpec(PodSpec):
    containers: tuple[TemplateContainer, ...] = ()
    init_containers: tuple[TemplateContainer, ...] = ()
    resources: TemplateResources | None = None
    volumes: tuple[TemplateVolume, ...] = ()
    runtime_class_name: str = ""


class PodTemplate(Struct):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


class Ordinals(Struct):
    start: int = 0


class WorkloadSpec(Struct):
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)
    selector: LabelSelector | None = None
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    ordinals: Ordinals = msgspec.field(default_factory=Ordinals)


class Workload(Object):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    spec: WorkloadSpec = msgspec.field(default_factory=WorkloadSpec)


class Limit(Struct):
    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}


class LimitRangeSpec(Struct):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object):
    spec: LimitRangeSpec = msgspec.field(default_factory=LimitRangeSpec)


DAEMON_SETS = Resource(
    "apps/v1", "DaemonSet", "daemonsets", Workload, namespaced=True, view="Workload"
)
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges", LimitRange, namespaced=True)
RESOURCE_QUOTAS = Resource(
    "v1", "ResourceQuota", "resourcequotas", Object, namespaced=True, view="Object"
)
ALL_DAEMON_SETS = Query(DAEMON_SETS)
ALL_LIMIT_RANGES = Query(LIMIT_RANGES)
ALL_RESOURCE_QUOTAS = Query(RESOURCE_QUOTAS)
