"""What the code outside this package needs to know about a group's provider. It has no I/O."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.nodegroups.providers.clusterapi.objects import CAPACITY_PREFIX


@dataclass(frozen=True)
class ProviderTraits:
    # Equal for groups whose nodes take their IP addresses from one network.
    network_key: Hashable
    # The start of a Node's `spec.providerID`, before the VM's id.
    provider_id_prefix: str = "external-cloudstack://"
    # How long a new node has to become Ready.
    join_timeout: timedelta = timedelta(minutes=15)
    # The provider cannot scale the group below this.
    min_size: int = 0
    # How many nodes the provider has counted. It can count some before it names them.
    counted_nodes: int = 0
    # The size that the provider has, if that goes before `spec.replicas`: the autoscaler adopts it.
    adopted_size: int | None = None
    # Whether the provider removes no node for now, because it is replacing them.
    defers_removals: bool = False
    # Follows the group's name, while `status.newNode` is empty.
    why_size_unknown: str = "has a size that the operator has not looked up yet"
    # Whether the nodes that are marked for deletion still go when `replicas` is raised again.
    removes_by_name: bool = False
    # Whether Elbowroom creates the VMs and joins them to the cluster that it runs in.
    creates_vms: bool = False
    # Whether the provider manages the whole cluster, which need not be the operator's own.
    manages_cluster: bool = False
    # The Secret, in the operator's namespace, with which the provider logs in.
    credentials_secret: str = ""
    # The provider's settings that go into the node revision. Empty if Elbowroom rolls no nodes.
    revision_settings: tuple[object, ...] = ()
    # Whether a deleted group keeps its finalizer until its running steps have ended.
    finishes_steps: bool = False
    # Whether `plan` supports `localVolumes: Move`: see `NodeGroupProvider.plan`.
    can_move_volumes: bool = False
    # NAMESPACE/NAME of the MachineDeployment whose Machines carry the group's hook, if any.
    machine_deployment: str = ""
    # The commands that add and remove an external node, if the provider has its own.
    add_node_command: str = ""
    remove_node_command: str = ""


def traits_of(group: NodeGroup) -> ProviderTraits:
    if cloud := group.spec.cloudstack:
        return ProviderTraits(
            network_key=(cloud.zone, cloud.project, cloud.network),
            provider_id_prefix=cloud.provider_id_prefix,
            join_timeout=timedelta(seconds=cloud.join_timeout_seconds),
            removes_by_name=True,
            creates_vms=True,
            can_move_volumes=True,
            credentials_secret=cloud.credentials_secret,
            # A change to this list, or to its order, replaces every node.
            revision_settings=(
                cloud.service_offering,
                cloud.template,
                cloud.ssh_key_pair,
                cloud.user_data,
                sorted(cloud.affinity_groups),
                cloud.root_disk_size,
                cloud.provider_id_prefix,
            ),
        )
    if cks := group.spec.cks:
        return ProviderTraits(
            network_key=group.name,
            # CKS keeps at least one worker, which can be an external node.
            min_size=0 if group.status.external_nodes else 1,
            counted_nodes=group.status.replicas or 0,
            manages_cluster=True,
            credentials_secret=cks.credentials_secret,
            # The SSH rules are restored only after a CKS call has ended.
            finishes_steps=True,
            add_node_command=f"elbowroom cks add-node {cks.cluster}",
            remove_node_command=f"elbowroom cks remove-node {cks.cluster}",
        )
    if cluster_api := group.spec.cluster_api:
        deployment = f"{cluster_api.namespace}/{cluster_api.machine_deployment}"
        return ProviderTraits(
            network_key=group.name,
            provider_id_prefix="",
            join_timeout=timedelta(seconds=cluster_api.join_timeout_seconds),
            adopted_size=_adopted_size(group),
            defers_removals=(group.status.updated_replicas or 0) < (group.status.replicas or 0),
            why_size_unknown=(
                f"has nodes of an unknown size: set the annotations {CAPACITY_PREFIX}cpu and"
                f" {CAPACITY_PREFIX}memory on MachineDeployment {deployment}"
            ),
            credentials_secret=cluster_api.kubeconfig_secret,
            # A hook that is being written would outlast the removal of the others.
            finishes_steps=True,
            can_move_volumes=True,
            machine_deployment=deployment,
        )
    return ProviderTraits(network_key=group.name)


def _adopted_size(group: NodeGroup) -> int | None:
    """Return the MachineDeployment's replicas, unless the group's were set after them."""
    if (record := group.status.machine_deployment) is None:
        return None
    outside = record.scaled_elsewhere
    is_newer = outside is not None and outside.generation == group.metadata.generation
    return record.replicas if group.spec.replicas is None or is_newer else None
