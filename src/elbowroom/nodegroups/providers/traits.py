"""What the autoscaler and the reports need to know about a group's provider. It has no I/O."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta

from elbowroom.api.nodegroup import NodeGroup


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
    # Whether the nodes that are marked for deletion still go when `replicas` is raised again.
    removes_by_name: bool = False
    # Whether Elbowroom creates the VMs and joins them to the cluster that it runs in.
    creates_vms: bool = False
    # Whether the provider manages the whole cluster, which need not be the operator's own.
    manages_cluster: bool = False


def traits_of(group: NodeGroup) -> ProviderTraits:
    if cloud := group.spec.cloudstack:
        return ProviderTraits(
            network_key=(cloud.zone, cloud.project, cloud.network),
            provider_id_prefix=cloud.provider_id_prefix,
            join_timeout=timedelta(seconds=cloud.join_timeout_seconds),
            removes_by_name=True,
            creates_vms=True,
        )
    if group.spec.cks:
        return ProviderTraits(
            network_key=group.name,
            # CKS keeps at least one worker, which can be an external node.
            min_size=0 if group.status.external_nodes else 1,
            counted_nodes=group.status.replicas or 0,
            manages_cluster=True,
        )
    return ProviderTraits(network_key=group.name)
