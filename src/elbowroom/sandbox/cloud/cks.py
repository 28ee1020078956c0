"""The clusters of the CloudStack Kubernetes Service: their records, states and life cycle.

A cluster's `_map` gives the role of each of its VMs, in the order in which they were added.
Its `_nodes` stands for `kubectl get nodes`: whether each node that has joined reports Ready.
"""

import time
from collections.abc import Callable

import msgspec

from elbowroom.sandbox.cloud import addresses, compute
from elbowroom.sandbox.cloud.cks_rules import API_PORT, ClusterRules
from elbowroom.sandbox.cloud.parameters import lookup, number, required
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Deferred, Form, Record, public


def described(state: CloudTables, cluster: Record) -> Record:
    if time.monotonic() - state.cks_scanned >= state.settings.cks_scan_seconds:
        state.cks_scanned = time.monotonic()
        for each in state.where("kubernetescluster"):
            scan(state, each)
    vms = [
        public(state.tables["virtualmachine"][id])
        | {"isexternalnode": role == "external", "isetcdnode": role == "etcd"}
        for id, role in cluster["_map"].items()
    ]
    # Only a source NAT address of the network itself is shown, so a VPC tier shows none.
    ips = state.where("publicipaddress", associatednetworkid=cluster["networkid"], issourcenat=True)
    address = {"ipaddressid": ips[0]["id"], "ipaddress": ips[0]["ipaddress"]} if ips else {}
    return public(cluster) | address | {"virtualmachines": vms}


def new_cluster(
    state: CloudTables,
    name: str,
    network: Record,
    workers: int = 1,
    control: int = 1,
    etcd: int = 0,
) -> Record:
    """Add a running cluster. On a VPC tier it takes the newest IP, where CKS acquires one."""
    ips = state.where("publicipaddress", associatednetworkid=network["id"])
    ip = ips[-1 if "vpcid" in network else 0] if ips else {}
    cluster = state.add(
        "kubernetescluster",
        name=name,
        state="Running",
        clustertype="CloudManaged",
        zoneid=network["zoneid"],
        networkid=network["id"],
        serviceofferingid=state.named("serviceoffering", "medium")["id"],
        size=workers,
        controlnodes=control,
        etcdnodes=etcd,
        autoscalingenabled=False,
        _map={},
        _nodes={},
        _ip=ip.get("id", ""),
    )
    for role, count in (("etcd", etcd), ("control", control), ("worker", workers)):
        for _ in range(count):
            deploy_node(state, cluster, role)
    rules = ClusterRules(state, cluster)
    join(cluster, rules.vms("control", "worker"))
    host = (ip or rules.vms("control")[0]["nic"][0])["ipaddress"]
    cluster["endpoint"] = f"https://{host}:{API_PORT}/"
    if ip:
        rules.provision_new_cluster()
    return cluster


def create(state: CloudTables, form: Form) -> Deferred:
    lookup(state, "zone", form, "zoneid")
    lookup(state, "kubernetessupportedversion", form, "kubernetesversionid")
    offering = lookup(state, "serviceoffering", form, "serviceofferingid")
    network = lookup(state, "network", form, "networkid")
    if "vpcid" in network:
        addresses.acquire(state, vpcid=network["vpcid"], associatednetworkid=network["id"])
    cluster = new_cluster(state, required(form, "name"), network, number(form, "size"))
    cluster["serviceofferingid"] = offering["id"]
    created = job(state, cluster, lambda: None)
    created.created = True
    return created


def delete(state: CloudTables, form: Form) -> Deferred:
    cluster = lookup(state, "kubernetescluster", form, "id")

    def work() -> Record:
        if cluster["state"] not in ("Running", "Stopped", "Alert", "Error"):
            text = f"Cannot perform delete operation on cluster in state: {cluster['state']}"
            raise ApiRefusal(530, text)
        rules = ClusterRules(state, cluster)
        for vm in rules.vms("etcd", "control", "worker", "external"):
            destroy_node(state, cluster, vm)
        rules.revoke_for_deleted_cluster()
        state.remove("kubernetescluster", cluster)
        return {"success": True}

    return Deferred(work, cluster["id"])


def start(state: CloudTables, form: Form) -> Deferred:
    """Start a stopped cluster. As in CKS, this also clears Alert and Scaling, at any size."""
    cluster = lookup(state, "kubernetescluster", form, "id")
    name = cluster["name"]

    def work() -> None:
        if cluster["state"] == "Running":
            return
        vms = [state.tables["virtualmachine"][id] for id in cluster["_map"]]
        for vm in vms:
            if vm["state"] == "Stopped":
                vm.update(state="Running", _boots=vm["_boots"] + 1)
        if any(vm["state"] != "Running" for vm in vms):
            raise ApiRefusal(530, f"Failed to start all VMs in Kubernetes cluster : {name}")
        if not ClusterRules(state, cluster).reaches_control_node():
            failed = f"Failed to start Kubernetes cluster : {name} in usable state"
            raise ApiRefusal(530, f"{failed} as unable to retrieve kube-config for the cluster")
        cluster["state"] = "Running"

    return job(state, cluster, work)


def kubeconfig(state: CloudTables, form: Form) -> Record:
    """Return the cluster's kubeconfig. No API server runs, so by default it has no credentials."""
    cluster = lookup(state, "kubernetescluster", form, "id")
    empty = {
        "clusters": [{"name": "kubernetes", "cluster": {"server": cluster["endpoint"][:-1]}}],
        "users": [{"name": "kubernetes-admin", "user": {}}],
    }
    text = cluster.get("_kubeconfig") or msgspec.json.encode(empty).decode()
    return {"clusterconfig": {"id": cluster["id"], "name": cluster["name"], "configdata": text}}


def scan(state: CloudTables, cluster: Record) -> None:
    """Run one pass of CKS's status scanner."""
    vms = [state.tables["virtualmachine"][id] for id in cluster["_map"]]
    total = counted_vms(cluster)
    healthy = len(vms) >= total and all(vm["state"] == "Running" for vm in vms)
    if cluster["state"] == "Running" and not healthy:
        cluster["state"] = "Alert"
    elif (
        cluster["state"] == "Alert" and healthy and len(vms) == total == ready_nodes(state, cluster)
    ):
        cluster["state"] = "Running"


def counted_vms(cluster: Record) -> int:
    return int(cluster["size"] + cluster["controlnodes"] + cluster["etcdnodes"])


def ready_nodes(state: CloudTables, cluster: Record) -> int:
    """Count Ready nodes as CKS does: over SSH, and with every etcd node taken for Ready."""
    if not ClusterRules(state, cluster).reaches_control_node():
        return 0
    return sum(node_readiness(state, cluster).values()) + int(cluster["etcdnodes"])


def node_readiness(state: CloudTables, cluster: Record) -> dict[str, bool]:
    down = {vm["name"] for vm in state.where("virtualmachine") if vm["state"] != "Running"}
    return {name: ready and name not in down for name, ready in cluster["_nodes"].items()}


def join(cluster: Record, vms: list[Record]) -> None:
    cluster["_nodes"] |= {vm["name"]: True for vm in vms}


def job(state: CloudTables, cluster: Record, work: Callable[[], None]) -> Deferred:
    def described_after() -> Record:
        work()
        return {"kubernetescluster": described(state, cluster)}

    return Deferred(described_after, cluster["id"])


def deploy_node(state: CloudTables, cluster: Record, role: str) -> Record:
    word = "node" if role == "worker" else role
    name = f"{cluster['name']}-{word}-{state.new_id()[:6]}"
    network = state.tables["network"][cluster["networkid"]]
    offering = state.tables["serviceoffering"][cluster["serviceofferingid"]]
    vm = compute.new_vm(state, name, network, offering, state.named("template", "cks-ready"))
    cluster["_map"][vm["id"]] = role
    return vm


def destroy_node(state: CloudTables, cluster: Record, vm: Record) -> None:
    del cluster["_map"][vm["id"]]
    cluster["_nodes"].pop(vm["name"], None)
    compute.expunge(state, vm)
