"""Converts a TopoLVM device class and its lvcreate options to a DiskPool's spec."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from elbowroom.api.diskpool import STRIPE_SIZES, DiskPoolSpec, Raid1, Stripes, Thin, VolumeGroup
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Struct
from elbowroom.kube.objects.pod import Present
from elbowroom.kube.objects.storage import StorageClass
from elbowroom.kube.selectors import LabelSelector

_USUAL_SPARE_GB = 10
_UNITS = {"": 2**10, "k": 2**10, "m": 2**20, "b": 1, "s": 512}


class ThinPool(msgspec.Struct, rename="kebab"):
    name: str
    overprovision_ratio: float | None = None
    # Only an LVMCluster has this.
    size_percent: int = 90


class DeviceClass(msgspec.Struct, rename="kebab"):
    name: str
    volume_group: str
    default: bool = False
    spare_gb: int = _USUAL_SPARE_GB
    stripe: int = 0
    stripe_size: str | int = ""
    lvcreate_options: list[str] = []
    type: str = ""
    thin_pool: ThinPool | None = None


class OptionClass(msgspec.Struct):
    name: str
    options: list[str] = []


class LvmdConfig(msgspec.Struct, rename="kebab"):
    device_classes: list[DeviceClass]
    lvcreate_option_classes: list[OptionClass] = []


class _Affinity(Struct):
    node_affinity: Present | None = None


class Placement(Struct):
    """Where lvmd runs, as a pod's spec or the chart's values give it."""

    node_selector: dict[str, str] = {}
    affinity: _Affinity = msgspec.field(default_factory=_Affinity)

    @property
    def selectors(self) -> list[LabelSelector]:
        return [LabelSelector(self.node_selector)] if self.node_selector else []

    @property
    def notes(self) -> list[str]:
        note = "lvmd's node affinity is left out: put it in the nodeSelector"
        return [note] if self.affinity.node_affinity else []


@dataclass
class PlacedConfig:
    config: LvmdConfig
    # A node has the configuration if any of these selects it, or if there is none.
    selectors: list[LabelSelector] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class TopolvmObjects:
    configs: list[PlacedConfig] = field(default_factory=list)
    classes: list[StorageClass] = field(default_factory=list)


def pool_spec(device: DeviceClass, options: Sequence[str], notes: list[str]) -> DiskPoolSpec:
    spec = DiskPoolSpec([VolumeGroup(device.volume_group)])
    if device.type not in ("", "thick", "thin"):
        raise BadInput(f"type: {device.type!r} is neither thick nor thin")
    if device.type == "thin":
        spec.thin = _thin(device.thin_pool, notes)
        if device.stripe > 1 or options:
            notes.append("stripes and lvcreate options are left out: the thin pool has its own")
        return spec
    spec.reserve = f"{device.spare_gb}Gi" if device.spare_gb else 0
    given, rest = _parse(options)
    stripes = device.stripe if given.stripes is None else given.stripes
    kind = given.type or ("raid1" if given.mirrors else "linear")
    if kind in ("raid1", "mirror") and stripes <= 1:
        spec.raid1 = Raid1((given.mirrors or 1) + 1)
    elif kind not in ("linear", "striped", "raid0"):
        layout = f"{kind} with stripes" if kind in ("raid1", "mirror") else kind
        notes.append(f"{layout} is left out, so NEW VOLUMES HAVE NO REDUNDANCY: consider raid1")
    elif stripes > 1:
        spec.stripes = Stripes(stripes, _stripe_size(given.stripesize or device.stripe_size, notes))
    elif kind != "linear":
        notes.append(f"{kind} is left out, because it names no number of stripes: set stripes")
    if rest:
        notes.append(f"these lvcreate options are left out: {' '.join(rest)}")
    return spec


def _thin(pool: ThinPool | None, notes: list[str]) -> Thin:
    if pool is None:
        raise BadInput("thin-pool: is needed with type: thin")
    if pool.overprovision_ratio is None:
        notes.append("it has no overprovision-ratio, and a DiskPool needs a limit: set overcommit")
    return Thin(pool.name, pool.overprovision_ratio or 1, pool.size_percent)


def _parse(options: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--type")
    parser.add_argument("-m", "--mirrors", type=int)
    parser.add_argument("-i", "--stripes", type=int)
    parser.add_argument("-I", "--stripesize")
    try:
        return parser.parse_known_args(" ".join(options).split())
    except argparse.ArgumentError as error:
        raise BadInput(f"lvcreate-options: {error}") from None


def _stripe_size(given: str | int, notes: list[str]) -> str:
    """Return the DiskPool's stripe size. In LVM, a size without a unit is in KiB."""
    usual = Stripes(2).size
    if form := re.fullmatch(r"([0-9]{1,12})([kmbs]?)", str(given).lower()):
        size = int(form[1]) * _UNITS[form[2]]
        for each in STRIPE_SIZES:
            if quantity.value(each) == size:
                return each
    if given:
        sizes = ", ".join(STRIPE_SIZES)
        notes.append(f"the stripe size {given} is not one of {sizes}, so {usual} is used")
    return usual
