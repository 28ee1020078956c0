"""What a group's spec says of its nodes, with no need of the cloud."""

import contextlib
import hashlib
import re
from collections.abc import Iterator

import msgspec

from elbowroom.api.nodegroup import (
    GROUP_LABEL,
    MAX_REPLICAS,
    NodeGroup,
    NodeTemplate,
    Repair,
    Rollout,
    cidr_problem,
)
from elbowroom.kube import quantity
from elbowroom.kube.errors import BadInput
from elbowroom.kube.selectors import label_problem

_MAX_PREFIX = 55
_NOT_FOR_MANY = ("kubernetes.io/hostname",)


def schema_errors(group: NodeGroup) -> Iterator[str]:
    """What the API server would refuse, for a manifest that it has not seen."""
    spec = group.spec
    if (spec.cloudstack is None) == (spec.cks is None):
        yield "spec: needs either cloudstack or cks"
    if spec.replicas is not None and not 0 <= spec.replicas <= MAX_REPLICAS:
        yield f"spec.replicas: must be from 0 to {MAX_REPLICAS}"
    for field, given, usual in (
        ("nodeTemplate", spec.node_template, NodeTemplate()),
        ("rollout", spec.rollout, Rollout()),
        ("repair", spec.repair, Repair()),
    ):
        if spec.cks and given != usual:
            yield f"spec.{field}: does not go with cks"
    limits = spec.rollout.max_surge, spec.rollout.max_unavailable
    if min(limits) < 0:
        yield "spec.rollout: maxSurge and maxUnavailable must not be below 0"
    elif not any(limits):
        yield "spec.rollout.maxUnavailable: must be above 0 if maxSurge is 0"
    if spec.scaling and spec.scaling.min > spec.scaling.max:
        yield "spec.scaling.min: must not be above max"
    if spec.cks and spec.deletion_policy != "Retain":
        yield "spec.deletionPolicy: must be Retain with cks"
    ssh = spec.cloudstack.ssh if spec.cloudstack else None
    if ssh and not ssh.source_cidrs:
        yield "spec.cloudstack.ssh.sourceCIDRs: needs at least one CIDR"
    if ssh and not 0 < ssh.first_port < 2**16:
        yield "spec.cloudstack.ssh.firstPort: must be from 1 to 65535"
    for cidr in ssh.source_cidrs if ssh else spec.cks.source_cidrs if spec.cks else ():
        if problem := cidr_problem(cidr):
            yield f"sourceCIDRs: {problem}"
    for problem in filter(None, map(cidr_problem, spec.cks.management_cidrs if spec.cks else ())):
        yield f"spec.cks.managementCIDRs: {problem}"
    for index, disk in enumerate(spec.node_template.disks):
        with contextlib.suppress(BadInput):
            if quantity.whole_gib(disk.size) > 0:
                continue
        yield f"spec.nodeTemplate.disks[{index}].size: must be a size such as 200Gi"


def problems(group: NodeGroup) -> Iterator[str]:
    """What the CRD's schema cannot judge."""
    template = group.spec.node_template
    if label_problem(GROUP_LABEL, group.name):
        yield "metadata.name: must fit a label's value, which has at most 63 characters"
    for key, value in template.labels.items():
        if problem := label_problem(key, value):
            yield f"spec.nodeTemplate.labels: {problem}"
        elif key in _NOT_FOR_MANY:
            yield f"spec.nodeTemplate.labels: {key} is each node's own"
    seen = set()
    for index, taint in enumerate(template.taints):
        if problem := label_problem(taint.key, taint.value):
            yield f"spec.nodeTemplate.taints[{index}]: {problem}"
        elif (taint.key, taint.effect) in seen:
            yield f"spec.nodeTemplate.taints[{index}]: repeats {taint.key}:{taint.effect}"
        seen.add((taint.key, taint.effect))
    extra = group.spec.cloudstack.user_data if group.spec.cloudstack else ""
    if extra.strip() and not extra.lstrip("\ufeff \t\r\n").startswith("#"):
        yield "spec.cloudstack.userData: must be plain text that starts with #cloud-config or #!"


def name_prefix(group: NodeGroup) -> str:
    """A VM's name is a host name that starts with a letter."""
    name = re.sub(r"[^a-z0-9]+", "-", group.name)
    return (name if name[0].isalpha() else f"n{name}")[:_MAX_PREFIX].rstrip("-") + "-"


def revision(group: NodeGroup) -> str:
    """A hash of every setting that would make a new node differ.

    A node with another hash is replaced. So a field that is added to `NodeTemplate` or `Taint` must
    leave the hash of existing specs as it is: tests/formats has the released values.
    """
    cloud = group.spec.cloudstack
    assert cloud
    parts = (
        group.spec.node_template,
        cloud.service_offering,
        cloud.template,
        cloud.ssh_key_pair,
        cloud.user_data,
        sorted(cloud.affinity_groups),
        cloud.root_disk_size,
        cloud.provider_id_prefix,
    )
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:10]
