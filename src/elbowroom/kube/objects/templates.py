"""Pod templates, which lack what the API server fills in on a pod, and the kinds that hold one."""

import msgspec

from elbowroom.kube.meta import Object, ObjectMeta, Struct
from elbowroom.kube.objects.pod import Container, PodSpec, Port, Present, Volume
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.selectors import LabelSelector, Requirement


class TemplatePort(Port):
    container_port: int = 0


class TemplateContainer(Container):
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
    volumes: tuple[TemplateVolume, ...] = ()
    runtime_class_name: str = ""


class PodTemplate(Struct):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


class Ordinals(Struct):
    start: int = 0


class RollingUpdate(Struct):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class Strategy(Struct):
    type: str = ""
    rolling_update: RollingUpdate = msgspec.field(default_factory=RollingUpdate)


class WorkloadSpec(Struct):
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)
    selector: LabelSelector | None = None
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    ordinals: Ordinals = msgspec.field(default_factory=Ordinals)
    strategy: Strategy = msgspec.field(default_factory=Strategy)
    update_strategy: Strategy = msgspec.field(default_factory=Strategy)


class Workload(Object):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    spec: WorkloadSpec = msgspec.field(default_factory=WorkloadSpec)


class Limit(Struct):
    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Struct):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object):
    spec: LimitRangeSpec = msgspec.field(default_factory=LimitRangeSpec)


class ScopeRequirement(Struct):
    scope_name: str = ""
    operator: str = "Exists"
    values: list[str] = []

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.scope_name, self.operator, self.values)


class ScopeSelector(Struct):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Struct):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = msgspec.field(default_factory=ScopeSelector)


class QuotaStatus(Struct):
    used: dict[str, Quantity] = {}


class ResourceQuota(Object):
    spec: QuotaSpec = msgspec.field(default_factory=QuotaSpec)
    status: QuotaStatus = msgspec.field(default_factory=QuotaStatus)

    @property
    def scopes(self) -> list[Requirement]:
        """All that an object must meet to count against the quota."""
        named = map(ScopeRequirement, self.spec.scopes)
        return [x.requirement for x in (*named, *self.spec.scope_selector.match_expressions)]


DAEMON_SETS = Resource(
    "apps/v1", "DaemonSet", "daemonsets", Workload, namespaced=True, view="Workload"
)
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges", LimitRange, namespaced=True)
RESOURCE_QUOTAS = Resource(
    "v1", "ResourceQuota", "resourcequotas", ResourceQuota, namespaced=True, view="Object"
)
ALL_DAEMON_SETS = Query(DAEMON_SETS)
ALL_DEPLOYMENTS = Query(DEPLOYMENTS.viewed_as(Workload, "Workload"))
ALL_STATEFUL_SETS = Query(
    Resource("apps/v1", "StatefulSet", "statefulsets", Workload, namespaced=True, view="Workload")
)
ALL_LIMIT_RANGES = Query(LIMIT_RANGES)
ALL_RESOURCE_QUOTAS = Query(RESOURCE_QUOTAS)
