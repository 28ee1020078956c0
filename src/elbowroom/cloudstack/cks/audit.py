"""Compares a cluster's rules with the layout that it should have."""

import msgspec

from elbowroom.cloudstack.cks import counts
from elbowroom.cloudstack.cks.view import CksState
from elbowroom.cloudstack.objects import Forward, format_ports, one_port
from elbowroom.cluster import wording


class PortReport(msgspec.Struct):
    port: int
    expected: str | None
    actual: list[str]
    sources: list[str]
    faults: list[str]


class Audit(msgspec.Struct):
    cluster: str
    state: str
    address: str | None
    ports: list[PortReport]
    # The faults that belong to no single port.
    faults: list[str]
    warnings: list[str]
    # What corrects the state or the size, where a plain `cks repair` does not.
    steps: list[str]

    @property
    def all_faults(self) -> list[str]:
        by_port = [f"port {each.port}: {fault}" for each in self.ports for fault in each.faults]
        return by_port + self.faults


def audit(view: CksState) -> Audit:
    ports = {*view.layout, *(rule.ports.start for rule in (*view.forwards, *view.port_firewalls))}
    wrong_size = (rule for rule in view.range_firewalls if rule.ports != view.node_range)
    faults = [f"{rule} should cover {format_ports(view.node_range)}" for rule in wrong_size]
    if view.journal:
        aside = wording.counted(len(view.journal.set_aside), "rule")
        began = f"{view.journal.time:%F %T %Z}"
        faults.append(f"a run that began at {began} is unfinished ({aside} set aside)")
    if view.cluster.state == "Alert":
        faults.append("the cluster is in Alert, where CKS refuses to scale it")
    if view.cluster.state == "Error":
        faults.append("CKS failed to create the cluster, and no repair helps: delete it")
    return Audit(
        cluster=view.cluster.name,
        state=view.cluster.state,
        address=view.ip.ipaddress if view.ip else None,
        ports=[_port(view, port) for port in sorted(ports)],
        faults=faults,
        warnings=counts.size_mismatches(view),
        steps=counts.steps(view),
    )


def _port(view: CksState, port: int) -> PortReport:
    expected = view.layout.get(port)
    forwards = [rule for rule in view.forwards if rule.publicport == port]
    foreign = [rule for rule in view.foreign_listeners if rule.overlaps(one_port(port))]
    firewalls = [x for x in view.rules.firewalls if x.tcp and (port in x.ports or not x.ports)]
    own_firewall = any(rule.ports.start == port for rule in view.port_firewalls)
    faults = []
    if expected is None:
        faults += ["stale forwarding rule"] if forwards else []
    elif foreign:
        faults += [f"held by someone else's {rule}" for rule in foreign]
    elif not forwards:
        faults.append("not forwarded")
    elif any(rule.virtualmachineid != expected.id for rule in forwards):
        faults.append("wrong node")
    elif len(forwards) > 1:
        faults.append("forwarded twice")
    if expected and view.has_firewall and not firewalls:
        faults.append("firewall closed")
    if own_firewall and (expected is None or port in view.node_range):
        faults.append("stale firewall rule")
    return PortReport(
        port=port,
        expected=expected.name if expected else None,
        actual=[x.virtualmachinename for x in (*forwards, *foreign) if isinstance(x, Forward)],
        sources=sorted({cidr for rule in firewalls for cidr in rule.cidrs}),
        faults=faults,
    )
