"""VMs and their SSH rules. Every VM's name begins with its group's."""

from collections import Counter

from tests.chaos.checker.packing import PACKED
from tests.chaos.checker.spending import TENANTS_GROUP
from tests.chaos.checker.world import (
    HARM,
    LEAKED_RULE,
    LEAKED_VM,
    UNSETTLED,
    Violation,
    at,
    is_going,
    is_ready,
    label,
)

# The name of the VPC tier, and of the group on it.
TIER = "tier"


def always(world, ports):
    """`ports` remembers each VM's port from one look to the next."""
    for table, records in world.cloud_at_first.items():
        for id, record in records.items():
            if world.cloud[table].get(id) != record:
                yield Violation(HARM, f"the user's own {table} {id} was changed or deleted")
    for rule in world.new_in_cloud("portforwardingrule"):
        name, port = rule["virtualmachinename"], rule["publicport"]
        if rule["state"] == "Active" and ports.setdefault(name, port) != port:
            yield Violation(HARM, f"the port of {name} moved from {ports[name]} to {port}")


def at_rest(world):
    yield from _vms(world)
    yield from _rules(world)
    yield from _acl(world)
    for name, group in world.api["groups"].items():
        if "cloudstack" in group["spec"]:
            yield from _group(world, name, group)


def group_of(world, vm):
    return world.api["groups"].get(vm["name"].rpartition("-")[0])


def _vms(world):
    vms = world.new_in_cloud("virtualmachine")
    for vm in vms:
        members = at(group_of(world, vm) or {}, "status.members", [])
        known = any(member["name"] == vm["name"] for member in members)
        if not known or vm["name"] not in world.api["nodes"] or vm["state"] != "Running":
            yield Violation(LEAKED_VM, f"{vm['name']} is {vm['state']}, and no group's node")
    for disk in world.new_in_cloud("volume"):
        if "virtualmachineid" not in disk:
            yield Violation(LEAKED_VM, f"the disk {disk['name']} has outlived its VM")
    for name, node in world.api["nodes"].items():
        if label(node, "elbowroom.dev/node-group") and all(vm["name"] != name for vm in vms):
            yield Violation(UNSETTLED, f"node {name} has outlived its VM")
    for name in world.api["secrets"]:
        if name.startswith("bootstrap-token-"):
            yield Violation(UNSETTLED, f"{name} is still valid")


def _rules(world):
    forwards = world.new_in_cloud("portforwardingrule")
    opened = Counter(
        (rule["ipaddress"], str(rule["startport"]), rule["cidrlist"])
        for rule in world.new_in_cloud("firewallrule")
    )
    wanted, used = Counter(), set()
    for vm in world.new_in_cloud("virtualmachine"):
        ssh = at(group_of(world, vm) or {}, "spec.cloudstack.ssh")
        rule = next((x for x in forwards if x["virtualmachineid"] == vm["id"]), None)
        if ssh and rule:
            used.add(rule["id"])
            sources = () if vm["name"].startswith(f"{TIER}-") else ssh["sourceCIDRs"]
            wanted.update((ssh["publicIP"], rule["publicport"], x) for x in sources)
        elif ssh:
            yield Violation(UNSETTLED, f"no port leads to {vm['name']}")
    for rule in forwards:
        if rule["id"] not in used:
            yield Violation(LEAKED_RULE, f"port {rule['publicport']} is forwarded for no node")
    for _, port, source in opened - wanted:
        yield Violation(LEAKED_RULE, f"port {port} is open to {source} for no node")
    for _, port, source in wanted - opened:
        yield Violation(UNSETTLED, f"port {port} is not open to {source}")


def _acl(world):
    """A VPC tier has no firewall rules. Each source has one ACL item, even with no node."""
    sources = at(world.api["groups"].get(TIER, {}), "spec.cloudstack.ssh.sourceCIDRs", [])
    wanted = Counter(("22", source) for source in sources)
    items = Counter((str(x["startport"]), x["cidrlist"]) for x in world.new_in_cloud("networkacl"))
    for port, source in items - wanted:
        yield Violation(LEAKED_RULE, f"the ACL admits {source} to port {port} for no group")
    for port, source in wanted - items:
        yield Violation(UNSETTLED, f"the ACL does not admit {source} to port {port}")


def _group(world, name, group):
    vms = [x["name"] for x in world.new_in_cloud("virtualmachine") if group_of(world, x) is group]
    with_data = {node for node, *_ in world.logical_volumes()}.intersection(vms)
    wanted = max(at(group, "spec.replicas", 0), len(with_data))
    if (scaling := at(group, "spec.scaling")) and name not in (TENANTS_GROUP, PACKED):
        # Each pod of the Deployment of that name needs a node.
        wanted = min(scaling["max"], world.api["deployments"][name]["spec"]["replicas"])
    if is_going(group):
        yield Violation(UNSETTLED, f"group {name} is deleted, but stays")
    elif len(vms) != wanted:
        kind = LEAKED_VM if len(vms) > wanted else UNSETTLED
        yield Violation(kind, f"group {name} has {len(vms)} VMs, not {wanted}")
    elif at(group, "status.readyReplicas", 0) != wanted:
        yield Violation(UNSETTLED, f"group {name} does not report {wanted} ready nodes")
    labels = at(group, "spec.nodeTemplate.labels", {})
    for vm, node in world.api["nodes"].items():
        if vm in vms and (not is_ready(node) or at(node, "spec.unschedulable")):
            yield Violation(UNSETTLED, f"node {vm} takes no pods")
        if vm in vms and any(label(node, key) != value for key, value in labels.items()):
            yield Violation(UNSETTLED, f"node {vm} is of an old template")
