"""Plans one SSH port for each node of a group. No node's plan touches another's rules."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from elbowroom.api.nodegroup_status import Member
from elbowroom.cloudstack import marks
from elbowroom.cloudstack.changes import (
    AddTags,
    AllowSsh,
    Change,
    CreateFirewall,
    CreateForward,
    Delete,
)
from elbowroom.cloudstack.objects import (
    ANYWHERE,
    AclItem,
    AclList,
    Firewall,
    Forward,
    Network,
    Rule,
    one_port,
)
from elbowroom.cloudstack.rules import Rules
from elbowroom.kube.errors import ConditionError

# In `Member.opening`, beside the CIDR of each firewall rule.
_FORWARD = "forward"
_LAST_PORT = 65535


@dataclass(frozen=True)
class Gateway:
    owner: str
    network: Network
    ip_id: str
    # With none, every rule of ours goes.
    cidrs: Sequence[str]
    first_port: int


@dataclass
class PortPlan:
    # By node. Each list is applied in order, once the members have been stored.
    changes: dict[str, list[Change]] = field(default_factory=dict)
    # The nodes that have, or may soon have, a rule of ours.
    holders: set[str] = field(default_factory=set)
    problems: list[ConditionError] = field(default_factory=list)
    warnings: list[ConditionError] = field(default_factory=list)


def plan_ports(
    gateway: Gateway,
    rules: Rules,
    members: Sequence[Member],
    *,
    reachable: Collection[str],
    busy: Collection[str],
    spared: Collection[str],
    reserved: Collection[int],
) -> PortPlan:
    """Plan each member's rules, and record its port and its intended rules in the member.

    Only the `reachable` get new rules. The rules of the `busy` are being changed, and those of
    the `spared` stay although they are not members. Other groups have `reserved` their ports.
    """
    planner = _PortPlanner(gateway, rules, members, reserved)
    plan = planner.plan
    for member in members:
        if member.name in busy:
            continue
        if gateway.cidrs and member.phase != "Destroying" and member.reason != "Unlisted":
            planner.keep_open(member, member.name in reachable)
        else:
            planner.close(member)
    names = {member.name for member in members}
    for name, owned in planner.owned.items():
        if owned and name not in names and name not in spared:
            plan.holders.add(name)
            if name not in busy:
                plan.changes[name] = _delete_calls(owned)
    plan.holders |= set(busy)
    for rule in rules.firewalls if gateway.cidrs else ():
        if rule.tcp and not rule.ports and not rule.cidrs <= set(gateway.cidrs):
            message = f"{rule} opens SSH beyond sourceCIDRs"
            plan.warnings.append(ConditionError(message, "WiderAccess"))
    return plan


class _PortPlanner:
    def __init__(
        self, gateway: Gateway, rules: Rules, members: Sequence[Member], reserved: Collection[int]
    ) -> None:
        self.plan = PortPlan()
        self.owned: dict[str, list[Rule]] = defaultdict(list)
        self._gateway = gateway
        # Another group on the address may have thousands of rules, each for one port.
        self._foreign_by_port: dict[int, list[Rule]] = defaultdict(list)
        self._foreign_ranges: list[Rule] = []
        intents = {member.ssh_port: member for member in members if member.opening}
        for rule in (*rules.listeners, *rules.firewalls):
            tags = rule.tags
            member = intents.get(rule.ports.start)
            if tags.get(marks.OWNER) == gateway.owner and marks.NODE in tags:
                self.owned[tags[marks.NODE]].append(rule)
            elif not tags and member and self._intended(member, rule):
                self.owned[member.name].append(rule)
            elif len(rule.ports) == 1:
                self._foreign_by_port[rule.ports.start].append(rule)
            else:
                self._foreign_ranges.append(rule)
        taken = {*reserved, *(member.ssh_port for member in members)}
        self._free = _free_ports(gateway.first_port, rules, taken)

    def keep_open(self, member: Member, reachable: bool) -> None:
        owned = self.owned[member.name]
        forward = next((x for x in owned if self._leads_to(member, x)), None)
        if forward:
            member.ssh_port, member.forwarded = forward.ports.start, True
        changes = self._tagging(member, owned)
        member.opening = _untagged(owned)
        if reachable and self._has_port(member):
            changes += self._opening(member, owned, forward)
        if changes:
            self.plan.changes[member.name] = changes
        if changes or owned:
            self.plan.holders.add(member.name)

    def close(self, member: Member) -> None:
        owned = self.owned[member.name]
        member.opening = _untagged(owned)
        if owned:
            self.plan.changes[member.name] = self._tagging(member, owned) + _delete_calls(owned)
            self.plan.holders.add(member.name)
        else:
            member.ssh_port, member.forwarded = None, False

    def _foreign_on(self, port: int) -> list[Rule]:
        near = (*self._foreign_by_port.get(port, ()), *self._foreign_ranges)
        return [rule for rule in near if rule.overlaps(one_port(port))]

    def _has_port(self, member: Member) -> bool:
        if member.ssh_port:
            rivals = self._foreign_on(member.ssh_port)
            if member.forwarded:
                for rival in (rule for rule in rivals if not isinstance(rule, Firewall)):
                    message = f"{member.name}'s port is held by {rival}, which is not ours: move it"
                    self.plan.problems.append(ConditionError(message, "PortTaken"))
                    return False
                return True
            if not rivals:
                return True
        member.ssh_port = next(self._free, None)
        if member.ssh_port is None:
            cause = f"other rules cover every port from {self._gateway.first_port} up"
            error = ConditionError(f"no port for {member.name}: {cause}", "NoPort")
            self.plan.problems.append(error)
        return member.ssh_port is not None

    def _opening(self, member: Member, owned: list[Rule], forward: Rule | None) -> list[Change]:
        assert member.ssh_port
        gateway, port, tags = self._gateway, one_port(member.ssh_port), self._tags(member)
        # One rule for each CIDR, so that a new list never closes the port to one that stays.
        cidrs = [] if gateway.network.vpcid else gateway.cidrs
        firewalls = (rule for rule in owned if isinstance(rule, Firewall) and not rule.revoked)
        kept = [rule for rule in firewalls if rule.ports == port and rule.cidrs <= set(cidrs)]
        surplus = [rule for rule in owned if rule is not forward and rule not in kept]
        changes: list[Change] = []
        if forward is None:
            changes += _delete_calls(surplus)
            surplus = []
            member.opening.append(_FORWARD)
            ids = gateway.ip_id, gateway.network.id, member.vm_id
            changes.append(CreateForward.of(*ids, port.start, tags))
        if not member.forwarded:
            # Someone else may still win the port, and their firewall rule could look like ours.
            return changes
        others = [x for x in self._foreign_on(port.start) if isinstance(x, Firewall)]
        admitted = {cidr for rule in (*kept, *others) for cidr in rule.cidrs}
        for cidr in cidrs:
            if cidr not in admitted:
                member.opening.append(cidr)
                changes.append(CreateFirewall.of(gateway.ip_id, port, [cidr], tags))
        return changes + _delete_calls(surplus)

    def _intended(self, member: Member, rule: Rule) -> bool:
        """Whether we made the rule, and stopped before we could tag it."""
        if isinstance(rule, Forward):
            return _FORWARD in member.opening and self._leads_to(member, rule)
        single_port = isinstance(rule, Firewall) and rule.tcp and len(rule.ports) == 1
        return single_port and rule.cidrlist in member.opening

    def _leads_to(self, member: Member, rule: Rule) -> bool:
        if not isinstance(rule, Forward) or not rule.is_ssh or rule.revoked:
            return False
        right_port = not member.forwarded or rule.publicport == member.ssh_port
        return right_port and rule.virtualmachineid == member.vm_id

    def _tags(self, member: Member) -> dict[str, str]:
        return {marks.OWNER: self._gateway.owner, marks.NODE: member.name}

    def _tagging(self, member: Member, owned: list[Rule]) -> list[Change]:
        untagged = (rule for rule in owned if not rule.tag_list)
        return [AddTags(type(x), x.TAG_TYPE, x.id, self._tags(member)) for x in untagged]


def _untagged(owned: Sequence[Rule]) -> list[str]:
    return [_FORWARD if isinstance(x, Forward) else x.cidrlist for x in owned if not x.tag_list]


def _delete_calls(rules: Sequence[Rule]) -> list[Change]:
    """Delete firewall rules first, so that nobody else can take a port that is still open."""
    return [Delete(rule) for rule in sorted(rules, key=lambda rule: isinstance(rule, Forward))]


def _free_ports(first: int, rules: Rules, taken: Collection[int | None]) -> Iterator[int]:
    spans = [rule.ports for rule in (*rules.listeners, *rules.firewalls) if rule.tcp]
    port = first
    for span in [*sorted(spans, key=lambda span: span.start), one_port(_LAST_PORT + 1)]:
        yield from (each for each in range(port, span.start) if each not in taken)
        port = max(port, span.stop)


def plan_access_list(gateway: Gateway, acl: AclList, items: Sequence[AclItem]) -> PortPlan:
    """Plan the items that admit the sources to port 22. A VPC tier has no firewall rules."""
    plan = PortPlan()
    mark = f"{marks.OWNER}={gateway.owner}"
    ours = [item for item in items if item.reason == mark]
    wanted = [] if acl.is_global else gateway.cidrs
    admitted = {cidr for item in ours for cidr in item.cidrs}
    changes: list[Change] = [AllowSsh(acl.id, x, mark) for x in wanted if x not in admitted]
    changes += [Delete(item) for item in ours if not item.cidrs <= set(wanted)]
    if changes:
        plan.changes[""] = changes
    last = max((item.number for item in ours), default=0)
    for item in items:
        if item in ours or not item.covers_ssh:
            continue
        where = f"item {item.number} of access list {acl.name}"
        if item.action == "Deny" and item.number < last and item.overlaps_any(wanted):
            message = f"{where} denies SSH before our items allow it: give it a higher number"
            plan.problems.append(ConditionError(message, "AccessDenied"))
        elif item.action == "Allow" and wanted and ANYWHERE in item.cidrs - set(wanted):
            plan.warnings.append(ConditionError(f"{where} opens SSH to everyone", "WiderAccess"))
    return plan


def unenforceable(
    network: Network, acl: AclList | None, cidrs: Sequence[str]
) -> ConditionError | None:
    """Return why a port on this network could not be opened to just these sources."""
    if not network.vpcid or (acl and not acl.is_global):
        return None
    if acl is None or acl.name == "default_deny":
        message = f"tier {network.name} admits nothing: give it an access list of its own"
        return ConditionError(message, "AccessDenied")
    if acl.name != "default_allow":
        return ConditionError(
            f"tier {network.name} has the global access list {acl.name}, and an item in it would"
            " open SSH on every tier that uses it: give the tier a list of its own",
            "AccessDenied",
        )
    if ANYWHERE in cidrs:
        return None
    return ConditionError(
        f"tier {network.name} has the access list default_allow, which would open SSH to"
        f" everyone: give it a list of its own, or add {ANYWHERE} to sourceCIDRs",
        "SourcesUnenforceable",
    )
