"""Reads the settings of kube-controller-manager's built-in allocator, from flags or kubeadm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.ranges import FamilyRange
from elbowroom.kube.cidr import IPV4, IPV6, Block, parse_list
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json

_IPAM_CONTROLLER_NAMES = ("nodeipam", "node-ipam-controller")
_DEFAULT_MASKS = {IPV4: 24, IPV6: 64}


@dataclass(frozen=True)
class ControllerManagerSettings:
    # Where they were read, as `Kind/key`.
    object: str
    flags: Mapping[str, str]


def settings_of(snapshot: Snapshot) -> list[ControllerManagerSettings]:
    """Return the settings of each replica or, if no pod is seen, those in kubeadm-config."""
    managers = components.running(snapshot, components.CONTROLLER_MANAGER)
    if found := [ControllerManagerSettings(f"Pod/{each.pod}", each.flags) for each in managers]:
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


def family_ranges_of(flags: Mapping[str, str]) -> tuple[FamilyRange, ...]:
    """Parse the ranges, IPv4 first. Raise BadInput if the flags name none, or are invalid."""
    if (kind := flags.get("cidr-allocator-type", "RangeAllocator")) != "RangeAllocator":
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
    flag = f"node-cidr-mask-size-{cidr.family.lower()}"
    if "node-cidr-mask-size" in given:
        if not alone:
            raise BadInput(f"--node-cidr-mask-size is not for two families: use --{flag}")
        flag = "node-cidr-mask-size"
    text = given.get(flag, str(_DEFAULT_MASKS[cidr.width]))
    if text not in map(str, range(cidr.prefix, cidr.width + 1)):
        bounds = f"{cidr.prefix} to {cidr.width}"
        raise BadInput(f"--{flag}: {text} does not fit {cidr}: it must be {bounds}")
    return int(text)
