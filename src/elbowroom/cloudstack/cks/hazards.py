"""Foresees what a CKS call would do to other people's rules."""

from collections.abc import Sequence

from elbowroom.cloudstack.changes import Change, CreateFirewall
from elbowroom.cloudstack.cks.view import FIRST_PORT, CksState
from elbowroom.cloudstack.objects import ANYWHERE, SSH_PORT, Firewall, Forward, Rule, Vm


def in_the_way(view: CksState, deployed: int, external: int) -> list[Rule]:
    """Rules on ports that a cluster of this size needs. They could never be put back."""
    ports = range(FIRST_PORT, FIRST_PORT + deployed + external)
    external_ports = ports[deployed:]
    return [
        *(
            rule
            for rule in view.foreign_firewalls
            if (rule.overlaps(ports) and ANYWHERE in rule.cidrs) or rule.overlaps(external_ports)
        ),
        *(rule for rule in view.foreign_listeners if rule.overlaps(ports)),
    ]


def seized_by_scale(view: CksState, deployed: int, preparation: Sequence[Change]) -> list[Rule]:
    """What the rebuild would revoke, or crash on, in a cluster that ends with so many nodes."""
    forwards = _foreign_forwards(view)
    if not view.has_firewall:
        swept = range(FIRST_PORT, FIRST_PORT + deployed + len(view.external))
        return [rule for rule in forwards if rule.publicport in swept]
    # CKS takes the oldest rule that looks like SSH for its own.
    to_ssh = {x.ports for x in (*view.forwards, *forwards) if x.privateport == SSH_PORT}
    renewed = any(isinstance(change, CreateFirewall) for change in preparation)
    mistaken = [
        rule
        for rule in view.foreign_firewalls
        if not rule.ports or rule.startport == FIRST_PORT or rule.ports in to_ssh
        if renewed or _older_than_range(view, rule)
    ]
    # The fix that is proposed for CKS also clears whatever looks like an external node's SSH rule.
    external = {vm.id for vm in view.external}
    cleared = [
        rule
        for rule in forwards
        if rule.virtualmachineid in external and rule.is_ssh and rule in view.rules.forwards
        if FIRST_PORT <= rule.publicport < view.etcd_start_port
    ]
    return _distinct(
        *mistaken,
        *_firewalls_of(view, cleared),
        *cleared,
        *(rule for rule in forwards if rule.publicport in view.node_range),
    )


def seized_with_node(view: CksState, vms: Sequence[Vm]) -> list[Rule]:
    """CKS revokes every forwarding rule of a node that it removes, or fails to add."""
    ids = {vm.id for vm in vms}
    forwards = [rule for rule in _foreign_forwards(view) if rule.virtualmachineid in ids]
    return _distinct(*_firewalls_of(view, forwards), *forwards)


def _foreign_forwards(view: CksState) -> list[Forward]:
    return [x for x in view.foreign_listeners if isinstance(x, Forward)] + view.other_forwards


def _firewalls_of(view: CksState, forwards: Sequence[Forward]) -> list[Firewall]:
    ports = {rule.ports for rule in forwards}
    return [rule for rule in view.foreign_firewalls if rule.ports in ports]


def _older_than_range(view: CksState, rule: Firewall) -> bool:
    newest_first = view.rules.firewalls
    return all(newest_first.index(rule) > newest_first.index(x) for x in view.range_firewalls)


def _distinct(*rules: Rule) -> list[Rule]:
    return list({rule.id: rule for rule in rules}.values())
