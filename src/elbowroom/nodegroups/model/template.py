"""Validates a NodeGroup's spec, and derives its nodes' name prefix and revision."""

import contextlib
import hashlib
import re
from collections.abc import Iterator

import msgspec

from elbowroom.api.consolidation import COST_PATTERN, MAX_NODES_RULE, PERCENT_PATTERN
from elbowroom.api.nodegroup import CONSOLIDATED_BY_US, GROUP_LABEL, MAX_REPLICAS, NodeGroup
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import HOSTNAME_LABEL
from elbowroom.kube.selectors import label_problem
from elbowroom.nodegroups.providers import validation
from elbowroom.nodegroups.providers.traits import traits_of

_MAX_PREFIX = 55


def schema_errors(group: NodeGroup) -> Iterator[str]:
    """Yield what the API server would refuse, for a manifest that it has not seen."""
    spec = group.spec
    yield from validation.schema_errors(spec)
    if spec.replicas is not None and not 0 <= spec.replicas <= MAX_REPLICAS:
        yield f"spec.replicas: must be from 0 to {MAX_REPLICAS}"
    limits = spec.rollout.max_surge, spec.rollout.max_unavailable
    if min(limits) < 0:
        yield "spec.rollout: maxSurge and maxUnavailable must not be below 0"
    elif not any(limits):
        yield "spec.rollout.maxUnavailable: must be above 0 if maxSurge is 0"
    if spec.scaling and spec.scaling.min > spec.scaling.max:
        yield "spec.scaling.min: must not be above max"
    if spec.hourly_cost and not re.fullmatch(COST_PATTERN, spec.hourly_cost):
        yield 'spec.hourlyCost: must be a number in quotes, such as "0.12"'
    if spec.scaling and (consolidation := spec.scaling.consolidation):
        if spec.scaling.by != "Elbowroom":
            yield f"spec.scaling.consolidation: {CONSOLIDATED_BY_US}"
        most = consolidation.max_nodes
        if most < 0 if isinstance(most, int) else not re.fullmatch(PERCENT_PATTERN, most):
            yield f"spec.scaling.consolidation.maxNodes: {MAX_NODES_RULE}"
    for index, disk in enumerate(spec.node_template.disks):
        with contextlib.suppress(BadInput):
            if quantity.whole_gib(disk.size) > 0:
                continue
        yield f"spec.nodeTemplate.disks[{index}].size: must be a size such as 200Gi"


def spec_problems(group: NodeGroup) -> Iterator[str]:
    """Yield the mistakes that the CRD's rules cannot find."""
    template = group.spec.node_template
    if label_problem(GROUP_LABEL, group.name):
        yield "metadata.name: must fit a label's value, which has at most 63 characters"
    for key, value in template.labels.items():
        if problem := label_problem(key, value):
            yield f"spec.nodeTemplate.labels: {problem}"
        elif key == HOSTNAME_LABEL:
            yield f"spec.nodeTemplate.labels: {key} differs for each node, and cannot be set"
    seen = set()
    for index, taint in enumerate(template.taints):
        if problem := label_problem(taint.key, taint.value):
            yield f"spec.nodeTemplate.taints[{index}]: {problem}"
        elif (taint.key, taint.effect) in seen:
            yield f"spec.nodeTemplate.taints[{index}]: repeats {taint.key}:{taint.effect}"
        seen.add((taint.key, taint.effect))
    yield from validation.problems(group.spec)


def name_prefix(group: NodeGroup) -> str:
    """Return the prefix of the group's VM names: a host name that starts with a letter."""
    name = re.sub(r"[^a-z0-9]+", "-", group.name)
    return (name if name[0].isalpha() else f"n{name}")[:_MAX_PREFIX].rstrip("-") + "-"


def revision(group: NodeGroup) -> str:
    """Hash every setting that would make a new node differ. Empty if Elbowroom rolls no nodes.

    A node with another hash is replaced. So a field that is added to `NodeTemplate` or `Taint` must
    leave the hash of existing specs as it is: tests/formats has the released values.
    """
    if not (settings := traits_of(group).revision_settings):
        return ""
    parts = (group.spec.node_template, *settings)
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:10]
