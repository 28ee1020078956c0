"""Converts the MachineDeployments that cluster-autoscaler scales to NodeGroups."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from elbowroom.api.nodegroup import (
    MAX_REPLICAS,
    NODE_GROUPS,
    ClusterApiSpec,
    NodeGroup,
    NodeGroupSpec,
    Scaling,
)
from elbowroom.api.schema import schema_of
from elbowroom.cluster import wording
from elbowroom.headroom.model import durations
from elbowroom.importers.cluster_api_objects import ClusterApiObjects
from elbowroom.importers.result import ImportResult, checked_name
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.providers.clusterapi import new_node
from elbowroom.nodegroups.providers.clusterapi.objects import (
    API_GROUP,
    CAPACITY_PREFIX,
    MAX_SIZE,
    MIN_SIZE,
    PAUSED,
    TOPOLOGY_NAME_LABEL,
    Cluster,
    MachineDeployment,
    MachineSet,
)

_OPTION_PREFIX = f"{API_GROUP}/autoscaling-options-"
_BY_CONSOLIDATION = "spec.scaling.consolidation removes any node whose pods fit elsewhere"
_OPTIONS_LEFT_OUT = {
    "scaledownutilizationthreshold": _BY_CONSOLIDATION,
    "scaledowngpuutilizationthreshold": _BY_CONSOLIDATION,
    "scaledownunreadytime": "let a MachineHealthCheck replace nodes that are not Ready",
}
_CAPACITY_LEFT_OUT = {
    "dra-driver": "no node is added for a ResourceClaim",
    "csi-driver": "a new node's limit on attached volumes is not known",
}
_ON_ALL_GROUPS = (
    "only empty nodes are removed. To remove underused nodes too, as cluster-autoscaler does, add"
    " `consolidation: {}` to spec.scaling",
    "cluster-autoscaler's flags, such as --expander and --max-nodes-total, are not carried over",
    "cluster-autoscaler copies a running node's labels and taints, and a group does not: list those"
    " that the bootstrap template sets in spec.nodeTemplate",
    "list the nodes' data disks in spec.nodeTemplate.disks, so that a group grows for a PVC."
    " Cluster API's rollouts will wait at a node with local volumes, unless spec.localVolumes is"
    " Move",
)


@dataclass(frozen=True)
class ClusterApiImportOptions:
    namespace: str = ""
    cluster_name: str = ""
    kubeconfig_secret: str = ""
    # The flags with which kubectl reaches the cluster that was read.
    kubectl_flags: tuple[str, ...] = ()


def convert(found: ClusterApiObjects, options: ClusterApiImportOptions) -> ImportResult:
    result, imported = ImportResult(notes=[*found.notes]), list[MachineDeployment]()
    if options.kubeconfig_secret:
        checked_name(options.kubeconfig_secret)
    for each in _of_one_cluster(found, options):
        subject = f"{type(each).__name__} {each.key}"
        try:
            if not isinstance(each, MachineDeployment):
                raise BadInput("a NodeGroup scales only a MachineDeployment")
            group, notes = _group_of(each, options.kubeconfig_secret)
        except BadInput as error:
            result.notes.append(f"left out {subject}: {error}")
            continue
        notes += _obstacles(each, found.clusters.get(_cluster_key(each)), group)
        result.add(NODE_GROUPS, group)
        # The API server refuses even an empty `rollout` or `repair` beside `clusterAPI`.
        manifest = result.manifests[-1]
        manifest["spec"] = {name: value for name, value in manifest["spec"].items() if value != {}}
        result.notes += [f"{subject}: {note}" for note in notes]
        imported.append(each)
    if not imported:
        raise BadInput("; ".join(["no MachineDeployment can be imported", *result.notes]))
    result.notes += [*_ON_ALL_GROUPS, *_next_steps(imported, options)]
    return result


def _cluster_key(item: MachineDeployment | MachineSet) -> str:
    return f"{item.metadata.namespace}/{item.spec.cluster_name}".removeprefix("/")


def _of_one_cluster(
    found: ClusterApiObjects, options: ClusterApiImportOptions
) -> list[MachineDeployment | MachineSet]:
    """Return the chosen cluster's objects that have either of the autoscaler's size annotations."""
    annotated = [x for x in found.scalable if x.metadata.annotations.keys() & {MIN_SIZE, MAX_SIZE}]
    if not annotated:
        cause = f"no MachineDeployment has the annotation {MAX_SIZE}"
        if not found.scalable:
            cause = "found no MachineDeployment"
            if found.clusters:
                cause += ": a ClusterClass generates them, so read the management cluster"
        raise BadInput("; ".join([cause, *found.notes]))
    chosen = [
        each
        for each in annotated
        if options.namespace in ("", each.metadata.namespace)
        and options.cluster_name in ("", each.spec.cluster_name)
    ]
    clusters = sorted({_cluster_key(each) for each in chosen or annotated})
    if not chosen:
        raise BadInput(
            "--cluster-name and --namespace select no autoscaled MachineDeployment. There are some"
            f" in {wording.listed(clusters)}"
        )
    if len(clusters) > 1:
        raise BadInput(
            f"the MachineDeployments belong to several clusters ({wording.listed(clusters)}):"
            " choose one with --cluster-name and --namespace"
        )
    return chosen


def _group_of(deployment: MachineDeployment, secret: str) -> tuple[NodeGroup, list[str]]:
    """Leave `replicas` out, so that the group takes the size that the MachineDeployment has."""
    given, namespace = deployment.metadata.annotations, deployment.metadata.namespace
    if deployment.terminating:
        raise BadInput("it is being deleted")
    if not namespace:
        raise BadInput("it has no metadata.namespace: give --namespace")
    if "${" in deployment.key:
        raise BadInput("it is a template: give the output of `clusterctl generate cluster`")
    least, most = _bounds(given)
    if not most:
        raise BadInput("its maximum is 0, so cluster-autoscaler does not scale it either")
    if max(least, deployment.spec.replicas) > MAX_REPLICAS:
        raise BadInput(f"a NodeGroup has at most {MAX_REPLICAS:,} nodes")
    notes = [f"its maximum is lowered to {MAX_REPLICAS:,}, a group's most"] * (most > MAX_REPLICAS)
    scaling = Scaling(max=min(most, MAX_REPLICAS), min=least)
    reference = ClusterApiSpec(checked_name(deployment.name), checked_name(namespace), secret)
    notes += _carry_options(given, scaling, reference)
    spec = NodeGroupSpec(scaling=scaling, cluster_api=reference)
    group = NodeGroup(ObjectMeta(deployment.name), spec=spec)
    for problem in template.spec_problems(group):
        raise BadInput(f"its NodeGroup would be invalid: {problem}")
    return group, notes


def _bounds(given: dict[str, str]) -> tuple[int, int]:
    """Read the sizes as cluster-autoscaler does, for which a missing one is 0."""
    for key in (MIN_SIZE, MAX_SIZE):
        if not re.fullmatch(r"\+?[0-9]{1,18}|-0{1,18}", given.get(key, "0")):
            raise BadInput(f"{key}: {given[key]!r} is not a whole number from 0 up")
    least, most = (int(given.get(key, "0")) for key in (MIN_SIZE, MAX_SIZE))
    if most < least:
        raise BadInput(f"{MAX_SIZE} is {'below the minimum' if MAX_SIZE in given else 'missing'}")
    return least, most


def _carry_options(given: dict[str, str], scaling: Scaling, reference: ClusterApiSpec) -> list[str]:
    """Set the two times that have an equivalent, and return a note on each other option."""
    notes = []
    for key, text in sorted(given.items()):
        option = key.removeprefix(_OPTION_PREFIX)
        if option == key or not text:
            continue
        try:
            if option == "scaledownunneededtime":
                scaling.settle_seconds = _seconds(text, Scaling, "settleSeconds")
            elif option == "maxnodeprovisiontime":
                reference.join_timeout_seconds = _seconds(
                    text, ClusterApiSpec, "joinTimeoutSeconds"
                )
            else:
                raise BadInput(_OPTIONS_LEFT_OUT.get(option, "it has no equivalent"))
        except BadInput as error:
            notes.append(f"the option {option} is not carried over: {error}")
    return notes


def _seconds(text: str, struct: type, field: str) -> int:
    """Parse one of Go's durations, which have no days, for a field of the struct."""
    if "d" in text.lower():
        raise BadInput(f"cluster-autoscaler cannot read {text!r} either")
    seconds = max(1, round(durations.seconds(text.lower().removeprefix("+"))))
    if seconds > (most := schema_of(struct)["properties"][field]["maximum"]):
        raise BadInput(f"{field} is at most {most:,}")
    return seconds


def _obstacles(
    deployment: MachineDeployment, cluster: Cluster | None, group: NodeGroup
) -> Iterator[str]:
    """Yield what would keep the group from scaling as cluster-autoscaler did, or surprise."""
    given, scaling = deployment.metadata.annotations, group.spec.scaling
    assert scaling
    skipped: list[BadInput] = []
    new_node.declared_labels(deployment, skipped)
    new_node.declared_taints(deployment, skipped)
    yield from (f"the group ignores an entry: {problem}" for problem in skipped)
    try:
        new_node.estimate(deployment, None)
    except BadInput as error:
        yield f"the group cannot describe a new node until this is corrected: {error}"
    for name, effect in _CAPACITY_LEFT_OUT.items():
        if given.get(CAPACITY_PREFIX + name):
            yield f"the annotation {CAPACITY_PREFIX}{name} is not read, so {effect}"
    if not (scaling.min or all(given.get(CAPACITY_PREFIX + x) for x in ("cpu", "memory"))):
        yield (
            f"to grow from zero, it needs the annotations {CAPACITY_PREFIX}cpu and"
            f" {CAPACITY_PREFIX}memory, unless its infrastructure template reports a capacity"
        )
    replicas = deployment.spec.replicas
    if replicas > scaling.max or (replicas < scaling.min and deployment.uid):
        yield f"it has {replicas:,} replicas, and its group will go towards its minimum or maximum"
    if any(
        x and (x.spec.paused or PAUSED in x.metadata.annotations) for x in (deployment, cluster)
    ):
        yield "it or its Cluster is paused, and the group waits until that ends"
    if cluster and cluster.sets_replicas_of(deployment):
        yield (
            f"remove `replicas` from its entry in the spec.topology of Cluster {cluster.key}, while"
            " both size annotations are still set"
        )
    if MIN_SIZE not in given:
        yield f"before you remove `replicas` anywhere, set {MIN_SIZE} too, or it is scaled to 1"


def _next_steps(
    imported: list[MachineDeployment], options: ClusterApiImportOptions
) -> Iterator[str]:
    cluster = _cluster_key(imported[0])
    if secret := options.kubeconfig_secret:
        yield (
            f"apply the NodeGroups in the workload cluster {cluster}, and put the management"
            f" cluster's kubeconfig into the key `value` of the operator's Secret {secret}"
        )
    else:
        yield (
            f"set nodes.clusterAPI.enabled in the chart, and apply the NodeGroups in {cluster}."
            " If another cluster manages that one, import again with --kubeconfig-secret"
        )
    yield (
        "a group does not scale while cluster-autoscaler's size annotations are set. If a manifest"
        " or topology sets `replicas`, remove that first: once the annotations are gone, removing"
        " it scales the MachineDeployment to 1"
    )
    if plain := [x.name for x in imported if TOPOLOGY_NAME_LABEL not in x.metadata.labels]:
        yield (
            "to take over, remove these two annotations, also from your manifests. Keep those for"
            " capacity, labels and taints, which the operator reads. On the management cluster:"
            f" {shlex.join(['kubectl', *options.kubectl_flags])} annotate machinedeployment"
            f" -n {imported[0].metadata.namespace}"
            f" {' '.join(plain)} {MIN_SIZE}- {MAX_SIZE}-"
        )
    if entries := [y for x in imported if (y := x.metadata.labels.get(TOPOLOGY_NAME_LABEL))]:
        yield (
            f"to take over, remove {MIN_SIZE} and {MAX_SIZE} from {wording.listed(entries)} in the"
            f" spec.topology of Cluster {cluster}, or from its ClusterClass"
        )
