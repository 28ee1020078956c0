"""Plans the calls that give each node of a CKS cluster its SSH port and firewall rule."""

from collections.abc import Iterable, Sequence

from elbowroom.cloudstack.changes import Change, CreateFirewall, CreateForward, Delete
from elbowroom.cloudstack.cks.journal import Sources
from elbowroom.cloudstack.cks.view import CksState
from elbowroom.cloudstack.objects import Firewall, one_port
from elbowroom.kube.errors import ConditionError


class SourcesUnknown(ConditionError):
    reason = "SourcesUnknown"


def sources_of(view: CksState, given: Sequence[str]) -> Sources:
    """Return the SSH sources: those given, else the journal's, else those that the rules show."""
    if not view.has_firewall:
        if given:
            message = "on a VPC tier the access list decides who may reach SSH: give no sources"
            raise ConditionError(message, "SourcesUnenforceable")
        return Sources([])
    if given:
        return Sources(sorted(given))
    if view.journal:
        return view.journal.sources
    external: dict[str, list[str]] = {}
    for port, vm in view.layout.items():
        if vm.isexternalnode:
            leading = [x.publicport for x in view.forwards if x.virtualmachineid == vm.id]
            # CKS opens a new port to everyone, and leaves the old one as the user narrowed it.
            ports = sorted(leading, key=lambda each: each == port) or [port]
            found = (_cidrs(x for x in view.port_firewalls if x.startport == p) for p in ports)
            if cidrs := next(filter(None, found), None):
                external[vm.id] = cidrs
    nodes = _cidrs(view.range_firewalls) or _covering(view)
    if not nodes:
        left = {tuple(cidrs) for cidrs in external.values()}
        if len(left) != 1:
            cause = "the rules that are left disagree on" if left else "no rule is left that shows"
            raise SourcesUnknown(f"{cause} who may reach SSH on cluster {view.cluster.name}")
        nodes = list(left.pop())
    return Sources(nodes, {id: cidrs for id, cidrs in external.items() if cidrs != nodes})


def plan_layout(
    view: CksState, sources: Sources, *, with_external: bool = True, for_cks: bool = False
) -> list[Change]:
    """Return the changes that make the SSH rules match the nodes.

    Without external nodes, the layout is one from which any version of CKS can rebuild.
    `for_cks` joins the sources into one rule wherever CKS may revoke, as it revokes only one.
    """
    if view.ip is None:
        return []
    layout = {p: vm for p, vm in view.layout.items() if with_external or not vm.isexternalnode}
    forwards = {
        rule.publicport: rule
        for rule in view.forwards
        if rule.publicport in layout and layout[rule.publicport].id == rule.virtualmachineid
        if not rule.revoked
    }
    taken = {p for p in layout if any(x.overlaps(one_port(p)) for x in view.foreign_listeners)}
    openings = {view.node_range: sources.nodes} if view.deployed else {}
    for port, vm in layout.items():
        if vm.isexternalnode and port not in taken:
            openings[one_port(port)] = sources.of(vm.id)
    ours = view.port_firewalls + view.range_firewalls
    kept: list[Firewall] = []
    opening: list[Change] = []
    for ports, cidrs in openings.items() if view.has_firewall else ():
        present = [rule for rule in ours if rule.ports == ports and not rule.revoked]
        rivals = [x for x in view.foreign_firewalls if x.overlaps(ports) and x.cidrs & set(cidrs)]
        if any(not _covers(rule, ports) for rule in rivals):
            # CloudStack would refuse the new rule, so what still works stays.
            kept += [rule for rule in ours if rule.overlaps(ports)]
            continue
        right = [rule for rule in present if rule.cidrs <= set(cidrs)]
        revocable = for_cks and (ports != view.node_range or not with_external)
        if revocable and (len(right) > 1 or set(cidrs) - set(_cidrs(right + rivals))):
            right = []
        kept += right
        if missing := sorted(set(cidrs) - set(_cidrs(right + rivals))):
            opening.append(CreateFirewall.of(view.ip.id, ports, missing, {}))
    # Firewall rules go first: a retry knows them by the forwarding rule on their port.
    return [
        *(Delete(rule) for rule in ours if rule not in kept),
        *(Delete(rule) for rule in view.forwards if forwards.get(rule.publicport) is not rule),
        *opening,
        *(
            CreateForward.of(view.ip.id, view.network.id, vm.id, port, {})
            for port, vm in layout.items()
            if port not in forwards and port not in taken and not vm.destroyed
        ),
    ]


def _cidrs(rules: Iterable[Firewall]) -> list[str]:
    return sorted({cidr for rule in rules for cidr in rule.cidrs})


def _covers(rule: Firewall, ports: range) -> bool:
    return bool(ports) and ports[0] in rule.ports and ports[-1] in rule.ports


def _covering(view: CksState) -> list[str]:
    return _cidrs(rule for rule in view.foreign_firewalls if _covers(rule, view.node_range))
