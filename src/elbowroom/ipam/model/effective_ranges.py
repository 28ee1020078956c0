"""Checks a range against the cluster's network, to find which blocks it may allocate."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from elbowroom.api import clustercidr
from elbowroom.api.podrange import POD_RANGES
from elbowroom.ipam.model.cluster_network import ClusterNetwork, NetworkProblem
from elbowroom.ipam.model.flannel import NETWORK_KEYS, FlannelConfig
from elbowroom.ipam.model.ranges import FamilyRange, Range
from elbowroom.ipam.model.widening import OtherAddresses

INVALID_SPEC = "InvalidSpec"
TERMINATING = "Terminating"
DISABLED = "Disabled"
OUTSIDE_FLANNEL_NETWORK = "OutsideFlannelNetwork"
_ANNOTATION = f"the annotation {clustercidr.ALLOW_DESPITE}"


@dataclass(frozen=True)
class EffectiveRange:
    range: Range
    # The range's CIDRs, less what lies outside flannel's network.
    family_ranges: tuple[FamilyRange, ...]
    # Why the range allocates nothing, even if it has free blocks.
    refusal: NetworkProblem | None
    warnings: tuple[NetworkProblem, ...]

    @property
    def withheld(self) -> bool:
        """Whether a hazard stops the range, and not its own spec."""
        own = (INVALID_SPEC, TERMINATING, DISABLED)
        return self.refusal is not None and self.refusal.reason not in own


def effective_range(range: Range, network_config: ClusterNetwork) -> EffectiveRange:
    family_ranges = list(range.family_ranges)
    hazards = [] if range.foreign else list(network_config.hazards)
    warnings = [] if range.foreign else [*network_config.warnings, *_selector_warnings(range)]
    if network_config.flannel and range.family_ranges:
        hazards += _flannel_lacks(range, network_config.flannel)
        warnings += _flannel_ignores(range, network_config.flannel)
    for index, family in enumerate(range.family_ranges):
        for network in network_config.flannel_networks:
            if network.width != family.cidr.width or network.contains(family.cidr):
                continue
            allowed = OUTSIDE_FLANNEL_NETWORK in range.allow_despite
            partly = family.cidr.contains(network) and not allowed
            # Node IPs are not known here, so this can rule widening out, but cannot advise it.
            remedy = "ask `elbowroom doctor` whether that network can be widened"
            if OtherAddresses(network_config.service_ranges).taken_in([network], [family.cidr]):
                remedy = "use a range next to that network, which `elbowroom doctor` names"
            finding = NetworkProblem(
                OUTSIDE_FLANNEL_NETWORK,
                f"{'part of ' if partly else ''}{family.cidr} lies outside flannel's network"
                f" {network}, where a node cannot start: {remedy}",
            )
            (warnings if partly else hazards).append(finding)
            if partly:
                family_ranges[index] = dataclasses.replace(family, cidr=network)
    warnings += [hazard for hazard in hazards if hazard.reason in range.allow_despite]
    refusal = next(_refusals(range, hazards), network_config.broken)
    return EffectiveRange(range, tuple(family_ranges), refusal, tuple(warnings))


def _flannel_lacks(range: Range, flannel: FlannelConfig) -> Iterator[NetworkProblem]:
    """Yield flannel's hazards under one reason, so that one override covers a stale ConfigMap."""
    if family := flannel.missing_from(range.cidrs):
        yield NetworkProblem(
            OUTSIDE_FLANNEL_NETWORK,
            f"flannel has {family} enabled, and makes no route to a node without an {family}"
            f" block: use a range that has {family.lower()}",
        )
    for cidr in range.cidrs:
        if cidr.width in flannel.families and not flannel.network_of(cidr.width):
            yield NetworkProblem(
                OUTSIDE_FLANNEL_NETWORK,
                f"flannel has {cidr.family} enabled and no network for it, so a node cannot"
                f" start: set {NETWORK_KEYS[cidr.width]} in net-conf.json",
            )


def _flannel_ignores(range: Range, flannel: FlannelConfig) -> Iterator[NetworkProblem]:
    for cidr in flannel.unused(range.cidrs):
        yield NetworkProblem(
            "FlannelFamilyDisabled",
            f"flannel has {cidr.family} disabled, so pods get no address from {cidr}: once every"
            f" node has an {cidr.family} block, set Enable{cidr.family} in net-conf.json",
        )


def _refusals(range: Range, hazards: list[NetworkProblem]) -> Iterator[NetworkProblem]:
    if range.terminating:
        yield NetworkProblem(TERMINATING, "it is being deleted")
    if range.problem:
        yield NetworkProblem(INVALID_SPEC, range.problem)
    if range.disabled:
        yield NetworkProblem(DISABLED, "it is disabled")
    for hazard in hazards:
        if range.foreign:
            yield hazard
        elif hazard.reason not in range.allow_despite:
            place = "spec.allowDespite" if range.kind == POD_RANGES.kind else _ANNOTATION
            message = f"{hazard.message}, or add {hazard.reason} to {place}"
            yield NetworkProblem(hazard.reason, message)


def _selector_warnings(range: Range) -> Iterator[NetworkProblem]:
    if range.selector and len(range.selector.node_selector_terms) > 1:
        yield NetworkProblem(
            "SeveralSelectorTerms",
            "a node needs to match only one of the nodeSelectorTerms, but node-ipam-controller"
            " requires all: if you mean all, put the requirements in one term",
        )
