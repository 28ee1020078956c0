"""Checks the version of a cluster-autoscaler that scales Elbowroom's NodeGroups."""

import re

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.cluster import components, wording
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import warning

PROVIDER_FLAG = "cloud-provider"

# By minor version, the first patch that labels its template nodes. Later minors all do.
_FIRST_PATCH = {33: 5, 34: 4, 35: 1}
_TAG = re.compile(r":v?1\.([0-9]{1,4})\.([0-9]{1,4})(?![0-9])")


def _labels_templates(minor: int, patch: int) -> bool:
    return minor >= min(_FIRST_PATCH) and patch >= _FIRST_PATCH.get(minor, 0)


@check("the autoscaler's version", ALL_NODE_GROUPS, components.COMPONENT_DEPLOYMENTS)
def version(ctx: CheckContext) -> Results:
    with_disks = sorted(
        group.name
        for group in ctx.snapshot[ALL_NODE_GROUPS]
        if group.spec.scaling and group.spec.scaling.by == "ClusterAutoscaler"
        if group.spec.node_template.disks
    )
    found = components.deployed(ctx.snapshot, components.CLUSTER_AUTOSCALER)
    for each in found if with_disks else ():
        # An older snapshot file lacks the flag.
        if each.flags.get(PROVIDER_FLAG, "externalgrpc") != "externalgrpc":
            continue
        if not (tag := _TAG.search(each.container.image.rpartition("/")[2].partition("@")[0])):
            yield f"cannot check the version of {each.object}: its image tag has no version"
            continue
        minor, patch = map(int, tag.groups())
        if not _labels_templates(minor, patch):
            least = max(minor, min(_FIRST_PATCH))
            yield warning(
                "autoscaler-misses-new-disks",
                each.object,
                f"version 1.{minor}.{patch} assumes that a new node's disk is as full as an"
                f" existing node's, so NodeGroup {wording.listed(with_disks, 3)} does not scale up"
                " for a PVC once its disks are full",
                f"upgrade it to 1.{least}.{_FIRST_PATCH[least]}, or set spec.scaling.by: Elbowroom",
            )
