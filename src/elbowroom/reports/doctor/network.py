"""Checks for network settings and NetworkPolicies that do not cover every pod range."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from elbowroom.cluster import wording
from elbowroom.cluster.components import COMPONENT_PODS, KUBEADM_CONFIG
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model import flannel, free_cidrs, kube_proxy
from elbowroom.ipam.model.address_space import AddressSpace
from elbowroom.ipam.model.pod_ipam.pool import outermost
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


class _PolicyPeer(Struct):
    ip_block: _IpBlock | None = None


class _PolicyRule(Struct):
    sources: tuple[_PolicyPeer, ...] = msgspec.field(name="from", default=())
    to: tuple[_PolicyPeer, ...] = ()

    @property
    def ip_blocks(self) -> list[_IpBlock]:
        return [peer.ip_block for peer in self.sources + self.to if peer.ip_block]


class _PolicySpec(Struct):
    ingress: tuple[_PolicyRule, ...] = ()
    egress: tuple[_PolicyRule, ...] = ()


class NetworkPolicy(Object):
    spec: _PolicySpec = msgspec.field(default_factory=_PolicySpec)


def _has_ip_blocks(policy: NetworkPolicy) -> bool:
    return any(rule.ip_blocks for rule in policy.spec.ingress + policy.spec.egress)


POLICIES = Query(
    Resource(
        "networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", NetworkPolicy, namespaced=True
    ),
    keep=_has_ip_blocks,
)
_IN_USE = (ALL_NODES, *RANGES)
_COMPONENT_SETTINGS = (COMPONENT_PODS, KUBEADM_CONFIG, *flannel.CONFIGS, *kube_proxy.QUERIES)


def _enabled_ranges(ctx: CheckContext) -> list[Range]:
    return [x for x in ctx.ranges if not (x.disabled or x.terminating or x.problem)]


def pod_networks(ctx: CheckContext) -> list[Block]:
    """Return the CIDRs of the enabled ranges, and the podCIDRs that lie outside them."""
    if pools := ctx.ipam.pools:
        return outermost(x for pool in pools.pools if pool.has_pods for x in pool.cidrs)
    if ctx.ipam.cni_ignores_blocks and not ctx.declared_ranges:
        return []
    blocks = [cidr for each in _enabled_ranges(ctx) for cidr in each.cidrs]
    return outermost([*blocks, *(block for block, _ in ctx.blocks)])


@check("the CNI, kube-proxy, masquerading and routes", *_IN_USE, *network_settings.QUERIES)
def settings(ctx: CheckContext) -> Results:
    networks = pod_networks(ctx)
    yield from uncovered(ctx, networks)
    given = ctx.range_cidrs.intersection(networks)
    if len(given) > len({each.width for each in given}):
        yield f"cannot check that {OUTSIDE_THE_CLUSTER} know each of {_listed(sorted(given))}"


def uncovered(ctx: CheckContext, networks: Sequence[Block]) -> Iterator[Finding]:
    for setting in network_settings.settings(ctx.snapshot):
        space = AddressSpace(setting.networks)
        for width in sorted({each.width for each in setting.networks}):
            listed = [each for each in setting.networks if each.width == width]
            outside = [x for x in networks if x.width == width and space.count_free(x, width)]
            if outside:
                words = {"outside": _listed(outside), "networks": _listed(listed)}
                message = setting.finding.message.format(**words)
                fix = setting.finding.fix.format(**words, supernet=supernet([*listed, *outside]))
                if setting.harm and (taken := ctx.other_addresses.taken_in(listed, outside)):
                    fix = (
                        f"{_without_widening(ctx, setting, listed, outside)}. Do not make"
                        f" {setting.name} hold {words['outside']}: it would take in {taken}, and"
                        f" {setting.harm}"
                    )
                yield msgspec.structs.replace(setting.finding, message=message, fix=fix)


def _without_widening(
    ctx: CheckContext, setting: network_settings.Setting, listed: list[Block], outside: list[Block]
) -> str:
    """A CIDR of Cilium's own pools cannot be given up for another, as a PodRange can."""
    if not (ctx.ipam.pools and setting.finding.id == "cilium-native-routing"):
        return _another_range(ctx, setting, listed[0], outside)
    cidrs = ",".join(map(str, outermost([*listed, *outside, *pod_networks(ctx)])))
    return (
        "set the Helm values bpf.masquerade=true, ipMasqAgent.enabled=true and"
        f" ipMasqAgent.config.nonMasqueradeCIDRs={{{cidrs}}}, and restart Cilium"
    )


def _another_range(
    ctx: CheckContext, setting: network_settings.Setting, network: Block, outside: list[Block]
) -> str:
    prefix = max(network.prefix, *(each.prefix for each in outside))
    near = free_cidrs.next_to(network, prefix, ctx.ipam, ctx.other_addresses)
    if near is None:
        advice = f"use a range inside {network}, because nothing next to it is free"
    else:
        widen = setting.finding.fix.format(supernet=supernet([network, near]))
        advice = f"use a range next to {setting.name} instead, in {near}; then {widen}"
    if any(each.overlaps(block) for each in outside for block, _ in ctx.blocks):
        advice += f". For each node in {_listed(outside)}: {REJOIN}"
    return advice


@check("flannel's families", *_IN_USE, *flannel.CONFIGS)
def flannel_families(ctx: CheckContext) -> Results:
    found = flannel.configured(ctx.snapshot)
    if found is None or ctx.ipam.cni_ignores_blocks:
        return
    for range in _enabled_ranges(ctx):
        yield from wrong_families(ctx, range)
    for node in ctx.nodes.values():
        if node.pod_cidrs and (family := found.missing_from(parse_valid(node.pod_cidrs))):
            yield error(
                "flannel-family-missing",
                named("Node", node),
                f"flannel has {family} enabled and the node has no {family} block,"
                " so other nodes have no route to its pods",
                f"add a range with each of flannel's families; then {REJOIN}",
            )


def wrong_families(ctx: CheckContext, range: Range) -> Iterator[Finding]:
    if not (found := flannel.configured(ctx.snapshot)):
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
            message = f"flannel does not start on a node with a block of {cidr}: it has no {key}"
            fix = f"set {key} in net-conf.json to cover {cidr}, and delete all of flannel's pods"
            yield error("flannel-network", found.object, message, fix)


@check("that the network's components accept their settings", *_COMPONENT_SETTINGS)
def rejected_settings(ctx: CheckContext) -> Results:
    for each in ctx.ipam.rejections:
        yield error("setting-rejected", each.object, each.message, each.remedy)


@check("NetworkPolicies", *_IN_USE, POLICIES)
def policies(ctx: CheckContext) -> Results:
    # Only whole ranges: a rule that names one node's block means that node.
    ranges = [each for each in pod_networks(ctx) if each in ctx.range_cidrs]
    yield from uneven_policies(ctx.snapshot, ranges)


def uneven_policies(snapshot: Snapshot, ranges: Sequence[Block]) -> Iterator[Finding]:
    """Find the ipBlock rules that match all the pods of one range, and none of another."""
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


def _matches(rule: _PolicyRule, range: Block) -> bool | None:
    """Whether the rule's ipBlocks match the whole range. None if they match only a part."""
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
