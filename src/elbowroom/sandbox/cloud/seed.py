"""The zone that every simulated cloud starts with."""

import ipaddress

from elbowroom.sandbox.cloud import addresses, cks, cks_scaling, compute
from elbowroom.sandbox.cloud.state import CloudTables, Record


def zone(state: CloudTables) -> None:
    state.add("zone", name="zone-1", networktype="Advanced", tags=[])
    for name, cpus, gib in (("small", 2, 4), ("medium", 4, 16), ("large", 16, 64)):
        state.add("serviceoffering", name=name, cpunumber=cpus, memory=gib * 1024)
    for name in ("ubuntu-k8s", "cks-ready", "no-kubeadm"):
        for_cks = name == "cks-ready"
        state.add("template", name=name, isready=True, forcks=for_cks, size=8 * 2**30, tags=[])
    state.add("template", name="shared-k8s", isready=True, forcks=False, tags=[], _shared=True)
    for name in ("default_deny", "default_allow"):
        state.add("networkacllist", name=name)
    state.add("diskoffering", name="local-ssd", iscustomized=True, disksize=0)
    state.add("diskoffering", name="fixed-100", iscustomized=False, disksize=100)
    state.add("kubernetessupportedversion", name="v1.34.1", semanticversion="1.34.1")
    state.add("sshkeypair", name="admin")
    state.add("affinitygroup", name="spread", type="host anti-affinity")


def populate(state: CloudTables) -> None:
    """Add the zone, a network of each type, and a CKS cluster with an external node."""
    zone(state)
    add_vm(state, "gpu-box", add_network(state, "k8s", "172.29.0.0/22", "203.0.113.7"))
    add_tier(state, "tier-1", "172.29.4.0/24", "203.0.113.8")
    add_network(state, "shared", "172.29.5.0/24")
    add_network(state, "tiny", "172.29.6.0/29", "203.0.113.9")
    network = add_network(state, "prod-network", "172.29.7.0/24", "203.0.113.10")
    cluster = cks.new_cluster(state, "prod", network)
    cks_scaling.add_external(state, cluster, [add_vm(state, "prod-gpu", network, "cks-ready")])
    add_vm(state, "prod-spare", network, "cks-ready")


def add_network(
    state: CloudTables, name: str, cidr: str, address: str = "", **fields: str
) -> Record:
    """Add a network: isolated if it has a public `address`, and shared if not."""
    network = state.add(
        "network",
        name=name,
        type="Isolated" if address else "Shared",
        cidr=cidr,
        gateway=str(ipaddress.ip_network(cidr)[1]),
        zoneid=state.named("zone", "zone-1")["id"],
        state="Implemented",
        networkofferingconservemode=True,
        tags=[],
        **fields,
    )
    if address:
        add_address(state, network, address, source_nat=True)
    return network


def add_tier(state: CloudTables, name: str, cidr: str, address: str) -> Record:
    """Add a tier of a new VPC, with its own ACL and with `address` acquired for it."""
    vpc = state.add("vpc", name=f"{name}-vpc")
    acl = state.add("networkacllist", name=f"{name}-acl", vpcid=vpc["id"])
    tier = add_network(state, name, cidr, vpcid=vpc["id"], aclid=acl["id"], aclname=acl["name"])
    tier["type"] = "Isolated"
    add_address(state, tier, address)
    # The VPC's source NAT address belongs to no tier.
    addresses.acquire(state, vpcid=vpc["id"], issourcenat=True)
    return tier


def add_address(
    state: CloudTables, network: Record, address: str, source_nat: bool = False
) -> Record:
    return addresses.acquire_for(state, network, ipaddress=address, issourcenat=source_nat)


def add_vm(state: CloudTables, name: str, network: Record, template: str = "ubuntu-k8s") -> Record:
    offering = state.named("serviceoffering", "large")
    return compute.new_vm(state, name, network, offering, state.named("template", template))
