"""Predicts what a CKS call would do to other people's rules."""

from collections.abc import Sequence

from elbowroom.cloudstack.changes import Change, CreateFirewall
from elbowroom.cloudstack.cks.view import FIRST_PORT, CksState
from elbowroom.cloudstack.objects import ANYWHERE, SSH_PORT, Firewall, Forward, Rule, Vm


def blocking_rules(view: CksState, deployed: int, external: int) -> list[Rule]:
    """Return others' rules on ports that this many nodes need. They could not be restored."""
    ports = range(FIRST_PORT, FIRST_PORT + deployed + external)
    external_ports = ports[deployed:]
    firewalls = (rule for rule in view.foreign_firewalls if rule.overlaps(ports))
    in_conflict = (x for x in firewalls if ANYWHERE in x.cidrs or x.overlaps(external_ports))
    return [*in_conflict, *(rule for rule in view.foreign_listeners if rule.overlaps(ports))]


def revoked_by_scale(view: CksState, deployed: int, preparation: Sequence[Change]) -> list[Rule]:
    """Return others' rules that CKS would revoke, or crash on, in a scale to this many nodes."""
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
    in_range = (rule for rule in forwards if rule.publicport in view.node_range)
    return _distinct(*mistaken, *_firewalls_of(view, cleared), *cleared, *in_range)


def revoked_with_nodes(view: CksState, vms: Sequence[Vm]) -> list[Rule]:
    """Return others' rules to these VMs, which CKS revokes in a removal or a failed add."""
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
