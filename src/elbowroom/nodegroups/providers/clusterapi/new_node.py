"""Describes a MachineDeployment's next node, from what it declares and from its Nodes."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import NewNode
from elbowroom.cluster import wording
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput, Failure
from elbowroom.kube.objects.node import Node
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.selectors import label_problem
from elbowroom.kube.taints import EFFECTS, Taint
from elbowroom.nodegroups.model import new_node
from elbowroom.nodegroups.providers.base import GroupPlan
from elbowroom.nodegroups.providers.clusterapi.objects import (
    CAPACITY_PREFIX,
    InfrastructureTemplate,
    MachineDeployment,
    MachineSpec,
)
from elbowroom.nodegroups.providers.clusterapi.state import DeploymentState
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.scheduling.placement import is_transient_taint

_RESOURCE_BY_ANNOTATION = {
    "cpu": "cpu",
    "memory": "memory",
    "ephemeral-disk": "ephemeral-storage",
    "maxPods": "pods",
}
_LEAST_MEMORY = 64 * 2**20
# Cluster API copies a Machine's label to its Node only for these, and subdomains of the last two.
_ROLE_DOMAIN = "node-role.kubernetes.io"
_COPIED_DOMAINS = (".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io")


def revision(spec: MachineSpec) -> str:
    """Name what a node's size and zone follow from. A template is replaced, never changed."""
    return f"{spec.infrastructure_ref.kind}/{spec.infrastructure_ref.name}/{spec.failure_domain}"


def estimate(
    deployment: MachineDeployment, template: InfrastructureTemplate | None
) -> NewNode | None:
    """Estimate a node from the annotations, and else the template. Raise BadInput for a bad one."""
    status = (template or InfrastructureTemplate()).status
    capacity: dict[str, Quantity] = dict(status.capacity)
    gpu_type = _annotation(deployment, "gpu-type")
    for key, resource in (*_RESOURCE_BY_ANNOTATION.items(), ("gpu-count", gpu_type)):
        if resource and (text := _annotation(deployment, key)):
            try:
                amount = quantity.parse(text)
            except BadInput as error:
                raise _bad(deployment, key, str(error)) from None
            if amount < 0:
                raise _bad(deployment, key, f"{text!r} is negative")
            if key == "memory" and 0 < amount < _LEAST_MEMORY:
                raise _bad(deployment, key, f"{text!r} is too few bytes: add a unit, as in 16Gi")
            capacity |= {resource: text} if amount else {}
    if not all(quantity.parse(capacity.get(name, 0)) > 0 for name in ("cpu", "memory")):
        return None
    info = status.node_info
    return new_node.from_capacity(capacity, info.architecture, info.operating_system)


def declared_labels(deployment: MachineDeployment, skipped: list[BadInput]) -> dict[str, str]:
    """Return the labels that a new node is said to get. Each bad entry goes into `skipped`."""
    labels = {}
    for key, value in deployment.spec.template.metadata.labels.items():
        domain = key.partition("/")[0]
        if domain == _ROLE_DOMAIN or f".{domain}".endswith(_COPIED_DOMAINS):
            labels[key] = value
    for entry in _entries(deployment, "labels"):
        key, equals, value = entry.partition("=")
        if problem := label_problem(key, value) if equals else f"{entry!r} is not KEY=VALUE":
            skipped.append(_bad(deployment, "labels", problem))
        else:
            labels[key] = value
    return labels


def declared_taints(deployment: MachineDeployment, skipped: list[BadInput]) -> list[Taint]:
    """Return the taints that a new node is said to get. Each bad entry goes into `skipped`."""
    taints = list(deployment.spec.template.spec.taints)
    for entry in _entries(deployment, "taints"):
        pair, _, effect = entry.partition(":")
        key, _, value = pair.partition("=")
        if effect not in EFFECTS or label_problem(key, value):
            skipped.append(_bad(deployment, "taints", f"{entry!r} is not KEY=VALUE:EFFECT"))
        else:
            taints.append(Taint(key, effect, value))
    return taints


def describe(
    group: NodeGroup,
    plan: GroupPlan,
    state: DeploymentState,
    nodes: Mapping[str, Node],
    template: InfrastructureTemplate | Failure | None,
) -> None:
    """Set `plan.new_node`, and warn of what keeps it from being known or right."""
    known = plan.new_node = group.status.new_node
    if (deployment := state.deployment) is None:
        return
    spec = deployment.spec.template.spec
    current = revision(spec)
    alike = {each.name for each in state.sets if revision(each.spec.template.spec) == current}
    samples = [nodes[x.name] for x in state.machines if x.name in nodes and x.machine_set in alike]
    if known and known.revision.split("/", 2)[-1] != spec.failure_domain:
        known = None
    estimated, skipped = None, list[BadInput]()
    labels, taints = declared_labels(deployment, skipped), declared_taints(deployment, skipped)
    try:
        estimated = estimate(deployment, None if isinstance(template, Failure) else template)
    except BadInput as error:
        skipped.insert(0, error)
    for problem in skipped:
        plan.warn(str(problem), "InvalidAnnotation")
    if (found := new_node.describe(known, current, samples, estimated)) is None:
        plan.new_node = None
        if group.spec.scaling:
            cause = f"; its template cannot be read: {template}" * isinstance(template, Failure)
            plan.warn(f"the group {traits_of(group).why_size_unknown}{cause}", "UnknownNodeSize")
        return
    seen = {key: value for key, value in found.labels.items() if key in new_node.WELL_KNOWN_LABELS}
    labels = labels | seen if found.measured else seen | labels
    plan.new_node = replace(found, labels=labels, taints=taints, revision=current)
    _compare_taints(group, plan, taints, samples)


def _compare_taints(
    group: NodeGroup, plan: GroupPlan, declared: Sequence[Taint], samples: Sequence[Node]
) -> None:
    """Warn where the Nodes' taints differ from those that the autoscaler expects of the next."""
    for taint in group.spec.node_template.taints:
        if lacking := [node.name for node in samples if taint not in node.spec.taints]:
            plan.warn(
                f"{wording.listed(lacking, 3)}: no taint {taint.key}, which spec.nodeTemplate only"
                " describes: set it in the MachineDeployment's bootstrap template",
                "TaintsMissing",
            )
    ready = [node for node in samples if node.ready]
    if not (ready and group.spec.scaling):
        return
    expected = {each.key for each in (*declared, *group.spec.node_template.taints)}
    if unexpected := [
        taint.key
        for taint in ready[0].spec.taints
        if taint.effect != "PreferNoSchedule" and all(taint in x.spec.taints for x in ready)
        if not (taint.key in expected or is_transient_taint(taint.key))
    ]:
        plan.warn(
            f"every node has the taint {wording.listed(unexpected, 3)}: if new nodes get it too,"
            " add it to spec.nodeTemplate.taints, or the group grows for pods that it repels",
            "TaintsUndeclared",
        )


def _annotation(deployment: MachineDeployment, key: str) -> str:
    return deployment.metadata.annotations.get(CAPACITY_PREFIX + key, "").strip()


def _entries(deployment: MachineDeployment, key: str) -> Iterator[str]:
    return filter(None, map(str.strip, _annotation(deployment, key).split(",")))


def _bad(deployment: MachineDeployment, key: str, problem: str) -> BadInput:
    where = f"annotation {CAPACITY_PREFIX}{key} of MachineDeployment {deployment.key}"
    return BadInput(f"{where}: {problem}")
