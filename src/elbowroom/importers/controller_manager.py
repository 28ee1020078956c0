"""Converts the settings of kube-controller-manager's built-in allocator to a PodRange."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from elbowroom.api.podrange import POD_RANGES, IPv4Range, IPv6Range, PodRange, PodRangeSpec
from elbowroom.cluster import components
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.importers.result import ImportResult, checked_name
from elbowroom.ipam.model import controller_manager
from elbowroom.ipam.model.controller_manager import ControllerManagerSettings
from elbowroom.ipam.model.ranges import range_of
from elbowroom.kube import documents, dumps, manifests, meta
from elbowroom.kube.cidr import IPV4, parse_list
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Json, ObjectMeta
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.pod import PODS

QUERIES = (components.COMPONENT_PODS, components.KUBEADM_CONFIG)


def from_text(text: str) -> ControllerManagerSettings:
    """Parse a command line from a shell, a systemd unit, an environment file or `ps`."""
    text = re.sub(r"(?m)^\s*[#;].*", "", text)
    text = re.sub(r"""=["'](?!-)""", "=", text)
    words = re.sub(r"""["'\\\[\]]""", " ", text).split()
    flags = components.parse_flags([word.rstrip(",") for word in words])
    return ControllerManagerSettings("the flags", flags)


def from_files(paths: Sequence[Path]) -> list[ControllerManagerSettings]:
    """Read the settings of pods and command lines or, if there are none, those of kubeadm."""
    running: list[ControllerManagerSettings] = []
    configured: list[ControllerManagerSettings] = []
    for path in paths:
        with documents.naming_file(path):
            if dumps.has_several_files(path):
                dump = dumps.read(path, (PODS, CONFIG_MAPS))
            elif (
                b"apiVersion" in (data := documents.read_bytes(path))
                or b"--cluster-cidr" not in data
            ):
                dump = dumps.parse(data)
            else:
                running.append(from_text(data.decode(errors="replace")))
                continue
            for manifest in dump.manifests:
                running += _of_pod(manifest)
                configured += _of_kubeadm(manifest)
    return running or configured


def _of_pod(manifest: manifests.Manifest) -> list[ControllerManagerSettings]:
    if manifest.kind != "Pod" or manifest.namespace not in ("", "kube-system"):
        return []
    snapshot = Snapshot(meta.utc_now())
    pods = [manifest.decode(components.ComponentPod)]
    snapshot[components.COMPONENT_PODS] = filter(components.COMPONENT_PODS.keeps, pods)
    return controller_manager.settings_of(snapshot)


def _of_kubeadm(manifest: manifests.Manifest) -> Iterator[ControllerManagerSettings]:
    query = components.KUBEADM_CONFIG
    if manifest.kind == "ClusterConfiguration":
        cluster = manifest.decode(Json)
        yield ControllerManagerSettings(manifest.kind, controller_manager.kubeadm_flags(cluster))
    elif (manifest.kind, manifest.name) == (query.resource.kind, query.name):
        cluster = components.settings(manifest.decode(query.resource.type), "ClusterConfiguration")
        yield ControllerManagerSettings(str(manifest), controller_manager.kubeadm_flags(cluster))


def from_cluster(snapshot: Snapshot) -> list[ControllerManagerSettings]:
    found = controller_manager.settings_of(snapshot)
    for why in () if found else snapshot.unknown.values():
        raise BadInput(f"cannot read kube-controller-manager's settings: {why}")
    return found


def pod_range(found: Sequence[ControllerManagerSettings], name: str) -> ImportResult:
    if not found:
        raise BadInput(
            "found neither a kube-controller-manager pod nor kubeadm's configuration:"
            " give its flags, such as --cluster-cidr=10.244.0.0/16"
        )
    first, *others = [x for x in found if "cluster-cidr" in x.flags] or found
    spec = _spec(first)
    for other in others:
        if _spec(other) != spec:
            raise BadInput(f"{first.object} and {other.object} differ: give the flags you want")
    made = PodRange(ObjectMeta(checked_name(name)), spec=spec)
    if problem := range_of(made).problem:
        raise BadInput(f"{first.object}: these flags give an invalid PodRange: {problem}")
    result = ImportResult(notes=list(_notes(first, spec)))
    result.add(POD_RANGES, made)
    return result


def _spec(settings: ControllerManagerSettings) -> PodRangeSpec:
    try:
        families = controller_manager.family_ranges_of(settings.flags)
    except BadInput as error:
        raise BadInput(f"{settings.object}: {error}") from None
    spec = PodRangeSpec()
    for family in families:
        if family.cidr.width == IPV4:
            spec.ipv4 = IPv4Range(str(family.cidr), family.mask)
        else:
            spec.ipv6 = IPv6Range(str(family.cidr), family.mask)
    return spec


def _notes(settings: ControllerManagerSettings, spec: PodRangeSpec) -> Iterator[str]:
    flags = settings.flags
    if spec.ipv4 and spec.ipv6:
        first = parse_list(flags["cluster-cidr"])[0].family
        yield (
            f"--cluster-cidr has {first} first: leave the flag in place, because new blocks follow"
            " its order or, where it cannot be seen, that of the Service range"
        )
    if services := flags.get("service-cluster-ip-range"):
        yield f"before Kubernetes 1.33 without kubeadm, give the operator --service-cidr={services}"
    if "allocate-node-cidrs" in flags and not controller_manager.allocates(flags):
        yield "the built-in allocator is off: check that your CNI uses node blocks at all"
    yield "only one allocator may run: `elbowroom plan -f` on this PodRange lists the steps"
