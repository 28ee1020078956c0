import msgspec

from elbowroom.kube.meta import BuiltInCondition, Json, Object, Struct
from elbowroom.kube.resource import Query, Resource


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


class ScaleSpec(Struct):
    replicas: int = 0


class Scale(Object):
    """The scale subresource of any kind."""

    spec: ScaleSpec = msgspec.field(default_factory=ScaleSpec)


DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments", Deployment, namespaced=True)
PRIORITY_CLASSES = Resource(
    "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", PriorityClass
)
ALL_PRIORITY_CLASSES = Query(PRIORITY_CLASSES)
