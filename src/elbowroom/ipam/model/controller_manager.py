"""Reads the settings of kube-controller-manager's built-in allocator, from flags or kubeadm."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.ranges import MOST_IPV6_SUBNET_BITS, FamilyRange
from elbowroom.kube.cidr import IPV4, IPV6, Block, parse_list
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.node import Node

_IPAM_CONTROLLER_NAMES = ("nodeipam", "node-ipam-controller")
_DEFAULT_MASKS = {IPV4: 24, IPV6: 64}
_TYPE, _RANGE_ALLOCATOR = "cidr-allocator-type", "RangeAllocator"
_CLOUD_TYPES = ("CloudAllocator", "IPAMFromCloud", "IPAMFromCluster")
# The minor version of Kubernetes from which kube-controller-manager has no cloud provider.
_WITHOUT_CLOUDS = 31
_MASK = "node-cidr-mask-size"
_FAMILY_MASKS = {IPV4: f"{_MASK}-ipv4", IPV6: f"{_MASK}-ipv6"}
_RANGE_FLAGS = ("cluster-cidr", _TYPE, _MASK, *_FAMILY_MASKS.values())


@dataclass(frozen=True)
class ControllerManagerSettings:
    # Where they were read, as `Kind/key`.
    object: str
    flags: Mapping[str, str]
    # The pod's. None for kubeadm-config.
    image: str | None = None
    created: datetime | None = None

    def applied_to(self, node: Node) -> bool:
        """Whether the Node got its podCIDR under these settings. kubeadm-config has no date."""
        joined = node.metadata.creation_timestamp
        return self.image is None or bool(joined and self.created and joined > self.created)


def settings_of(snapshot: Snapshot) -> list[ControllerManagerSettings]:
    """Return the settings of each replica or, if no pod is seen, those in kubeadm-config."""
    managers = components.running(snapshot, components.CONTROLLER_MANAGER)
    found = [
        ControllerManagerSettings(f"Pod/{each.pod}", each.flags, each.image, each.created)
        for each in managers
    ]
    if found:
        return found
    if cluster := components.kubeadm_settings(snapshot):
        source = "ConfigMap/kube-system/kubeadm-config"
        return [ControllerManagerSettings(source, kubeadm_flags(cluster))]
    return []


def allocating(snapshot: Snapshot) -> ControllerManagerSettings | None:
    return next((each for each in settings_of(snapshot) if allocates(each.flags)), None)


def cluster_cidrs(snapshot: Snapshot) -> tuple[Block, ...]:
    """Return --cluster-cidr in the order given, whether or not the allocator is on."""
    given = [each.flags.get("cluster-cidr") for each in settings_of(snapshot)]
    given.append(components.dig(components.kubeadm_settings(snapshot), "networking", "podSubnet"))
    return next(filter(None, map(parse_list, given)), ())


def startup_error(cidrs: Sequence[Block], blocks: Sequence[Block]) -> str | None:
    """Return why these podCIDRs stop the allocator's start. It pairs them with CIDRs by index."""
    flag = f"--cluster-cidr={','.join(map(str, cidrs))}"
    for block in blocks:
        if not any(map(block.overlaps, cidrs)):
            return f"its block {block} lies outside {flag}"
    if not all(map(Block.overlaps, blocks, cidrs)):
        return f"its podCIDRs begin with {blocks[0].family}, unlike {flag}"
    return None


def kubeadm_flags(cluster: Json) -> dict[str, str]:
    """Return the flags that kubeadm gives kube-controller-manager."""
    subnet = components.dig(cluster, "networking", "podSubnet")
    implied = {"allocate-node-cidrs": "true", "cluster-cidr": str(subnet)} if subnet else {}
    return implied | components.kubeadm_extra_args(cluster, "controllerManager")


def allocates(flags: Mapping[str, str]) -> bool:
    if not components.is_on(flags.get("allocate-node-cidrs")):
        return False
    controllers = flags.get("controllers", "*").split(",")
    for entry in controllers:
        if entry.removeprefix("-") in _IPAM_CONTROLLER_NAMES:
            return not entry.startswith("-")
    return "*" in controllers


def differing_flag(first: Mapping[str, str], second: Mapping[str, str]) -> str | None:
    try:
        if family_ranges_of(first) == family_ranges_of(second):
            return None
    except BadInput:
        pass
    return next((name for name in _RANGE_FLAGS if first.get(name) != second.get(name)), None)


def cloud_allocator(snapshot: Snapshot) -> str | None:
    """Return a cloud-controller-manager's pod that takes podCIDRs from the cloud."""
    clouds = components.running(snapshot, components.CLOUD_CONTROLLER_MANAGER)
    found = (x for x in clouds if allocates(x.flags) and x.flags.get(_TYPE) in _CLOUD_TYPES)
    return next((each.pod for each in found), None)


def rejection(settings: ControllerManagerSettings) -> str | None:
    """Return why the allocator refuses these flags, which ends kube-controller-manager."""
    flags = settings.flags
    if not allocates(flags) or any(components.is_hidden(flags.get(x, "")) for x in _RANGE_FLAGS):
        return None
    if (kind := flags.get(_TYPE, _RANGE_ALLOCATOR)) in _CLOUD_TYPES:
        version = re.search(r":v1\.(\d{1,4})\.", settings.image or "")
        gone = version and int(version[1]) >= _WITHOUT_CLOUDS
        return f"--{_TYPE}: {kind} was removed in Kubernetes 1.{_WITHOUT_CLOUDS}" if gone else None
    if kind != _RANGE_ALLOCATOR:
        return f"--{_TYPE}: {kind} is not {_RANGE_ALLOCATOR}"
    try:
        families = family_ranges_of(flags)
    except BadInput as error:
        return str(error)
    if "" in flags["cluster-cidr"].split(","):
        return "--cluster-cidr has an empty entry, or a space after a comma"
    return _mask_rejection(flags, families) or _service_rejection(flags)


def _mask_rejection(flags: Mapping[str, str], families: Sequence[FamilyRange]) -> str | None:
    widths = {family.cidr.width for family in families}
    for width, flag in _FAMILY_MASKS.items():
        if flags.get(flag, "0") != "0" and flags.get(_MASK, "0") != "0":
            return f"--{_MASK} and --{flag} cannot both be set"
        if flags.get(flag, "0") != "0" and width not in widths:
            return f"--{flag} is set, and --cluster-cidr has no CIDR of that family"
    for family in families:
        if family.has_too_many_blocks:
            longest = family.cidr.prefix + MOST_IPV6_SUBNET_BITS
            return (
                f"the node mask size {family.mask} is more than {MOST_IPV6_SUBNET_BITS} bits longer"
                f" than {family.cidr}: it must be {family.cidr.prefix} to {longest}"
            )
    return None


def _service_rejection(flags: Mapping[str, str]) -> str | None:
    texts = flags.get("service-cluster-ip-range", "").split(",")
    cidrs = parse_list(*texts)
    if len(texts) > 2 or len({cidr.width for cidr in cidrs}) < len(cidrs):
        return "--service-cluster-ip-range takes one CIDR of each family"
    return None


def family_ranges_of(flags: Mapping[str, str]) -> tuple[FamilyRange, ...]:
    """Parse the ranges, IPv4 first. Raise BadInput if the flags name none, or are invalid."""
    if (kind := flags.get(_TYPE, _RANGE_ALLOCATOR)) != _RANGE_ALLOCATOR:
        raise BadInput(f"--cidr-allocator-type is {kind}, so the cloud chooses the blocks")
    texts = flags.get("cluster-cidr", "").replace(",", " ").split()
    if not texts:
        raise BadInput("--cluster-cidr is not set")
    try:
        cidrs = sorted(map(Block.parse, texts))
    except ValueError as error:
        raise BadInput(f"--cluster-cidr: {error}") from None
    if len({cidr.width for cidr in cidrs}) < len(cidrs):
        raise BadInput("--cluster-cidr takes one CIDR of each family")
    return tuple(FamilyRange(cidr, _mask(flags, cidr, alone=len(cidrs) == 1)) for cidr in cidrs)


def _mask(flags: Mapping[str, str], cidr: Block, *, alone: bool) -> int:
    # For these flags, 0 means "not set".
    given = {name: text for name, text in flags.items() if text != "0"}
    flag = _FAMILY_MASKS[cidr.width]
    if _MASK in given:
        if not alone:
            raise BadInput(f"--node-cidr-mask-size is not for two families: use --{flag}")
        flag = _MASK
    text = given.get(flag, str(_DEFAULT_MASKS[cidr.width]))
    if text not in map(str, range(cidr.prefix, cidr.width + 1)):
        bounds = f"{cidr.prefix} to {cidr.width}"
        raise BadInput(f"--{flag}: {text} does not fit {cidr}: it must be {bounds}")
    return int(text)
