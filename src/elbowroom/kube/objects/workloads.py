import msgspec

from elbowroom.kube.meta import BuiltInCondition, Json, Object, Struct
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query, Resource
from elbowroom.kube.taints import Toleration


class DeploymentStatus(Struct):
    conditions: tuple[BuiltInCondition, ...] = ()


class Deployment(Object):
    # Whole, so that an edit to any field shows.
    spec: Json = {}
    status: DeploymentStatus = msgspec.field(default_factory=DeploymentStatus)


class PriorityClass(Object):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class Overhead(Struct):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Struct):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object):
    overhead: Overhead = msgspec.field(default_factory=Overhead)
    scheduling: RuntimeScheduling = msgspec.field(default_factory=RuntimeScheduling)


class ObjectReference(Struct):
    kind: str = ""
    name: str = ""


class AutoscalerSpec(Struct):
    scale_target_ref: ObjectReference = msgspec.field(default_factory=ObjectReference)
    min_replicas: int = 1
    max_replicas: int = 0


class HorizontalPodAutoscaler(Object):
    spec: AutoscalerSpec = msgspec.field(default_factory=AutoscalerSpec)


class ScaleSpec(Struct):
    replicas: int = 0


class Scale(Object):
    """The scale subresource of any kind."""

    spec: ScaleSpec = msgspec.field(default_factory=ScaleSpec)


DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", Deployment, namespaced=True)
PRIORITY_CLASSES = Resource(
    "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", PriorityClass
)
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", RuntimeClass)
AUTOSCALERS = Resource(
    "autoscaling/v2",
    "HorizontalPodAutoscaler",
    "horizontalpodautoscalers",
    HorizontalPodAutoscaler,
    namespaced=True,
)
ALL_AUTOSCALERS = Query(AUTOSCALERS)
ALL_RUNTIME_CLASSES = Query(RUNTIME_CLASSES)
ALL_PRIORITY_CLASSES = Query(PRIORITY_CLASSES)
