"""What a second range breaks: settings and policies that know only the first."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.resource import Query, Resource
from elbowroom.model import wording
from elbowroom.model.addresses.block import Block, parse_valid
from elbowroom.model.addresses.space import AddressSpace
from elbowroom.model.snapshot import Snapshot
from elbowroom.runway.doctor import network_settings
from elbowroom.runway.doctor.check import RANGES, Facts, Results, check
from elbowroom.runway.doctor.finding import Finding, named, warning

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


def pod_networks(facts: Facts) -> list[Block]:
    """The ranges that give blocks, and the blocks that nodes hold outside them."""
    if facts.supply.cni_ignores_blocks and not facts.declared_ranges:
        return []
    giving = [x for x in facts.ranges if not (x.disabled or x.terminating or x.problem)]
    blocks = [cut.cidr for each in giving for cut in each.cuts]
    outermost: list[Block] = []
    for block in sorted([*blocks, *(block for block, _ in facts.blocks)]):
        if not (outermost and outermost[-1].contains(block)):
            outermost.append(block)
    return outermost


@check("the CNI, kube-proxy, masquerading and routes", *_IN_USE, *network_settings.QUERIES)
def settings(facts: Facts) -> Results:
    networks = pod_networks(facts)
    yield from uncovered(facts.snapshot, networks)
    given = facts.range_cidrs.intersection(networks)
    if len(given) > len({each.width for each in given}):
        yield f"cannot check that {OUTSIDE_THE_CLUSTER} know each of {_listed(sorted(given))}"


def uncovered(snapshot: Snapshot, networks: Sequence[Block]) -> Iterator[Finding]:
    for setting in network_settings.settings(snapshot):
        space = AddressSpace(setting.networks)
        for width in sorted({each.width for each in setting.networks}):
            listed = [each for each in setting.networks if each.width == width]
            outside = [x for x in networks if x.width == width and space.count_free(x, width)]
            if outside:
                words = {
                    "outside": _listed(outside),
                    "networks": _listed(listed),
                    "supernet": _supernet([*listed, *outside]),
                }
                yield msgspec.structs.replace(
                    setting.finding,
                    message=setting.finding.message.format(**words),
                    fix=setting.finding.fix.format(**words),
                )


@check("NetworkPolicies", *_IN_USE, POLICIES)
def policies(facts: Facts) -> Results:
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


def _supernet(blocks: Sequence[Block]) -> Block:
    found = blocks[0]
    while not all(map(found.contains, blocks)):
        found = found.widened(found.prefix - 1)
    return found


def _listed(blocks: Iterable[Block]) -> str:
    return wording.listed(list(map(str, blocks)))


CHECKS = (settings, policies)
