"""What a second range breaks: settings and policies that know only the first."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import flannel
from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.ipam.model.ranges import Range
from elbowroom.kube.cidr import Block, parse_valid, supernet
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.resource import Query, Resource
from elbowroom.reports.doctor import network_settings
from elbowroom.reports.doctor.blocks import REJOIN
from elbowroom.reports.doctor.check import RANGES, CheckContext, Results, check
from elbowroom.reports.doctor.finding import Finding, error, named, warning

OUTSIDE_THE_CLUSTER = "firewalls, NAT, routers and proxy exemptions outside the cluster"


class _IpBlock(Struct):
    cidr: str = ""
    excepted: tuple[str, ...] = msgspec.field(name="except", default=())


class _Peer(Struct):
    ip_block: _IpBlock | None = None


class _Rule(Struct):
    sources: tuple[_Peer, ...] = msgspec.field(name="from", default=())
    to: tuple[_Peer, ...] = ()

    @property
    def ip_blocks(self) -> list[_IpBlock]:
        return [peer.ip_block for peer in self.sources + self.to if peer.ip_block]


class _PolicySpec(Struct):
    ingress: tuple[_Rule, ...] = ()
    egress: tuple[_Rule, ...] = ()


class NetworkPolicy(Object):
    spec: _PolicySpec = msgspec.field(default_factory=_PolicySpec)


def _names_addresses(policy: NetworkPolicy) -> bool:
    return any(rule.ip_blocks for rule in policy.spec.ingress + policy.spec.egress)


POLICIES = Query(
    Resource(
        "networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", NetworkPolicy, namespaced=True
    ),
    keep=_names_addresses,
)
_IN_USE = (ALL_NODES, *RANGES)


def _giving(facts: CheckContext) -> list[Range]:
    return [x for x in facts.ranges if not (x.disabled or x.terminating or x.problem)]


def pod_networks(facts: CheckContext) -> list[Block]:
    """The ranges that give blocks, and the blocks that nodes hold outside them."""
    if facts.ipam.cni_ignores_blocks and not facts.declared_ranges:
        return []
    blocks = [cidr for each in _giving(facts) for cidr in each.cidrs]
    outermost: list[Block] = []
    for block in sorted([*blocks, *(block for block, _ in facts.blocks)]):
        if not (outermost and outermost[-1].contains(block)):
            outermost.append(block)
    return outermost


@check("the CNI, kube-proxy, masquerading and routes", *_IN_USE, *network_settings.QUERIES)
def settings(facts: CheckContext) -> Results:
    networks = pod_networks(facts)
    yield from uncovered(facts, networks)
    given = facts.range_cidrs.intersection(networks)
    if len(given) > len({each.width for each in given}):
        yield f"cannot check that {OUTSIDE_THE_CLUSTER} know each of {_listed(sorted(given))}"


def uncovered(facts: CheckContext, networks: Sequence[Block]) -> Iterator[Finding]:
    for setting in network_settings.settings(facts.snapshot):
        space = AddressSpace(setting.networks)
        for width in sorted({each.width for each in setting.networks}):
            listed = [each for each in setting.networks if each.width == width]
            outside = [x for x in networks if x.width == width and space.count_free(x, width)]
            if outside:
                wider = supernet([*listed, *outside])
                words = {
                    "outside": _listed(outside),
                    "networks": _listed(listed),
                    "supernet": wider,
                }
                fix = setting.finding.fix.format(**words)
                if machine := setting.harm_to_machines and _newly_held(facts, listed, wider):
                    fix = (
                        f"use a range closer to {_listed(listed)}, as `elbowroom plan --add-nodes`"
                        f" prints: {wider}, which covers both, holds the machines' network"
                        f" ({machine}), and {setting.harm_to_machines}"
                    )
                message = setting.finding.message.format(**words)
                yield msgspec.structs.replace(setting.finding, message=message, fix=fix)


def _newly_held(facts: CheckContext, networks: Sequence[Block], wider: Block) -> str | None:
    already = {machine for each in networks for machine in facts.machines_in(each)}
    return next((each for each in facts.machines_in(wider) if each not in already), None)


@check("flannel's families", *_IN_USE, *flannel.CONFIGS)
def flannel_families(facts: CheckContext) -> Results:
    found = flannel.configured(facts.snapshot)
    if found is None or facts.ipam.cni_ignores_blocks:
        return
    for range in _giving(facts):
        yield from wrong_families(facts, range)
    for node in facts.nodes.values():
        if node.pod_cidrs and (family := found.missing_from(parse_valid(node.pod_cidrs))):
            yield error(
                "flannel-family-missing",
                named("Node", node),
                f"flannel has {family} enabled and the node has no {family} block,"
                " so other nodes have no route to its pods",
                f"add a range with each of flannel's families; then {REJOIN}",
            )


def wrong_families(facts: CheckContext, range: Range) -> Iterator[Finding]:
    if not (found := flannel.configured(facts.snapshot)):
        return
    if family := found.missing_from(range.cidrs):
        yield error(
            "flannel-family-missing",
            range.key,
            f"flannel has {family} enabled, and makes no route to a node without an {family} block",
            f"use a range that has {family.lower()} in place of this one",
        )
    for cidr in range.cidrs:
        key = flannel.NETWORK_KEYS[cidr.width]
        if found.unused([cidr]):
            yield warning(
                "flannel-family-disabled",
                range.key,
                f"flannel has {cidr.family} disabled, so pods get no address from {cidr}",
                f"use a range without {cidr.family.lower()}; or, once every node has an"
                f" {cidr.family} block, set Enable{cidr.family} and {key} in net-conf.json",
            )
        elif not found.network_of(cidr.width):
            yield error(
                "flannel-network",
                found.object,
                f"flannel does not start on a node with a block of {cidr}: it has no {key}",
                f"set {key} in net-conf.json to cover {cidr}, and delete all of flannel's pods",
            )


@check("NetworkPolicies", *_IN_USE, POLICIES)
def policies(facts: CheckContext) -> Results:
    # Only whole ranges: a rule that names one node's block means that node.
    ranges = [each for each in pod_networks(facts) if each in facts.range_cidrs]
    yield from uneven_policies(facts.snapshot, ranges)


def uneven_policies(snapshot: Snapshot, ranges: Sequence[Block]) -> Iterator[Finding]:
    """Rules that match all the pods of one range, and none of another."""
    for policy in sorted(snapshot[POLICIES], key=lambda policy: policy.key):
        for rule in policy.spec.ingress + policy.spec.egress:
            matches = {each: _matches(rule, each) for each in ranges}
            whole = [each for each in ranges if matches[each]]
            families = {each.width for each in whole}
            missed = [x for x in ranges if matches[x] is False and x.width in families]
            if missed:
                yield warning(
                    "network-policy-range",
                    named("NetworkPolicy", policy),
                    f"an ipBlock matches the pods of {_listed(whole)},"
                    f" but not those of {_listed(missed)}",
                    "list all the ranges alike, under cidr or except, or select pods by label",
                )
                break


def _matches(rule: _Rule, range: Block) -> bool | None:
    """None if it matches a part."""
    partly = False
    for ip_block in rule.ip_blocks:
        holes = [each for each in parse_valid(ip_block.excepted) if each.overlaps(range)]
        for cidr in parse_valid([ip_block.cidr]):
            if cidr.contains(range) and not holes:
                return True
            partly |= cidr.overlaps(range) and not any(hole.contains(range) for hole in holes)
    return None if partly else False


def _listed(blocks: Iterable[Block]) -> str:
    return wording.listed(list(map(str, blocks)))


CHECKS = (settings, flannel_families, policies)
