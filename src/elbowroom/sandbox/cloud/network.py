"""Firewall rules, port forwarding and access lists, with CloudStack's conflicts."""

import ipaddress

from elbowroom.sandbox.cloud.parameters import flag, items, lookup, not_modelled, number, required
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Deferred, Form, Record, public

ANYWHERE = "0.0.0.0/0"


def ports_of(rule: Record) -> range:
    first = int(rule.get("startport") or rule.get("publicport") or 0)
    last = int(rule.get("endport") or rule.get("publicendport") or first)
    return range(first, last + 1) if first else range(0)


def add_firewall(
    state: CloudTables, ip: Record, ports: range, cidrs: list[str], protocol: str = "tcp"
) -> Record:
    if "vpcid" in ip:
        raise ApiRefusal(431, "Unable to create firewall rule: the IP address belongs to a VPC")
    for other in state.where("firewallrule", ipaddressid=ip["id"], protocol=protocol):
        theirs = ports_of(other)
        clash = _overlap(ports, theirs) if ports else not theirs
        if clash and set(cidrs) & set(other["cidrlist"].split(",")):
            raise _conflict(ports, other)
    return state.add(
        "firewallrule",
        **_common(ip, ip["associatednetworkid"], protocol),
        **({"startport": ports[0], "endport": ports[-1]} if ports else {}),
        cidrlist=",".join(cidrs),
    )


def store_forward(
    state: CloudTables, ip: Record, vm: Record, ports: range, private: int, protocol: str = "tcp"
) -> Record:
    """Add a port-forwarding rule with no check for conflicts, as CKS does."""
    return state.add(
        "portforwardingrule",
        **_common(ip, vm["_network"], protocol),
        publicport=str(ports[0]),
        publicendport=str(ports[-1]),
        privateport=str(private),
        privateendport=str(private + len(ports) - 1),
        virtualmachineid=vm["id"],
        virtualmachinename=vm["name"],
        vmguestip=vm["nic"][0]["ipaddress"],
        cidrlist="",
    )


def remove_rule(state: CloudTables, kind: str, rule: Record) -> None:
    """Remove the rule, and the firewall rule that `openfirewall` made for it."""
    state.remove(kind, rule)
    for linked in state.where("firewallrule", _forward=rule["id"]):
        state.remove("firewallrule", linked)


def create_firewall(state: CloudTables, form: Form) -> Deferred:
    ip = lookup(state, "publicipaddress", form, "ipaddressid")
    ports = _ports(form, "startport", "endport") if "startport" in form else range(0)
    rule = add_firewall(state, ip, ports, _cidrs(form), required(form, "protocol").lower())
    return _applied(state, "firewallrule", rule)


def create_forward(state: CloudTables, form: Form) -> Deferred:
    ip = lookup(state, "publicipaddress", form, "ipaddressid")
    vm = lookup(state, "virtualmachine", form, "virtualmachineid")
    ports = _ports(form, "publicport", "publicendport")
    protocol = required(form, "protocol").lower()
    in_vpc = "vpcid" in ip
    network_id = ip.get("associatednetworkid") or required(form, "networkid")
    if ip["isstaticnat"]:
        raise ApiRefusal(431, f"Unable to create port forwarding rule; {ip['id']} has static nat")
    if ip["issourcenat"] and not state.get("network", network_id)["networkofferingconservemode"]:
        text = f"The IP {ip['ipaddress']} is already used as SourceNat rather than PortForwarding"
        raise ApiRefusal(431, text)
    if vm["state"] in ("Destroyed", "Error"):
        raise ApiRefusal(431, f"Invalid user vm: {vm['id']}")
    if vm["_network"] != network_id:
        raise ApiRefusal(431, "Vm doesn't belong to network associated with ipAddress")
    if "associatednetworkid" not in ip:
        # A VPC's address serves the tier of its first rule. If it is the VPC's source NAT
        # address, CloudStack also clears that flag.
        ip.update(associatednetworkid=network_id, issourcenat=False)
    _check_port_is_free(state, ip, ports, protocol)
    private = _ports(form, "privateport", "privateendport")[0]
    opened = flag(form, "openfirewall", not in_vpc)
    linked = add_firewall(state, ip, ports, [ANYWHERE], protocol) if opened else {}
    rule = store_forward(state, ip, vm, ports, private, protocol)
    rule["cidrlist"] = form.get("cidrlist", "")
    linked["_forward"] = rule["id"]
    return _applied(state, "portforwardingrule", rule)


def create_load_balancer(state: CloudTables, form: Form) -> Deferred:
    ip = lookup(state, "publicipaddress", form, "publicipid")
    ports = _ports(form, "publicport", "publicport")
    _check_port_is_free(state, ip, ports, "tcp")
    if flag(form, "openfirewall", "vpcid" not in ip) or "associatednetworkid" not in ip:
        raise not_modelled("a load balancer with openfirewall, or on an address of no network")
    given = {x: required(form, x) for x in ("name", "algorithm", "publicport", "privateport")}
    where = {"publicipid": ip["id"], "networkid": ip["associatednetworkid"]}
    rule = state.add("loadbalancerrule", **given, **where, protocol="tcp")
    return _applied(state, "loadbalancerrule", rule)


def create_acl(state: CloudTables, form: Form) -> Deferred:
    vpc = lookup(state, "vpc", form, "vpcid")
    acl = state.add("networkacllist", name=required(form, "name"), vpcid=vpc["id"])
    return Deferred(lambda: {"networkacllist": acl}, acl["id"], True)


def delete_acl(state: CloudTables, form: Form) -> Deferred:
    acl = lookup(state, "networkacllist", form, "id")

    def work() -> Record:
        if "vpcid" not in acl or state.where("network", aclid=acl["id"]):
            raise ApiRefusal(530, "ACL is global, or is still associated with a tier")
        for item in state.where("networkacl", aclid=acl["id"]):
            state.remove("networkacl", item)
        state.remove("networkacllist", acl)
        return {"success": True}

    return Deferred(work, acl["id"])


def create_acl_item(state: CloudTables, form: Form) -> Deferred:
    network = lookup(state, "network", form, "networkid") if "networkid" in form else {}
    acl = state.get("networkacllist", form.get("aclid") or network.get("aclid", ""), "aclid")
    if "vpcid" not in acl and acl["name"].startswith("default_"):
        raise ApiRefusal(431, "Default ACL cannot be modified")
    if "vpcid" not in acl:
        raise ApiRefusal(531, "Only Root Admins can create rules for a global ACL.")
    numbers = [item["number"] for item in state.where("networkacl", aclid=acl["id"])]
    position = number(form, "number", max(numbers, default=0) + 1)
    if position in numbers:
        raise ApiRefusal(431, f"ACL item with number {position} already exists in ACL: {acl['id']}")
    item = state.add(
        "networkacl",
        aclid=acl["id"],
        aclname=acl["name"],
        number=position,
        protocol=required(form, "protocol").lower(),
        action=form.get("action", "Allow").capitalize(),
        traffictype=form.get("traffictype", "Ingress").capitalize(),
        cidrlist=",".join(_cidrs({"cidrlist": f"{ANYWHERE},::/0"} | form)),
        tags=[],
        **{name: form[name] for name in ("startport", "endport", "reason") if name in form},
    )
    return _applied(state, "networkacl", item)


def delete_rule(state: CloudTables, form: Form, kind: str) -> Deferred:
    rule = lookup(state, kind, form, "id")

    def work() -> Record:
        remove_rule(state, kind, rule)
        ip = state.tables["publicipaddress"].get(rule.get("ipaddressid", ""), {})
        if "vpcid" in ip and not _listeners(state, ip):
            ip.pop("associatednetworkid", None)
        return {"success": True}

    return Deferred(work, rule["id"])


def _listeners(state: CloudTables, ip: Record) -> list[Record]:
    forwards = state.where("portforwardingrule", ipaddressid=ip["id"])
    return forwards + state.where("loadbalancerrule", publicipid=ip["id"])


def _check_port_is_free(state: CloudTables, ip: Record, ports: range, protocol: str) -> None:
    for other in _listeners(state, ip):
        if other["protocol"] == protocol and _overlap(ports, ports_of(other)):
            raise _conflict(ports, other)


def _applied(state: CloudTables, kind: str, rule: Record) -> Deferred:
    rule["state"] = "Add"

    def work() -> Record:
        rule["state"] = "Active"
        return {kind: public(rule)}

    return Deferred(work, rule["id"], True, lambda: state.remove(kind, rule))


def _common(ip: Record, network_id: str, protocol: str) -> Record:
    where = {"ipaddressid": ip["id"], "ipaddress": ip["ipaddress"], "networkid": network_id}
    return where | {"protocol": protocol, "state": "Active", "tags": []}


def _ports(form: Form, first_name: str, last_name: str) -> range:
    first = number(form, first_name)
    last = number(form, last_name, first)
    if not 0 < first <= last < 2**16:
        raise ApiRefusal(431, f"Port range is an invalid value: {first}-{last}")
    return range(first, last + 1)


def _cidrs(form: Form) -> list[str]:
    cidrs = items(form, "cidrlist") or [ANYWHERE]
    for cidr in cidrs:
        try:
            ipaddress.ip_network(cidr, strict=False)
        except ValueError:
            raise ApiRefusal(431, f"Source CIDRs formatting error {cidr}") from None
    return cidrs


def _overlap(these: range, those: range) -> bool:
    return max(these.start, those.start) < min(these.stop, those.stop)


def _conflict(ports: range, other: Record) -> ApiRefusal:
    theirs = ports_of(other)
    text = f"The range specified, {ports.start}-{ports.stop - 1}, conflicts with rule {other['id']}"
    return ApiRefusal(537, f"{text} which has {theirs.start}-{theirs.stop - 1}")
