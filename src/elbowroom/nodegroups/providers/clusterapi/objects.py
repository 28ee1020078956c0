"""Cluster API's kinds. Each struct reads both v1beta1 and v1beta2."""

from dataclasses import dataclass
from typing import Self

from msgspec import field

from elbowroom.api.common import GROUP
from elbowroom.kube.meta import BuiltInCondition, Condition, Object, Struct, find_condition
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Resource
from elbowroom.kube.taints import Taint

API_GROUP = "cluster.x-k8s.io"
# In order of preference.
VERSIONS = ("v1beta2", "v1beta1")

# On the MachineSets and Machines of a MachineDeployment.
DEPLOYMENT_LABEL = f"{API_GROUP}/deployment-name"
# On a MachineDeployment that a ClusterClass generates: its name in the Cluster's topology.
TOPOLOGY_NAME_LABEL = f"topology.{API_GROUP}/deployment-name"
CLUSTER_LABEL = f"{API_GROUP}/cluster-name"
CONTROL_PLANE_MACHINE_LABEL = f"{API_GROUP}/control-plane"
PAUSED = f"{API_GROUP}/paused"
# `clusterctl move` sets it before it deletes the original of an object that it has copied.
DELETE_FOR_MOVE = f"clusterctl.{API_GROUP}/delete-for-move"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
# Cluster API sets these on each Node.
NODE_CLUSTER_NAME = f"{API_GROUP}/cluster-name"
NODE_CLUSTER_NAMESPACE = f"{API_GROUP}/cluster-namespace"

# cluster-autoscaler's annotations on a MachineDeployment.
MIN_SIZE = f"{API_GROUP}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{API_GROUP}/cluster-api-autoscaler-node-group-max-size"
CAPACITY_PREFIX = "capacity.cluster-autoscaler.kubernetes.io/"

# The annotations that the operator sets on a Machine. The hook's value is the NodeGroup's name.
HOOK = f"pre-drain.delete.hook.machine.{API_GROUP}/elbowroom"
HELD = f"{GROUP}/held"
DELETE_MACHINE = f"{API_GROUP}/delete-machine"
# Tells the operator's DELETE_MACHINE from that of a user or of cluster-autoscaler.
OUR_MARK = GROUP


class Reference(Struct):
    kind: str = ""
    name: str = ""
    # v1beta1 has the version, and v1beta2 only the group.
    api_version: str = ""
    api_group: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.rpartition("/")[0]


class ConditionList(Struct):
    conditions: tuple[BuiltInCondition, ...] = ()


class Status(ConditionList):
    observed_generation: int = 0
    # Where v1beta1 has the conditions of v1beta2.
    v1beta2: ConditionList = field(default_factory=ConditionList)

    def condition(self, type: str) -> Condition | None:
        return find_condition((*self.v1beta2.conditions, *self.conditions), type)


class MachineSpec(Struct):
    cluster_name: str = ""
    provider_id: str = field(name="providerID", default="")
    infrastructure_ref: Reference = field(default_factory=Reference)
    failure_domain: str = ""
    taints: tuple[Taint, ...] = ()


class MachineStatus(Status):
    node_ref: Reference = field(default_factory=Reference)
    # Only v1beta1 has it here, and there the failure is terminal.
    failure_message: str = ""


class Machine(Object):
    spec: MachineSpec = field(default_factory=MachineSpec)
    status: MachineStatus = field(default_factory=MachineStatus)

    @property
    def machine_set(self) -> str:
        return owner.name if (owner := self.controller) else ""


class MachineTemplate(Object):
    spec: MachineSpec = field(default_factory=MachineSpec)


class Strategy(Struct):
    type: str = ""


class Rollout(Struct):
    strategy: Strategy = field(default_factory=Strategy)


class ScalableSpec(Struct):
    cluster_name: str = ""
    replicas: int = 0
    paused: bool = False
    template: MachineTemplate = field(default_factory=MachineTemplate)
    rollout: Rollout = field(default_factory=Rollout)
    # Where v1beta1 has `rollout.strategy`.
    strategy: Strategy = field(default_factory=Strategy)


class MachineSet(Object):
    spec: ScalableSpec = field(default_factory=ScalableSpec)
    status: Status = field(default_factory=Status)

    @property
    def revision(self) -> int:
        """The highest revision is that of the MachineSet which has the present template."""
        text = self.metadata.annotations.get(REVISION, "")
        return int(text) if text.isdecimal() else 0


class MachineDeployment(Object):
    spec: ScalableSpec = field(default_factory=ScalableSpec)
    status: Status = field(default_factory=Status)

    @property
    def has_autoscaler_bounds(self) -> bool:
        """Whether a cluster-autoscaler with the clusterapi provider would scale it."""
        # It takes a missing minimum for 0, and skips a maximum of 0.
        return self.metadata.annotations.get(MAX_SIZE, "0") != "0"

    @property
    def rolls_on_delete(self) -> bool:
        """Whether a rollout replaces only the Machines that a user deletes, with no surge."""
        return "OnDelete" in (self.spec.rollout.strategy.type, self.spec.strategy.type)


class TopologyEntry(Struct):
    name: str = ""
    replicas: int | None = None


class TopologyWorkers(Struct):
    machine_deployments: tuple[TopologyEntry, ...] = ()


class Topology(Struct):
    workers: TopologyWorkers = field(default_factory=TopologyWorkers)


class ClusterSpec(Struct):
    paused: bool = False
    control_plane_ref: Reference = field(default_factory=Reference)
    topology: Topology = field(default_factory=Topology)


class Cluster(Object):
    spec: ClusterSpec = field(default_factory=ClusterSpec)

    def sets_replicas_of(self, deployment: MachineDeployment) -> bool:
        """Whether the topology controller writes the MachineDeployment's `replicas` back."""
        name = deployment.metadata.labels.get(TOPOLOGY_NAME_LABEL)
        entries = self.spec.topology.workers.machine_deployments
        return any(each.name == name and each.replicas is not None for each in entries)


class TemplateNodeInfo(Struct):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureTemplateStatus(Struct):
    capacity: dict[str, Quantity] = {}
    node_info: TemplateNodeInfo = field(default_factory=TemplateNodeInfo)


class InfrastructureTemplate(Object):
    """Any provider's machine template, such as a VSphereMachineTemplate."""

    status: InfrastructureTemplateStatus = field(default_factory=InfrastructureTemplateStatus)


@dataclass(frozen=True)
class Resources:
    deployments: Resource[MachineDeployment]
    sets: Resource[MachineSet]
    machines: Resource[Machine]
    clusters: Resource[Cluster]

    @classmethod
    def of(cls, version: str) -> Self:
        api = f"{API_GROUP}/{version}"
        return cls(
            Resource(api, "MachineDeployment", "machinedeployments", MachineDeployment, True),
            Resource(api, "MachineSet", "machinesets", MachineSet, True),
            Resource(api, "Machine", "machines", Machine, True),
            Resource(api, "Cluster", "clusters", Cluster, True),
        )
