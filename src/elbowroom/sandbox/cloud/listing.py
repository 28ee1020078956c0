"""The list commands."""

from collections.abc import Callable, Iterable
from functools import partial

from elbowroom.sandbox.cloud import cks, compute
from elbowroom.sandbox.cloud.parameters import items, lookup, maps, not_modelled, number, required
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Form, Record, public

KINDS = {
    "listAffinityGroups": "affinitygroup",
    "listDiskOfferings": "diskoffering",
    "listFirewallRules": "firewallrule",
    "listKubernetesClusters": "kubernetescluster",
    "listKubernetesSupportedVersions": "kubernetessupportedversion",
    "listLoadBalancerRules": "loadbalancerrule",
    "listNetworkACLLists": "networkacllist",
    "listNetworkACLs": "networkacl",
    "listNetworks": "network",
    "listPortForwardingRules": "portforwardingrule",
    "listProjects": "project",
    "listPublicIpAddresses": "publicipaddress",
    "listServiceOfferings": "serviceoffering",
    "listSSHKeyPairs": "sshkeypair",
    "listTemplates": "template",
    "listVirtualMachines": "virtualmachine",
    "listVolumes": "volume",
    "listZones": "zone",
}
# What a VM is listed without, unless `details` asks for it.
_VM_DETAILS = {
    "nics": ("nic",),
    "tmpl": ("templateid", "templatename"),
    "servoff": ("serviceofferingid", "serviceofferingname", "cpunumber", "memory"),
}
_IN_PROJECTS = (
    "firewallrule",
    "kubernetescluster",
    "network",
    "portforwardingrule",
    "publicipaddress",
    "virtualmachine",
    "volume",
)
_REFERENCES = {
    "ipaddressid": "publicipaddress",
    "publicipid": "publicipaddress",
    "associatednetworkid": "network",
    "virtualmachineid": "virtualmachine",
}
_EXACT = (*_REFERENCES, "id", "name", "aclid", "vpcid", "ipaddress", "state", "type", "issourcenat")
# What `keyword` looks through. Unlike `name`, it matches parts of names.
_SEARCHED = ("name", "displayname")


def list_kind(kind: str, state: CloudTables, form: Form) -> Record:
    for name, table in (_REFERENCES | {"id": kind, "projectid": "project"}).items():
        if name in form:
            state.get(table, form[name], name)
    found = _tagged(_visible(state, kind, form), form)
    for name in _EXACT:
        if name in form:
            found = [x for x in found if str(x.get(name)).lower() == form[name].lower()]
    if kind in _IN_PROJECTS:
        found = [each for each in found if _project(state, each) == form.get("projectid")]
    if zone := form.get("zoneid"):
        found = [each for each in found if each.get("zoneid", zone) == zone]
    if network := form.get("networkid"):
        found = [x for x in found if any(y.get("networkid") == network for y in x.get("nic", [x]))]
    if part := form.get("keyword", "").lower():
        found = [x for x in found if any(part in x.get(name, "").lower() for name in _SEARCHED)]
    if kind == "firewallrule":
        found.reverse()
    return page(state, kind, found, form, partial(_shown, state, kind, form))


def page(
    state: CloudTables,
    key: str,
    found: list[Record],
    form: Form,
    show: Callable[[Record], Record] = public,
) -> Record:
    limit = state.settings.page_size
    if ("page" in form) != ("pagesize" in form):
        raise ApiRefusal(431, '"page" parameter is required when "pagesize" is specified')
    size = number(form, "pagesize", limit)
    if size > limit:
        raise ApiRefusal(431, f"Page size can't exceed max allowed page size value: {limit}")
    start = (number(form, "page", 1) - 1) * size
    shown = [show(each) for each in found[start : start + size]]
    return {"count": len(found), key: shown} if shown else {}


def list_nics(state: CloudTables, form: Form) -> Record:
    """List a VM's NICs, even those of a destroyed VM that `listVirtualMachines` hides."""
    if form.get("virtualmachineid") in state.expunged:
        raise ApiRefusal(530, "Virtual machine id does not exist")
    vm = lookup(state, "virtualmachine", form, "virtualmachineid")
    return page(state, "nic", [nic | {"virtualmachineid": vm["id"]} for nic in vm["nic"]], form)


def _visible(state: CloudTables, kind: str, form: Form) -> list[Record]:
    found = state.where(kind)
    if kind == "virtualmachine" and not state.settings.may_view_destroyed:
        return [vm for vm in found if vm["state"] not in ("Destroyed", "Expunging")]
    if kind == "template":
        which = required(form, "templatefilter")
        if which not in ("executable", "sharedexecutable", "all"):
            raise not_modelled(f"templatefilter={which}")
        shared = which == "sharedexecutable"
        return [each for each in found if which == "all" or each.get("_shared", False) == shared]
    return found


def _shown(state: CloudTables, kind: str, form: Form, record: Record) -> Record:
    if kind == "kubernetescluster":
        return cks.described(state, record)
    if kind == "network":
        return public(record) | {"canusefordeploy": bool(compute.free_address(state, record))}
    if kind == "volume" and "virtualmachineid" in record:
        vm = state.tables["virtualmachine"][record["virtualmachineid"]]
        return public(record) | {"vmstate": vm["state"]}
    if kind == "virtualmachine" and "all" not in (asked := items(form, "details") or ["all"]):
        hidden = [key for name, keys in _VM_DETAILS.items() if name not in asked for key in keys]
        return {"nic": []} | {k: v for k, v in public(record).items() if k not in hidden}
    return public(record)


def _project(state: CloudTables, record: Record) -> str | None:
    network = state.tables["network"].get(record.get("networkid", ""), {})
    project: str | None = record.get("projectid") or record.get("_project")
    return project or network.get("projectid")


def _tagged(records: Iterable[Record], form: Form) -> list[Record]:
    wanted = {(each.get("key"), each.get("value")) for each in maps(form, "tags")}
    return [
        record
        for record in records
        if not wanted or wanted <= {(tag["key"], tag["value"]) for tag in record.get("tags", ())}
    ]
