"""The status of a NodeGroup."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import field

from elbowroom.api.common import BaseStatus, doc
from elbowroom.kube.meta import Struct
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.taints import Taint

Phase = Literal["Deploying", "Joining", "Joined", "Draining", "Destroying", "Lost", "External"]
# The autoscaler writes this condition, and NodeGroupReconciler all others.
CAN_GROW = "CanGrow"
# Values of Member.reason for a node that had joined.
SCALED_DOWN = "ScaleDown"
OUTDATED = "Outdated"
UNREADY = "Unready"
# Cluster API deletes the Machine outside a rollout, as in a remediation.
MACHINE_DELETED = "MachineDeleted"
MOVING_VOLUMES = "MovingVolumes"
# Reasons of the Ready condition for work in progress, which need no Event.
IN_PROGRESS_REASONS = (
    "ScalingUp",
    "ScalingDown",
    "Draining",
    "Rolling",
    "UpdatingSSH",
    "Changing",
    MOVING_VOLUMES,
)


class Member(Struct):
    name: Annotated[str, doc("The name of its Node. Until it has one, that of its VM or Machine.")]
    phase: Annotated[Phase, doc("Where it is in its life.")]
    reason: Annotated[str, doc("Why it is leaving.")] = ""
    created: Annotated[datetime | None, doc("When the group decided to deploy it.")] = None
    revision: Annotated[
        str,
        doc("A digest of the settings that it was made from, or an outdated Machine's MachineSet."),
    ] = ""
    vm_id: Annotated[str, doc("The VM's id, or the Machine's providerID.")] = field(
        name="vmID", default=""
    )
    address: Annotated[str, doc("The VM's address in the guest network.")] = ""
    ssh_port: Annotated[int | None, doc("Its port on the public address.")] = None
    forwarded: Annotated[bool, doc("Whether the port has led to it, and so is its for life.")] = (
        False
    )
    opening: Annotated[list[str], doc("Rules that may exist but do not bear our tags yet.")] = []
    unready_since: Annotated[datetime | None, doc("When the wait for its repair began.")] = None
    marked_since: Annotated[
        datetime | None, doc("With localVolumes: Move, since when it has been marked.")
    ] = None
    machine: Annotated[str, doc("With clusterAPI, the name of its Machine.")] = ""

    @property
    def external(self) -> bool:
        return self.phase == "External"

    @property
    def is_replica(self) -> bool:
        return self.launching or self.phase == "Joined"

    @property
    def launching(self) -> bool:
        return self.phase in ("Deploying", "Joining")


class GivenUp(Struct):
    node: Annotated[str, doc("A node that is leaving, or has just left.")]
    volumes: Annotated[list[str], doc("The UIDs of the PVCs, and the ids of other volumes.")]


class PublicAddress(Struct):
    address: Annotated[str, doc("The address.")]
    id: Annotated[str, doc("Its id.")]


class LaunchBackoff(Struct):
    reason: Annotated[str, doc("What went wrong, as a word.")]
    message: Annotated[str, doc("What went wrong.")]
    failures: Annotated[int, doc("How many attempts in a row have failed; 0 if none can be made.")]
    time: Annotated[datetime, doc("When the last one failed.")]
    generation: Annotated[int, doc("The generation that it was made for.")]


class NewNode(Struct):
    allocatable: Annotated[dict[str, Quantity], doc("What it offers to pods.")] = {}
    labels: Annotated[dict[str, str], doc("The labels that it gets beside the template's.")] = {}
    measured: Annotated[bool, doc("Whether this was read from a node, and not estimated.")] = False
    revision: Annotated[str, doc("The settings that it was measured for.")] = ""
    taints: Annotated[list[Taint], doc("The taints that it gets beside the template's.")] = []


class OutsideScale(Struct):
    replicas: Annotated[int, doc("The number that was set.")]
    time: Annotated[datetime, doc("When that was noticed.")]
    generation: Annotated[
        int | None, doc("The NodeGroup's generation at that time, until the two sizes agree.")
    ] = None
    manager: Annotated[str, doc("The field manager that set it.")] = ""
    repeated: Annotated[bool, doc("Whether it undid a change of Elbowroom's.")] = False


class MachineDeploymentRecord(Struct):
    replicas: Annotated[int, doc("Its spec.replicas.")]
    generation: Annotated[int, doc("Its generation.")]
    scaling_to: Annotated[int | None, doc("The replicas that Elbowroom is about to set.")] = None
    short_since: Annotated[
        datetime | None, doc("Since when it has lacked nodes, while none has joined or failed.")
    ] = None
    scaled_elsewhere: Annotated[
        OutsideScale | None, doc("The last change to its replicas that Elbowroom did not make.")
    ] = None


class ScaleUpRecord(Struct):
    namespace: Annotated[str, doc("The namespace of the pods.")]
    digest: Annotated[str, doc("A digest of what they ask of a node. Empty for all its others.")]
    pod: Annotated[str, doc("The name of one of them.")]
    settings: Annotated[str, doc("A digest of the group's settings. A change voids the entry.")]
    ordered: Annotated[datetime, doc("When nodes were last added for them.")]
    joined: Annotated[bool, doc("Whether one of those nodes has joined.")] = False
    unplaced_since: Annotated[
        datetime | None, doc("Since when they have waited although such a node is Ready.")
    ] = None
    refusal: Annotated[str, doc("Why no further node is added for them.")] = ""
    failures: Annotated[int, doc("How many times in a row the nodes have not helped.")] = 0
    backoff_seconds: Annotated[int, doc("The length of the last back-off.")] = 0
    retry_at: Annotated[
        datetime | None, doc("When the back-off ends. Absent while the outcome is open.")
    ] = None


class NodeGroupStatus(BaseStatus):
    replicas: Annotated[int | None, doc("The group's own VMs, on their way or leaving too.")] = None
    ready_replicas: Annotated[int | None, doc("Those that are Ready and staying.")] = None
    updated_replicas: Annotated[int | None, doc("Those made from the present settings.")] = None
    external_nodes: Annotated[int | None, doc("How many external nodes there are.")] = None
    ssh: Annotated[PublicAddress | None, doc("The address that has the SSH ports.")] = None
    new_node: Annotated[NewNode | None, doc("What the next node will be like.")] = None
    free_addresses: Annotated[int | None, doc("Unused addresses in the guest network.")] = None
    setback: Annotated[LaunchBackoff | None, doc("The failure that delays the next attempt.")] = (
        None
    )
    members: Annotated[list[Member], doc("Each VM. Recorded before it is deployed.")] = []
    machine_deployment: Annotated[
        MachineDeploymentRecord | None, doc("With clusterAPI, what was last seen of it.")
    ] = None
    given_up: Annotated[
        list[GivenUp], doc("The volumes whose PVCs are deleted once their node is gone.")
    ] = []
    last_failure: Annotated[
        datetime | None, doc("When a VM last failed, if none has joined since. Kept for a day.")
    ] = None
    purchases: Annotated[
        list[ScaleUpRecord],
        doc("The pods that nodes were added for, until one of them gets such a node."),
    ] = []
