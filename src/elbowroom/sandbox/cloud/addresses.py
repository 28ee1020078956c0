"""Acquires and releases public IP addresses."""

import ipaddress

from elbowroom.sandbox.cloud.parameters import lookup
from elbowroom.sandbox.cloud.state import ApiRefusal, CloudTables, Deferred, Form, Record, public

_PUBLIC_RANGE = ipaddress.IPv4Network("203.0.113.0/24")


def acquire(state: CloudTables, **fields: object) -> Record:
    """Add a public IP, by default the highest free one. `fields` name its network or VPC."""
    if "ipaddress" not in fields:
        taken = {ip["ipaddress"] for ip in state.where("publicipaddress")}
        free = [each for each in map(str, _PUBLIC_RANGE.hosts()) if each not in taken]
        if not free:
            raise ApiRefusal(533, "Insufficient address capacity")
        fields["ipaddress"] = free[-1]
    usual = {"issourcenat": False, "isstaticnat": False, "state": "Allocated", "tags": []}
    return state.add("publicipaddress", **usual | fields)


def acquire_for(state: CloudTables, network: Record, **fields: object) -> Record:
    owner = {key: network[key] for key in ("vpcid", "projectid") if key in network}
    return acquire(state, associatednetworkid=network["id"], **owner, **fields)


def associate(state: CloudTables, form: Form) -> Deferred:
    if "networkid" in form:
        ip = acquire_for(state, lookup(state, "network", form, "networkid"))
    else:
        ip = acquire(state, vpcid=lookup(state, "vpc", form, "vpcid")["id"])
    return Deferred(lambda: {"ipaddress": public(ip)}, ip["id"], True)


def disassociate(state: CloudTables, form: Form) -> Deferred:
    ip = lookup(state, "publicipaddress", form, "id")

    def work() -> Record:
        if ip["issourcenat"]:
            raise ApiRefusal(431, "IP address is used for source nat, and cannot be disassociated")
        for kind, field in (
            ("firewallrule", "ipaddressid"),
            ("portforwardingrule", "ipaddressid"),
            ("loadbalancerrule", "publicipid"),
        ):
            for rule in state.where(kind, **{field: ip["id"]}):
                state.remove(kind, rule)
        state.remove("publicipaddress", ip)
        return {"success": True}

    return Deferred(work, ip["id"])
