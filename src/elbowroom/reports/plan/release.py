"""Sorts the objects of `plan -f` by how each is planned, and checks them as kubectl would."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from elbowroom.api import crds
from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS
from elbowroom.api.common import GROUP
from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.api.scaler import ALL_SCALERS
from elbowroom.cluster import wording
from elbowroom.cluster.components import dig
from elbowroom.kube import kinds
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.kube.objects.workloads import AUTOSCALERS
from elbowroom.kube.resource import Query
from elbowroom.reports.plan import custom_resources, fields, keda, pod_groups, replicas
from elbowroom.reports.plan.pod_groups import PodGroup

# In the order in which they are planned: each may depend on those before it.
CLUSTER_KINDS: tuple[Query[Any], ...] = (
    *(ALL_POD_RANGES, ALL_CLUSTER_CIDRS, ALL_DISK_POOLS),
    *(ALL_NODE_GROUPS, ALL_HEADROOMS, ALL_SCALERS),
)
_QUERY_OF = {(x.resource.group, x.resource.kind): x for x in CLUSTER_KINDS}
_CUSTOM = tuple(
    (x.api_version, x.kind) for x in (*(x.resource for x in crds.KINDS), ALL_CLUSTER_CIDRS.resource)
)
_BUILT_IN_KINDS = {
    (version.rpartition("/")[0], kind)
    for version, names in kinds.BUILT_IN.items()
    for kind in names.split()
}
_ADDRESS_KINDS = ("IPPool", "CiliumPodIPPool", "ServiceCIDR")
_HELM_TEST_HOOKS = {"test", "test-success"}
_PLANNED_FIELDS = (
    *("template", "podTemplate", "replicas", "volumeClaimTemplates"),
    *("strategy", "updateStrategy"),
)


@dataclass
class Release:
    # Every object. Of two with one name, only the later.
    manifests: list[Manifest]
    workloads: list[Manifest] = field(default_factory=list)
    # The custom resources that nest their pod templates, each with its groups of pods.
    grouped: list[tuple[Manifest, list[PodGroup]]] = field(default_factory=list)
    claims: list[Manifest] = field(default_factory=list)
    autoscalers: list[Manifest] = field(default_factory=list)
    by_query: dict[Query[Any], list[Manifest]] = field(default_factory=dict)
    # The objects that need capacity and cannot be planned, each with what it does.
    unplanned: list[tuple[Manifest, str]] = field(default_factory=list)
    # The objects that only change the cluster in which the others are planned.
    others: list[Manifest] = field(default_factory=list)
    not_modelled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def of(manifests: Iterable[Manifest], namespace: str = "") -> Release:
    """Sort the objects. Raise BadInput for a kind or a field that the API server would refuse."""
    named: dict[object, Manifest] = {}
    repeated = []
    for index, each in enumerate(manifests):
        if problem := kinds.problem(each.api_version, each.kind, _CUSTOM):
            raise each.error(problem)
        key = each.group, each.kind, each.namespace or namespace, each.name or index
        repeated += [str(each)] if key in named else []
        named[key] = each
    installed = [each for each in named.values() if not _is_helm_test(each)]
    release = Release(installed or list(named.values()))
    if tests := len(named) - len(release.manifests):
        left_out = wording.counted(tests, "object")
        release.notes.append(f"Left out: {left_out} that only `helm test` creates.")
    if repeated:
        release.notes.append(f"Given twice, so the later counts: {wording.listed(repeated)}.")
    for each in release.manifests:
        _add(release, each)
    for unplanned in list(release.unplanned):
        if autoscaler := keda.autoscaler(unplanned[0], release.workloads, namespace):
            release.unplanned.remove(unplanned)
            release.autoscalers.append(autoscaler)
    return release


def check(release: Release, count: int | None) -> None:
    """Raise BadInput for a release that has nothing to plan, or that `--replicas` does not suit."""
    has_services = any((each.group, each.kind) == ("", "Service") for each in release.others)
    if len(release.others) == len(release.manifests) and not has_services:
        held = sorted({f"{each.kind} in {each.api_version}" for each in release.manifests})
        is_pool = any(each.kind in _ADDRESS_KINDS for each in release.manifests)
        preview = ". To check it, give it to `status` or `doctor` with --from, after a snapshot"
        raise BadInput(
            f"it holds {wording.listed(held) or 'nothing'}, and plan needs a workload, a Pod,"
            f" a PersistentVolumeClaim, or a {', '.join(kind for _, kind in _QUERY_OF)}"
            f"{preview if is_pool else ''}"
        )
    scalable = sum(each.kind != "DaemonSet" for each in release.workloads)
    if count is not None and scalable != 1:
        raise BadInput(f"--replicas needs one workload, and it holds {scalable}")


def _is_helm_test(manifest: Manifest) -> bool:
    """`helm template` prints a chart's tests, but an install or an upgrade never creates them."""
    hooks = dig(manifest.decode(Json), "metadata", "annotations", "helm.sh/hook")
    return isinstance(hooks, str) and {x.strip() for x in hooks.split(",")} <= _HELM_TEST_HOOKS


def _add(release: Release, manifest: Manifest) -> None:
    kind = manifest.group, manifest.kind
    if query := _QUERY_OF.get(kind):
        release.by_query.setdefault(query, []).append(manifest)
    elif kind in _BUILT_IN_KINDS:
        if manifest.kind in fields.PARTS:
            _check_fields(release, manifest, manifest.decode(Json), manifest.kind, "")
        by_kind = {CLAIMS.kind: release.claims, AUTOSCALERS.kind: release.autoscalers}
        rest = release.workloads if kind in replicas.KNOWN_KINDS else release.others
        by_kind.get(manifest.kind, rest).append(manifest)
    elif manifest.group == GROUP:
        if manifest.kind == "VolumeMove":
            release.unplanned.append((manifest, "needs space on another node"))
        else:
            release.others.append(manifest)
    else:
        _add_custom(release, manifest, manifest.decode(Json))


def _add_custom(release: Release, manifest: Manifest, body: Json) -> None:
    spec = body.get("spec")
    is_known = (manifest.group, manifest.kind) in replicas.KNOWN_KINDS
    where = next((x for x in ("template", "podTemplate") if dig(spec, x, "spec", "containers")), "")
    if is_known or (where and isinstance(dig(spec, "replicas"), int)):
        release.workloads.append(manifest)
        _check_fields(release, manifest, dig(spec, where, "spec"), "PodSpec", f"spec.{where}.spec")
        rest = (
            {} if is_known else {x: y for x, y in body["spec"].items() if x not in _PLANNED_FIELDS}
        )
        if more := custom_resources.demand(manifest, {"spec": rest}):
            release.unplanned.append((manifest, f"also {more}"))
    elif not (demand := custom_resources.demand(manifest, body)):
        release.others.append(manifest)
    elif groups := pod_groups.take(manifest, spec):
        release.grouped.append((manifest, groups))
        for each in groups:
            _check_fields(release, manifest, each.template["spec"], "PodSpec", f"{each.path}.spec")
        if more := custom_resources.demand(manifest, body):
            release.unplanned.append((manifest, f"also {more}"))
    else:
        release.unplanned.append((manifest, demand))


def _check_fields(
    release: Release, manifest: Manifest, value: object, part: str, path: str
) -> None:
    for each in fields.unknown(value, part, path):
        if not each.mistake:
            release.not_modelled.append(f"{manifest} has the unknown field {each.path}")
        elif each.matters:
            raise manifest.error(f"{each.path}: {each.mistake}")
        else:
            release.notes.append(wording.sentence(f"{manifest}: {each.path}: {each.mistake}"))
