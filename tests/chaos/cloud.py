"""The simulated cloud as the user has set it up, and its tables as the checker reads them."""

import contextlib
import json

from elbowroom.sandbox.cloud import cks, cks_scaling, seed
from elbowroom.sandbox.cloud.network import add_firewall, store_forward
from tests.chaos.checker.cks import CKS, OFFICE
from tests.chaos.checker.machines import TIER

PUBLIC_ADDRESS = "203.0.113.7"
TIER_ADDRESS = "203.0.113.8"
_CKS_ADDRESS = "203.0.113.10"
_DESTROYED = ("Destroyed", "Destroy")
_TABLES = ("virtualmachine", "volume", "portforwardingrule", "firewallrule", "networkacl")


def furnish(state):
    """With a VM and rules of the user's own, on a port among those that the groups use."""
    seed.zone(state)
    network = seed.add_network(state, "k8s", "172.29.0.0/22", PUBLIC_ADDRESS)
    seed.add_vm(state, "spare", network)
    vm = seed.add_vm(state, "mine", network)
    [address] = state.where("publicipaddress")
    store_forward(state, address, vm, range(2223, 2224), 22)
    add_firewall(state, address, range(2223, 2224), [OFFICE])


def add_tier(state):
    """With an item of the user's own in its ACL."""
    tier = seed.add_tier(state, TIER, "172.29.8.0/22", TIER_ADDRESS)
    acl = {"aclid": tier["aclid"], "aclname": tier["aclname"], "number": 1, "tags": []}
    rule = {"protocol": "tcp", "action": "Allow", "traffictype": "Ingress", "cidrlist": OFFICE}
    state.add("networkacl", **acl, **rule, startport="443", endport="443", state="Active")


def add_cks_cluster(state):
    """Its external node breaks CKS's own scaling, and only the office may use SSH.

    It is another cluster than the operator's, because CKS cannot grow beside nodes of other groups.
    """
    network = seed.add_network(state, CKS, "172.29.12.0/22", _CKS_ADDRESS)
    cluster = cks.new_cluster(state, CKS, network)
    external = seed.add_vm(state, f"{CKS}-external", network, "cks-ready")
    cks_scaling.add_external(state, cluster, [external])
    for rule in state.where("firewallrule", ipaddress=_CKS_ADDRESS):
        rule["cidrlist"] = OFFICE
    state.settings.cks_scan_seconds = 2


@contextlib.contextmanager
def matching_parts_of_names(simulator):
    """0.1.0 lists its VMs with a prefix as `name`, where CloudStack matches only whole names."""
    command = "listVirtualMachines"
    exact = simulator._commands[command]

    def partial(state, form):
        return exact(state, {"keyword" if k == "name" else k: v for k, v in form.items()})

    simulator._commands[command] = partial
    try:
        yield
    finally:
        simulator._commands[command] = exact


def tables(state):
    """Return those outside the CKS cluster, and those of the CKS cluster."""
    names = {id: vm["name"] for id, vm in state.tables["virtualmachine"].items()}
    others, of_cks = ({name: {} for name in _TABLES} for _ in range(2))
    for table in _TABLES:
        for id, record in state.tables[table].items():
            vm = names.get(record.get("virtualmachineid", id), "")
            is_cks = vm.startswith(f"{CKS}-") or record.get("ipaddress") == _CKS_ADDRESS
            # CloudStack keeps a destroyed VM or volume until it expunges it, a day or two later.
            if record["state"] not in _DESTROYED:
                (of_cks if is_cks else others)[table][id] = record
    of_cks["kubernetescluster"] = state.tables["kubernetescluster"]
    return json.loads(json.dumps([others, of_cks]))
