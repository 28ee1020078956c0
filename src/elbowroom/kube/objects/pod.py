from datetime import datetime
from typing import Annotated

import msgspec

from elbowroom.kube import intern
from elbowroom.kube.intern import InternPool, RefCountedPool
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.selectors import LabelSelector, NodeSelector
from elbowroom.kube.taints import Toleration

DEFAULT_SCHEDULER = "default-scheduler"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
_UNSCHEDULABLE = "Unschedulable"
_AWAITED = ("Ready", "PodReadyToStartContainers")
# CNI plugins put each pod's addresses under these prefixes, which would defeat interning.
_CNI_ANNOTATIONS = ("cni.projectcalico.org/", "k8s.v1.cni.cncf.io/", "k8s.ovn.org/")
# These choose Calico's pools for IPv4 and IPv6, and are the same for a workload's pods.
POOL_ANNOTATIONS = ("cni.projectcalico.org/ipv4pools", "cni.projectcalico.org/ipv6pools")
_TEMPLATES, _LABELS, _AFFINITIES, _STATUSES = (RefCountedPool() for _ in range(4))
_SETTINGS = InternPool()


class Resources(Struct):
    requests: dict[str, Quantity] = {}


class Requirements(Resources):
    # Only a ResourceQuota counts these.
    limits: dict[str, Quantity] = {}


class Port(Struct):
    host_port: int = 0
    host_ip: str = msgspec.field(name="hostIP", default="")
    protocol: str = "TCP"


class Container(Struct):
    name: str = ""
    image: str = ""
    resources: Requirements | None = None
    restart_policy: str = ""
    # Only the ports with a hostPort.
    ports: tuple[Port, ...] = ()

    def __post_init__(self) -> None:
        if self.ports:
            self.ports = tuple([each for each in self.ports if each.host_port])


class NodeAffinity(Struct):
    required: NodeSelector | None = msgspec.field(name=REQUIRED_AFFINITY, default=None)


class PodAffinityTerm(Struct):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PodAffinity(Struct):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(name=REQUIRED_AFFINITY, default=())


class Affinity(Struct):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Struct):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class ClaimSource(Struct):
    claim_name: str = ""
    read_only: bool = False


class Present(Struct):
    """A field of which only the presence matters."""


class EmptyDir(Struct):
    medium: str = ""


class Volume(Struct):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None


class SchedulingGate(Struct):
    name: str = ""


class PodSpec(Struct):
    node_name: str = ""
    host_network: bool = False
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    active_deadline_seconds: int | None = None
    overhead: dict[str, Quantity] | None = None
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    scheduler_name: str = DEFAULT_SCHEDULER
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    resource_claims: tuple[Present, ...] = ()
    # Only PVCs and generic ephemeral volumes.
    volumes: tuple[Volume, ...] = ()
    # Not fields of the API: they are set from the volumes that are dropped.
    uses_empty_dir: bool = False
    # The names of the hostPath volumes, and of the emptyDir volumes that are on a disk.
    node_volumes: tuple[str, ...] = ()

    @property
    def required_nodes(self) -> NodeSelector | None:
        """The required node affinity."""
        affinity = self.affinity.node_affinity if self.affinity else None
        return affinity.required if affinity else None

    def __post_init__(self) -> None:
        for each in self.volumes:
            if each.empty_dir:
                self.uses_empty_dir = True
            if each.host_path or (each.empty_dir and not each.empty_dir.medium):
                self.node_volumes += (each.name,)
        self.volumes = tuple([x for x in self.volumes if x.persistent_volume_claim or x.ephemeral])


class ContainerStatus(Struct):
    name: str = ""
    allocated_resources: dict[str, Quantity] | None = None
    resources: Resources | None = None


class PodCondition(Struct):
    type: str = ""
    status: str = ""
    reason: str = ""
    # Kept only for the reason Unschedulable.
    message: str = ""
    last_transition_time: datetime | None = None


class PodStatus(Struct):
    phase: str = ""
    nominated_node_name: str = ""
    # Kept only with DO_NOT_DISRUPT, whose duration counts from it. It would defeat interning.
    start_time: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    # Only the conditions that have a reason, and those of _AWAITED unless they are True.
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    allocated_resources: dict[str, Quantity] | None = None
    resources: Resources | None = None

    def __post_init__(self) -> None:
        self.conditions = tuple(
            [x for x in self.conditions if x.reason or (x.type in _AWAITED and x.status != "True")]
        )
        for each in self.conditions:
            if each.reason != _UNSCHEDULABLE:
                each.message = ""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Pod(Object):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def is_live(self) -> bool:
        return not (self.terminating or self.status.finished)

    def __post_init__(self) -> None:
        if self.status.start_time and DO_NOT_DISRUPT not in self.metadata.annotations:
            self.status.start_time = None

    def compact(self) -> None:
        meta, spec, status = self.metadata, self.spec, self.status
        kept = {
            k: x
            for k, x in meta.annotations.items()
            if not k.startswith(_CNI_ANNOTATIONS) or k in POOL_ANNOTATIONS
        }
        # Fields are interned in groups, for the `start` benchmark: a look-up costs as much as
        # decoding several fields.
        owned = meta.namespace, kept, meta.owner_references
        run = spec.init_containers, spec.topology_spread_constraints, spec.node_volumes
        spec.containers, owned, run = _TEMPLATES.share((spec.containers, owned, run))
        meta.namespace, meta.annotations, meta.owner_references = owned
        spec.init_containers, spec.topology_spread_constraints, spec.node_volumes = run
        placed = spec.tolerations, spec.node_selector, spec.scheduler_name
        ranked = spec.priority_class_name, spec.preemption_policy
        placed, ranked = _SETTINGS.share((placed, ranked))
        spec.tolerations, spec.node_selector, spec.scheduler_name = placed
        spec.priority_class_name, spec.preemption_policy = ranked
        # Each of these may differ between the pods of one workload.
        [meta.labels] = _LABELS.share((meta.labels,))
        if spec.affinity:
            [spec.affinity] = _AFFINITIES.share((spec.affinity,))
        spec.node_name = intern.text(spec.node_name)
        status.container_statuses = _if_resized(status.container_statuses, spec.containers)
        status.init_container_statuses = _if_resized(
            status.init_container_statuses, spec.init_containers
        )
        [self.status] = _STATUSES.share((status,))

    def claim_name(self, volume: Volume) -> str:
        source = volume.persistent_volume_claim
        return source.claim_name if source else f"{self.name}-{volume.name}"

    @property
    def claim_keys(self) -> list[str]:
        if not self.spec.volumes:
            return []
        names = dict.fromkeys(map(self.claim_name, self.spec.volumes))
        return [f"{self.metadata.namespace}/{name}" for name in names]

    @property
    def unschedulable_condition(self) -> PodCondition | None:
        """The PodScheduled condition, if its reason is Unschedulable."""
        for each in self.status.conditions:
            if each.reason == _UNSCHEDULABLE and each.type == "PodScheduled":
                return each
        return None

    @property
    def unschedulable(self) -> bool:
        return self.unschedulable_condition is not None


def _if_resized(
    statuses: tuple[ContainerStatus, ...], containers: tuple[Container, ...]
) -> tuple[ContainerStatus, ...]:
    """Return the statuses, or () if each only repeats its container's requests."""
    if not statuses:
        return ()
    requests_of = {}
    for container in containers:
        requests_of[container.name] = container.resources.requests if container.resources else {}
    for status in statuses:
        if (spec := requests_of.get(status.name)) is not None:
            enacted = status.resources and status.resources.requests
            if spec != (status.allocated_resources or spec) or spec != (enacted or spec):
                return statuses
    return ()


def node_of(pod: Pod) -> list[str]:
    """Return the pod's values for an index by node."""
    return [pod.spec.node_name]


PODS = Resource("v1", "Pod", "pods", Pod, namespaced=True)
ALL_PODS = Query(PODS)
