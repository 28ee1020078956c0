"""The CKS cluster: its size, its state, and one SSH port for each node."""

from collections import Counter

from tests.chaos.checker.world import HARM, LEAKED_RULE, LEAKED_VM, UNSETTLED, Violation, at

# The name of the cluster, of its network and of its group.
CKS = "cks"
OFFICE = "198.51.100.0/24"
_FIRST_PORT, _API_PORT = 2222, 6443


def always(world):
    for cluster in world.cks["kubernetescluster"].values():
        vms = world.cks["virtualmachine"]
        roles = {role for id, role in cluster["_map"].items() if id in vms}
        for role in {"control", "external"} - roles:
            yield Violation(HARM, f"the CKS cluster has lost its {role} node")


def at_rest(world):
    for cluster in world.cks["kubernetescluster"].values():
        yield from _size(world, cluster)
        yield from _rules(world, cluster)


def _size(world, cluster):
    group = world.api["groups"][CKS]
    workers = [*cluster["_map"].values()].count("worker")
    wanted = group["spec"]["replicas"]
    if cluster["state"] != "Running":
        yield Violation(UNSETTLED, f"the CKS cluster is in the state {cluster['state']}")
    # The size includes the external node.
    if {workers, cluster["size"] - 1, at(group, "status.readyReplicas", 0)} != {wanted}:
        yield Violation(UNSETTLED, f"the CKS cluster does not have and report {wanted} workers")
    for id, vm in world.cks["virtualmachine"].items():
        if id not in cluster["_map"] or vm["name"] not in cluster["_nodes"]:
            yield Violation(LEAKED_VM, f"{vm['name']} is no node of the CKS cluster")


def _rules(world, cluster):
    ports = range(_FIRST_PORT, _FIRST_PORT + len(cluster["_map"]))
    forwards = sorted(
        (int(rule["publicport"]), rule["virtualmachineid"])
        for rule in world.cks["portforwardingrule"].values()
    )
    if [x for x, _ in forwards] != [*ports] or {x for _, x in forwards} != cluster["_map"].keys():
        yield Violation(UNSETTLED, "the CKS nodes do not have one port each")
    opened = Counter(
        (port, source)
        for rule in world.cks["firewallrule"].values()
        for port in range(int(rule["startport"]), int(rule["endport"]) + 1)
        for source in rule["cidrlist"].split(",")
    )
    wanted = Counter((port, OFFICE) for port in (*ports, _API_PORT))
    for port, source in opened - wanted:
        yield Violation(LEAKED_RULE, f"port {port} of the CKS cluster is open to {source}")
    for port, source in wanted - opened:
        yield Violation(UNSETTLED, f"port {port} of the CKS cluster is not open to {source}")
