"""The next step for each reason of a NodeGroup's conditions, for `why` and `doctor` alike."""

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import MOVING_VOLUMES
from elbowroom.nodegroups.providers.traits import traits_of

_REMOVE_REPLICAS = (
    "If a manifest or topology sets `replicas`, remove that only while cluster-autoscaler's"
    " min-size and max-size annotations are set. Otherwise Cluster API scales to 1."
)
_TAKE_OVER = (
    "If a manifest or topology sets `replicas`, remove that first. Then remove the two annotations."
)
_MOVE_OR_GIVE_UP = (
    "Move the volumes, or give them up with `elbowroom nodes mark NODE --destroy-local-volumes`."
)
_FIXES = {
    "DrainBlocked": "Let the pod's PodDisruptionBudget allow an eviction, or add a replica.",
    "NodesNotReady": "Run `elbowroom why node/NAME` on the nodes that are not Ready.",
    "ManyNotReady": "Run `elbowroom why node/NAME` on the nodes that are not Ready.",
    "NoNodeAddress": "Free an IP in the nodes' network, or set spec.rollout.maxUnavailable to 1.",
    "RolloutPaused": "Set spec.rollout.paused to false.",
    "RolloutHalted": "Correct the template, since a VM that was made from it failed.",
    "QuotaExceeded": "Raise the account's limit in the cloud, or lower the group's size.",
    "LocalVolumes": _MOVE_OR_GIVE_UP,
    "VolumeMoveBlocked": "Remove the cause, and the move goes on. See `kubectl get volumemoves`.",
    "VolumeMoveFailed": "Remove the cause, and the group tries the move again.",
    "MovedPodNotReady": "Make the pod Ready on its new node, or undo the change to the group.",
    MOVING_VOLUMES: "Nothing is wrong. Follow the moves: kubectl get volumemoves --watch",
    "ClusterAPINotInstalled": "Set spec.clusterAPI.kubeconfigSecret for the management cluster.",
    "NoMachineDeployment": "Create the MachineDeployment, or create the group again with its name.",
    "AlreadyManaged": "Delete one of the two NodeGroups.",
    "OtherCluster": "Create the group in the cluster that the MachineDeployment's nodes join.",
    "Paused": "Unpause the MachineDeployment and its Cluster, once the work on them is done.",
    "ReplicasSetByTopology": _REMOVE_REPLICAS,
    "ScaledElsewhere": f"Scale the NodeGroup, and not its MachineDeployment. {_REMOVE_REPLICAS}",
    "ClusterAutoscalerConflict": _TAKE_OVER,
    "OtherMachineMarked": "Remove the delete-machine annotation from that Machine.",
    "ManagementClusterUnreachable": (
        "Check the kubeconfig's server and certificate authority, and the network path to it."
    ),
    "MachineHeld": _MOVE_OR_GIVE_UP,
    "UnknownNodeSize": "Annotate the MachineDeployment with the CPU and memory of one node.",
    "InvalidAnnotation": "Correct that annotation of the MachineDeployment.",
}


def fix_for(group: NodeGroup, reason: str) -> str:
    traits = traits_of(group)
    if reason in ("NoCredentials", "BadCredentials") and (secret := traits.credentials_secret):
        return f"Create or correct the Secret {secret}, in the operator's namespace."
    if traits.machine_deployment and reason == "Forbidden":
        return "Check spec.clusterAPI, and grant the rights in examples/cluster-api-*rbac.yaml."
    if traits.machine_deployment and reason == "NeverJoined":
        namespace, _, name = traits.machine_deployment.partition("/")
        return (
            "Raise spec.clusterAPI.joinTimeoutSeconds if its machines are slow, or else ask the"
            f" management cluster: kubectl describe machines -n {namespace}"
            f" -l cluster.x-k8s.io/deployment-name={name}"
        )
    describe = f"See its Events and VMs: kubectl describe nodegroup {group.name}"
    return _FIXES.get(reason, describe)
