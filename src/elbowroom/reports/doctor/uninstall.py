"""Checks what would break if Elbowroom were removed now, and says what to do first."""

from collections.abc import Iterator
from typing import Any

from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS, CLUSTER_CIDRS
from elbowroom.api.clustercidr import FINALIZER as CLUSTER_CIDR_FINALIZER
from elbowroom.api.common import GROUP
from elbowroom.api.consolidation import CANDIDATE_COST, CANDIDATE_TAINT, DELETION_COST, is_tainted
from elbowroom.api.diskpool import DRIVER
from elbowroom.api.diskvolume import ALL_DISK_VOLUMES
from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.api.nodestorage import ALL_NODE_STORAGES
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.api.scaler import ALL_SCALERS
from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.cluster import wording
from elbowroom.ipam.model import address_capacity, controller_manager, node_ipam_controller
from elbowroom.ipam.model.ranges import Range
from elbowroom.kube.cidr import parse_valid
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_CLAIMS, ALL_PERSISTENT_VOLUMES, ALL_STORAGE_CLASSES
from elbowroom.kube.resource import Query
from elbowroom.nodegroups.cluster_cache import CORDONED
from elbowroom.nodegroups.model import releases
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.reports.doctor import allocators, placeholders
from elbowroom.reports.doctor.check import RANGES, CheckContext, Results, check
from elbowroom.reports.doctor.finding import Finding, error, named, warning
from elbowroom.scheduling.placement import AWAITING_ZONES

_MAY_HAVE_FINALIZERS: tuple[Query[Any], ...] = (
    ALL_POD_RANGES,
    ALL_CLUSTER_CIDRS,
    ALL_NODE_GROUPS,
    ALL_DISK_VOLUMES,
    ALL_VOLUME_MOVES,
    ALL_CLAIMS,
    ALL_PERSISTENT_VOLUMES,
    ALL_PODS,
)


@check("volumes", ALL_PERSISTENT_VOLUMES, ALL_DISK_VOLUMES, ALL_NODE_STORAGES, ALL_STORAGE_CLASSES)
def volumes(ctx: CheckContext) -> Results:
    snapshot = ctx.snapshot
    specs = {each.name: each.spec for each in snapshot[ALL_DISK_VOLUMES] if each.spec.node}
    for volume in snapshot[ALL_PERSISTENT_VOLUMES]:
        if volume.spec.csi is None or volume.spec.csi.driver != DRIVER:
            continue
        spec = specs.pop(volume.spec.csi.volume_handle, None)
        claim = f" of claim {volume.spec.claim_ref.key}" if volume.spec.claim_ref else ""
        place = f" in group {spec.volume_group} on node {spec.node}" if spec else ""
        yield error(
            "uninstall-volume",
            named("PersistentVolume", volume),
            f"the volume{claim} could not be remounted, expanded or wiped; its data stays{place}",
            "copy the data to another class and delete the claim; or set the policy Retain and"
            " serve the logical volume as a `local` PersistentVolume; or, if it came from TopoLVM,"
            " run `elbowroom disks adopt --from topolvm --undo`",
        )
    left: dict[str, list[str]] = {x.name: [*x.status.orphans] for x in snapshot[ALL_NODE_STORAGES]}
    for name, spec in specs.items():
        left.setdefault(spec.node, []).append(name)
    for node, names in left.items():
        if names:
            yield warning(
                "uninstall-logical-volumes",
                f"Node/{node}",
                f"logical volumes would stay, with their data: {wording.listed(sorted(names))}",
                "delete their snapshots or claims first, or remove them later with lvremove",
            )
    ours = [each for each in snapshot[ALL_STORAGE_CLASSES] if each.provisioner == DRIVER]
    for each in ours:
        message = "new claims of this class would wait for ever"
        fix = "delete it, or recreate it with another provisioner"
        yield warning("uninstall-class", named("StorageClass", each), message, fix)
    if ours:
        yield "cannot see the scheduler's configuration: first remove any Elbowroom extender there"


@check("volume moves", ALL_VOLUME_MOVES)
def moves(ctx: CheckContext) -> Results:
    for move in ctx.snapshot[ALL_VOLUME_MOVES]:
        if not move.finished:
            message = "it has not finished, so its pods could stay stopped"
            fix = "wait for it, or delete it while the operator runs"
            yield error("uninstall-move", named("VolumeMove", move), message, fix)


@check("released pods", ALL_PODS)
def released_pods(ctx: CheckContext) -> Results:
    for pod in releases.released_among(ctx.snapshot[ALL_PODS]):
        message = "a drain has released it from its ReplicaSet, so it would stay as an extra pod"
        fix = "wait up to 10 minutes while the operator runs; or afterwards, delete it once a new"
        fix += " pod is Ready, and remove its finalizer"
        yield warning("uninstall-released-pod", named("Pod", pod), message, fix)


@check("cordons and taints", ALL_NODES)
def marked_nodes(ctx: CheckContext) -> Results:
    for name, node in ctx.nodes.items():
        if node.spec.unschedulable and CORDONED in node.metadata.annotations:
            message = "a drain has cordoned it, and it would stay cordoned"
            fix = f"wait for the drain; or once the operator has stopped, `kubectl uncordon {name}`"
            yield warning("uninstall-node-marked", named("Node", node), message, fix)
        if is_tainted(node):
            message = f"its taint {CANDIDATE_TAINT} would stay, and new pods would avoid it"
            message += f"; its pods would keep the annotation {DELETION_COST}: {CANDIDATE_COST}"
            fix = "remove spec.scaling.consolidation while the operator runs; or afterwards,"
            fix += f" `kubectl taint node {name} {CANDIDATE_TAINT}-` and remove that annotation"
            yield warning("uninstall-node-marked", named("Node", node), message, fix)
        if any(each.key == AWAITING_ZONES for each in node.spec.taints):
            message = f"its taint {AWAITING_ZONES} would stay, and it would get no pod"
            fix = "wait up to five minutes while the operator runs; or afterwards,"
            fix += f" `kubectl taint node {name} {AWAITING_ZONES}-`"
            yield warning("uninstall-node-marked", named("Node", node), message, fix)


@check("pod ranges", *address_capacity.BASE_QUERIES)
def addresses(ctx: CheckContext) -> Results:
    ours = [each for each in ctx.declared_ranges if not each.foreign]
    if not ours or ctx.ipam.cni_ignores_blocks:
        return
    cidrs = controller_manager.cluster_cidrs(ctx.snapshot)
    if not controller_manager.allocating(ctx.snapshot):
        yield error(
            "uninstall-no-allocator",
            ours[0].key,
            "nothing would give new nodes a podCIDR, so they would never become Ready",
            "when the operator has stopped, set --allocate-node-cidrs=true and one range as"
            " --cluster-cidr on kube-controller-manager and in kubeadm-config; the nodes whose"
            " podCIDR is outside that range must be drained and joined again first",
        )
    if ctx.blocks and not cidrs:
        yield "cannot check for nodes outside the built-in allocator's range: it was not seen"
    otherwise = allocators.other_cluster_cidr(ctx, cidrs)
    for node in ctx.nodes.values() if cidrs else ():
        if problem := controller_manager.startup_error(cidrs, parse_valid(node.pod_cidrs)):
            yield error(
                "uninstall-node-outside-range",
                named("Node", node),
                f"{problem}, so kube-controller-manager would exit once it allocates again",
                "disable the ranges, drain and delete the Node, and join it again afterwards"
                + otherwise,
            )


@check("the way back to node-ipam-controller", *RANGES, ALL_NODES)
def cluster_cidrs(ctx: CheckContext) -> Results:
    ranges = [x for x in ctx.declared_ranges if x.kind == CLUSTER_CIDRS.kind and not x.foreign]
    nodes = [node for node in ctx.nodes.values() if ranges and node.pod_cidrs]
    for node in nodes:
        yield from _upstream_startup_errors(ranges, node)
    for range, block, names in node_ipam_controller.shared_blocks(ranges, nodes):
        yield warning(
            "uninstall-shared-block",
            range.key,
            f"its block {block} holds the smaller blocks of {wording.listed(names)}: once one of"
            f" them is deleted, node-ipam-controller could give {block} to a new node",
            "if you go back to node-ipam-controller, first add a ClusterCIDR that selects those"
            " nodes and has their size of block, or drain and delete them",
        )


def _upstream_startup_errors(ranges: list[Range], node: Node) -> Iterator[Finding]:
    if not node_ipam_controller.owning_range(ranges, node):
        edited = node_ipam_controller.edited_owning_range(ranges, node)
        cause = f" (it skips {edited.key}, whose spec was changed)" if edited else ""
        yield error(
            "uninstall-node-outside-cluster-cidrs",
            named("Node", node),
            f"no ClusterCIDR that node-ipam-controller selects for it holds"
            f" {wording.listed(list(node.pod_cidrs))}{cause}: v0.2.0 would exit at start, and later"
            " versions could allocate the addresses twice",
            "if you go back to node-ipam-controller, first add a ClusterCIDR that selects the"
            " node and holds its blocks, or drain and delete the Node",
        )
    elif crash := node_ipam_controller.panic_cause(ranges, node):
        range, block = crash
        yield error(
            "uninstall-cluster-cidr-lacks-family",
            named("Node", node),
            f"node-ipam-controller v0.2.0 would look for {block} in {range.key} first, and crash"
            f" at start because that has no {block.family}",
            "if you go back to node-ipam-controller, first add a ClusterCIDR that holds the node's"
            f" blocks and selects it by more labels than {range.name}, or drain and delete"
            " the Node",
        )


@check("finalizers", *_MAY_HAVE_FINALIZERS)
def finalizers(ctx: CheckContext) -> Results:
    upstreams = {each.key for each in ctx.declared_ranges if each.foreign}
    for query in _MAY_HAVE_FINALIZERS:
        for item in ctx.snapshot[query]:
            name = named(query.resource.kind, item)
            held = [
                each
                for each in item.metadata.finalizers
                if each.partition("/")[0].endswith(GROUP)
                or (each == CLUSTER_CIDR_FINALIZER and name not in upstreams)
            ]
            if held:
                what = "it, or its CRD," if query.resource.group else "it"
                message = f"its finalizer {held[0]} would make deleting {what} hang"
                fix = "once the operator has stopped, remove the finalizer with `kubectl edit`"
                yield warning("uninstall-finalizer", name, message, fix)


@check("node groups", ALL_NODE_GROUPS)
def machines(ctx: CheckContext) -> Results:
    for group in ctx.snapshot[ALL_NODE_GROUPS]:
        name, members = named("NodeGroup", group), group.status.members
        own = [member.name for member in members if not member.external]
        count = max(len(own), group.status.replicas or 0)
        ports = sum(member.ssh_port is not None for member in members)
        if traits_of(group).creates_vms and (count or ports):
            vms, rules = wording.counted(count, "VM"), wording.counted(ports, "SSH port")
            message = f"{vms} and the rules of {rules} would stay in CloudStack, unmanaged"
            fix = "to remove them, scale the group to 0 while the operator runs"
            if group.spec.deletion_policy == "Delete":
                message += "; but deleting the group while the operator runs destroys the VMs"
                fix += "; to keep them, set deletionPolicy: Retain first"
            yield warning("uninstall-vms", name, message, fix)
        if group.spec.scaling:
            fix = "set the size that you want to keep"
            if group.spec.scaling.by == "ClusterAutoscaler":
                fix += ", and stop cluster-autoscaler, whose externalgrpc provider would be gone"
            yield warning("uninstall-scaling", name, "it would no longer be autoscaled", fix)


@check("placeholders and scalers", ALL_HEADROOMS, ALL_SCALERS, ALL_PODS, ALL_NODES)
def headroom(ctx: CheckContext) -> Results:
    owners = {named("Headroom", each) for each in ctx.snapshot[ALL_HEADROOMS]}
    with_pods = placeholders.by_owner(ctx, ctx.placeholders)
    owners |= {x for x in with_pods if x.startswith("Headroom/")}
    for owner in owners:
        message = "its placeholders would stay at their last count, and keep their nodes"
        fix = "delete the Headroom: its Deployments and its PriorityClass go with it"
        yield warning("uninstall-placeholders", owner, message, fix)
    for scaler in ctx.snapshot[ALL_SCALERS]:
        target = scaler.spec.target
        yield warning(
            "uninstall-scaling",
            named("ProportionalScaler", scaler),
            f"{target.kind} {target.name} would keep its present replicas as the cluster changes",
            "set its replicas yourself, or hand it to cluster-proportional-autoscaler",
        )
