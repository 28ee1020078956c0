"""The commands for VMs and their volumes."""

import base64
import binascii
import ipaddress
import re

from elbowroom.sandbox.cloud import addresses
from elbowroom.sandbox.cloud.network import remove_rule
from elbowroom.sandbox.cloud.parameters import flag, items, lookup, maps, number
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Deferred, Form, Record, public

_HOST_NAME = re.compile(r"[A-Za-z](?:[-A-Za-z0-9]{0,61}[A-Za-z0-9])?")
_GIB = 2**30
_HOST_CPUS = 256


def free_address(state: CloudTables, network: Record) -> str | None:
    """Return the network's lowest free IP. A destroyed VM keeps its IP until it is expunged."""
    vms = state.where("virtualmachine", _network=network["id"])
    used = {nic["ipaddress"] for vm in vms for nic in vm["nic"]} | {network["gateway"]}
    hosts = map(str, ipaddress.ip_network(network["cidr"]).hosts())
    return next((each for each in hosts if each not in used), None)


def new_vm(
    state: CloudTables, name: str, network: Record, offering: Record, template: Record
) -> Record:
    """Add a running VM. In a full network, fail and leave a VM in Error with no NIC or disk."""
    if not _HOST_NAME.fullmatch(name):
        text = "Invalid name. Vm name can contain ASCII letters, digits and the hyphen"
        raise ApiRefusal(431, text)
    vms = state.where("virtualmachine")
    neighbours = [vm for vm in vms if vm["_network"] == network["id"]]
    if any(vm["name"].lower() == name.lower() for vm in neighbours):
        raise ApiRefusal(431, f"The vm with hostName {name} already exists in the network domain")
    limit = state.settings.vm_limit
    if sum(vm["state"] not in ("Destroyed", "Error") for vm in vms) >= limit:
        resource = "Maximum amount of resources of Type = 'user_vm' for Account Name = sandbox"
        raise ApiRefusal(535, f"{resource} is exceeded: Account Resource Limit = {limit}")
    address = free_address(state, network)
    nic = {"id": state.new_id(), "networkid": network["id"], "ipaddress": address}
    vm = state.add(
        "virtualmachine",
        name=name,
        displayname=name,
        state="Running",
        zoneid=network["zoneid"],
        serviceofferingid=offering["id"],
        serviceofferingname=offering["name"],
        templateid=template["id"],
        templatename=template["name"],
        cpunumber=offering["cpunumber"],
        memory=offering["memory"],
        nic=[nic | {"networkname": network["name"], "isdefault": True}],
        tags=[],
        _network=network["id"],
        _serial=state.serial(),
        _userdata="",
        _boots=1,
        **({"projectid": network["projectid"]} if "projectid" in network else {}),
    )
    if address is None:
        vm.update(state="Error", nic=[])
        text = "Internal error executing command, please contact your system administrator"
        raise ApiRefusal(530, text)
    attach(state, vm, f"ROOT-{vm['_serial']}", 8, "ROOT")
    _implement(state, network)
    return vm


def _implement(state: CloudTables, network: Record) -> None:
    """Give a new isolated network its source NAT IP, as CloudStack does at its first VM."""
    if network["state"] == "Allocated":
        network["state"] = "Implemented"
        addresses.acquire(state, issourcenat=True, associatednetworkid=network["id"])


def attach(state: CloudTables, vm: Record, name: str, gib: int, type: str = "DATADISK") -> Record:
    where = {"virtualmachineid": vm["id"], "zoneid": vm["zoneid"], "_project": vm.get("projectid")}
    return state.add(
        "volume", name=name, type=type, state="Ready", size=gib * _GIB, tags=[], **where
    )


def deploy(state: CloudTables, form: Form) -> Deferred:
    lookup(state, "zone", form, "zoneid")
    network = lookup(state, "network", form, "networkids")
    offering = lookup(state, "serviceoffering", form, "serviceofferingid")
    template = lookup(state, "template", form, "templateid")
    if network.get("projectid") != form.get("projectid"):
        raise ApiRefusal(531, f"Unable to use network with id= {network['id']}, permission denied")
    groups = [state.get("affinitygroup", id) for id in items(form, "affinitygroupids")]
    if "keypair" in form and not state.where("sshkeypair", name=form["keypair"]):
        raise ApiRefusal(431, f"A key pair with name '{form['keypair']}' was not found.")
    listed = [] if state.settings.is_older_than(4, 21) else maps(form, "datadisksdetails")
    disks = [form] if "diskofferingid" in form else listed
    sizes = [_disk_size(state, disk) for disk in disks]
    user_data = _user_data(state, form.get("userdata", ""))
    vm = new_vm(state, form.get("name") or f"VM-{state.new_id()}", network, offering, template)
    vm.update(state="Starting", _userdata=user_data, affinitygroup=groups)
    vm["displayname"] = form.get("displayname", vm["name"])
    vm.update({"keypairs": form["keypair"]} if "keypair" in form else {})
    for root in state.where("volume", virtualmachineid=vm["id"]):
        root["size"] = number(form, "rootdisksize", 8) * _GIB
    for index, size in enumerate(sizes, 1):
        attach(state, vm, f"DATA-{vm['_serial']}" + (f"-{index}" if len(sizes) > 1 else ""), size)

    def work() -> Record:
        if offering["cpunumber"] > _HOST_CPUS:
            raise ApiRefusal(533, "No destination found for a deployment for VM instance")
        if vm["state"] == "Starting":
            vm["state"] = "Running" if flag(form, "startvm", True) else "Stopped"
        return {"virtualmachine": public(vm)}

    def fail() -> None:
        """Put the VM in Error. It loses its disks, and keeps its IP until it is expunged."""
        vm["state"] = "Error"
        for volume in state.where("volume", virtualmachineid=vm["id"]):
            state.remove("volume", volume)

    return Deferred(work, vm["id"], True, fail)


def destroy(state: CloudTables, form: Form) -> Deferred:
    vm = lookup(state, "virtualmachine", form, "id")
    volumes = [state.get("volume", id, "volumeids") for id in items(form, "volumeids")]

    settings, expunging = state.settings, flag(form, "expunge")

    def work() -> Record:
        if expunging and (not settings.may_expunge or settings.denies("expungeVirtualMachine")):
            raise ApiRefusal(530, "Account does not have permission for expunging.")
        if any(vm["id"] in cluster["_map"] for cluster in state.where("kubernetescluster")):
            raise ApiRefusal(530, "Instance is a part of a Kubernetes cluster")
        for disk in state.where("volume", virtualmachineid=vm["id"], type="DATADISK"):
            del disk["virtualmachineid"]
        vm["state"] = "Destroyed"
        if expunging:
            expunge(state, vm)
        # The volumes go last, so the job can fail with the VM gone and its disks still there.
        if state.fail_midway:
            raise ApiRefusal(530, "Failed to destroy the volumes")
        for volume in volumes:
            _destroy_volume(state, volume, expunging)
        return {"virtualmachine": public(vm)}

    return Deferred(work, vm["id"])


def destroy_volume(state: CloudTables, form: Form) -> Deferred:
    volume = lookup(state, "volume", form, "id")

    def work() -> Record:
        if "virtualmachineid" in volume:
            raise ApiRefusal(431, "Please specify a volume that is not attached to any Instance.")
        _destroy_volume(state, volume, flag(form, "expunge"))
        return {"volume": public(volume)}

    return Deferred(work, volume["id"])


def _destroy_volume(state: CloudTables, volume: Record, expunging: bool) -> None:
    if expunging and not state.settings.may_expunge_volumes:
        raise ApiRefusal(530, "Expunging a volume can only be done by an Admin.")
    volume["state"] = "Destroy"
    if expunging:
        state.remove("volume", volume)


def expunge(state: CloudTables, vm: Record) -> None:
    """Remove the VM. Its data disks are detached and kept, as are separate firewall rules."""
    for rule in state.where("portforwardingrule", virtualmachineid=vm["id"]):
        remove_rule(state, "portforwardingrule", rule)
    for volume in state.where("volume", virtualmachineid=vm["id"]):
        del volume["virtualmachineid"]
        if volume["type"] == "ROOT":
            state.remove("volume", volume)
    state.remove("virtualmachine", vm)
    state.expunged.add(vm["id"])


def power(state: CloudTables, form: Form, to: str) -> Deferred:
    vm = lookup(state, "virtualmachine", form, "id")

    def work() -> Record:
        vm["state"] = to
        vm["_boots"] += to == "Running"
        return {"virtualmachine": public(vm)}

    return Deferred(work, vm["id"])


def read_user_data(state: CloudTables, form: Form) -> Record:
    vm = lookup(state, "virtualmachine", form, "virtualmachineid")
    encoded = base64.b64encode(vm["_userdata"].encode()).decode()
    return {"virtualmachineuserdata": {"virtualmachineid": vm["id"], "userdata": encoded}}


def _disk_size(state: CloudTables, form: Form) -> int:
    offering = lookup(state, "diskoffering", form, "diskofferingid")
    return number(form, "size") if offering["iscustomized"] else int(offering["disksize"])


def _user_data(state: CloudTables, encoded: str) -> str:
    if len(encoded) > state.settings.max_user_data:
        raise ApiRefusal(431, "User data has exceeded configurable max length")
    try:
        return base64.b64decode(encoded, validate=True).decode(errors="replace")
    except binascii.Error:
        raise ApiRefusal(431, "User data is not base64 encoded") from None
