"""Checks the provider's part of a NodeGroup's spec, with no I/O."""

from collections.abc import Iterable, Iterator

from elbowroom.api.nodegroup import (
    NEEDS_DISK_OFFERING,
    NO_DISK_OFFERING,
    NO_MOVES_WITH_CKS,
    NOT_WITH_CLUSTER_API,
    ONE_PROVIDER,
    RETAIN_WITH_CLUSTER_API,
    NodeGroupSpec,
    NodeTemplate,
    Repair,
    Rollout,
    cidr_problem,
)


def schema_errors(spec: NodeGroupSpec) -> Iterator[str]:
    """Yield what the CRD's rules about providers would refuse."""
    if sum(each is not None for each in (spec.cloudstack, spec.cks, spec.cluster_api)) != 1:
        yield f"spec: {ONE_PROVIDER}"
    if spec.cloudstack and not all(disk.disk_offering for disk in spec.node_template.disks):
        yield f"spec.nodeTemplate: {NEEDS_DISK_OFFERING}"
    if spec.cluster_api:
        if spec.rollout != Rollout():
            yield f"spec.rollout: {NOT_WITH_CLUSTER_API}"
        if spec.repair != Repair():
            yield f"spec.repair: {NOT_WITH_CLUSTER_API}"
        if spec.deletion_policy != "Retain":
            yield f"spec.deletionPolicy: {RETAIN_WITH_CLUSTER_API}"
        if any(disk.disk_offering for disk in spec.node_template.disks):
            yield f"spec.nodeTemplate: {NO_DISK_OFFERING}"
    if spec.cloudstack and (ssh := spec.cloudstack.ssh):
        if not ssh.source_cidrs:
            yield "spec.cloudstack.ssh.sourceCIDRs: needs at least one CIDR"
        if not 0 < ssh.first_port < 2**16:
            yield "spec.cloudstack.ssh.firstPort: must be from 1 to 65535"
        yield from _cidr_errors("spec.cloudstack.ssh.sourceCIDRs", ssh.source_cidrs)
    if spec.cks:
        for field, given, default in (
            ("nodeTemplate", spec.node_template, NodeTemplate()),
            ("rollout", spec.rollout, Rollout()),
            ("repair", spec.repair, Repair()),
        ):
            if given != default:
                yield f"spec.{field}: does not go with cks"
        if spec.deletion_policy != "Retain":
            yield "spec.deletionPolicy: must be Retain with cks"
        if spec.local_volumes != "Keep":
            yield f"spec.localVolumes: {NO_MOVES_WITH_CKS}"
        yield from _cidr_errors("spec.cks.sourceCIDRs", spec.cks.source_cidrs)
        yield from _cidr_errors("spec.cks.managementCIDRs", spec.cks.management_cidrs)


def problems(spec: NodeGroupSpec) -> Iterator[str]:
    """Yield the mistakes that the CRD's rules cannot find."""
    user_data = spec.cloudstack.user_data if spec.cloudstack else ""
    if user_data.strip() and not user_data.lstrip("\ufeff \t\r\n").startswith("#"):
        yield "spec.cloudstack.userData: must be plain text that starts with #cloud-config or #!"


def _cidr_errors(field: str, cidrs: Iterable[str]) -> Iterator[str]:
    return (f"{field}: {problem}" for problem in map(cidr_problem, cidrs) if problem)
