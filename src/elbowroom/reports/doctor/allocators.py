"""Checks that exactly one program allocates podCIDRs, and that this program can start."""

from collections.abc import Iterator, Sequence

from elbowroom.api.podrange import ALL_POD_RANGES, POD_RANGES
from elbowroom.cluster import components, wording
from elbowroom.cluster.components import COMPONENT_DEPLOYMENTS, COMPONENT_PODS, KUBEADM_CONFIG
from elbowroom.ipam.model import address_capacity, cluster_network, controller_manager, kube_proxy
from elbowroom.ipam.model.cluster_network import ANOTHER_ALLOCATOR
from elbowroom.ipam.model.ranges import FamilyRange
from elbowroom.kube.cidr import Block, parse_list, parse_valid, supernet
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.taints import Taint, tolerates_all
from elbowroom.reports.doctor.check import RANGES, CheckContext, Results, check, not_ready
from elbowroom.reports.doctor.finding import Finding, error, named, warning

API_ADDRESS = "KUBERNETES_SERVICE_HOST"
# Either variable lets a pod reach the API server without the `kubernetes` Service.
API_SERVER_VARIABLES = (API_ADDRESS, "KUBECONFIG")
TURN_OFF = (
    "set --allocate-node-cidrs=false on every kube-controller-manager replica, and with kubeadm"
    " in controllerManager.extraArgs of kubeadm-config too; no node loses its podCIDR"
)

_DUPLICATES = "so two nodes can get the same addresses"
_NEW_NODE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable")


def _enabled_ranges(ctx: CheckContext) -> list[str]:
    return [x.key for x in ctx.declared_ranges if not (x.foreign or x.terminating or x.disabled)]


@check(
    "for two allocators",
    *RANGES,
    COMPONENT_PODS,
    COMPONENT_DEPLOYMENTS,
    KUBEADM_CONFIG,
    cluster_network.UPSTREAM_LEASES,
    cluster_network.OUR_LEASES,
)
def two_allocators(ctx: CheckContext) -> Results:
    snapshot = ctx.snapshot
    ours = wording.listed(_enabled_ranges(ctx), 3)
    upstream = next(cluster_network.upstream_controllers(snapshot), None)
    leases = sorted(cluster_network.our_allocators(snapshot), key=lambda lease: lease.key)
    managers = controller_manager.settings_of(snapshot)
    built_in = [each for each in managers if controller_manager.allocates(each.flags)]
    for settings in built_in if ours or upstream else ():
        other = f"the allocator of {ours}" if ours else components.NODE_IPAM_CONTROLLER
        message = f"kube-controller-manager allocates podCIDRs beside {other}, {_DUPLICATES}"
        yield error("two-allocators", settings.object, message, TURN_OFF)
    if upstream and (ours or leases):
        message = f"node-ipam-controller allocates podCIDRs beside Elbowroom, {_DUPLICATES}"
        fix = "scale node-ipam-controller to zero, and keep its CRD and your ClusterCIDRs"
        yield error("two-allocators", upstream.object, message, fix)
    for lease in leases[1:]:
        yield error(
            "two-allocators",
            named("Lease", lease),
            f"a second Elbowroom operator leads beside the one that holds Lease {leases[0].key}",
            "stop one, or give both the same --namespace",
        )
    if not (built_in or upstream or leases[1:]):
        # The operator also sees an allocator that runs outside any pod, by its writes.
        for source in snapshot[ALL_POD_RANGES]:
            ready = not_ready(source, source.status.conditions)
            if ready and ready.reason == ANOTHER_ALLOCATOR:
                yield error(
                    "two-allocators", named(POD_RANGES.kind, source), ready.message, TURN_OFF
                )


@check("for allocators that may turn on", *RANGES, COMPONENT_PODS, KUBEADM_CONFIG)
def dormant_allocators(ctx: CheckContext) -> Results:
    if ctx.declared_ranges:
        yield from dormant_findings(ctx)


def dormant_findings(ctx: CheckContext) -> Iterator[Finding]:
    snapshot = ctx.snapshot
    if cluster_network.kubeadm_allocates(snapshot) and not controller_manager.allocating(snapshot):
        message = "the next kubeadm upgrade will turn the built-in allocator back on"
        fix = 'set allocate-node-cidrs to "false" in controllerManager.extraArgs'
        subject = "ConfigMap/kube-system/kubeadm-config"
        yield warning("kubeadm-would-allocate", subject, message, fix)
    for cloud in components.running(snapshot, components.CLOUD_CONTROLLER_MANAGER):
        if controller_manager.allocates(cloud.flags):
            yield warning(
                "cloud-may-allocate",
                f"Pod/{cloud.pod}",
                "it runs with --allocate-node-cidrs, with which some providers allocate podCIDRs",
                "set --allocate-node-cidrs=false or, if routes need it, --controllers=*,-nodeipam",
            )


@check("the built-in allocator's range", ALL_NODES, COMPONENT_PODS, KUBEADM_CONFIG)
def built_in_range(ctx: CheckContext) -> Results:
    settings = controller_manager.allocating(ctx.snapshot)
    range = next((each for each in ctx.ranges if each.kind == address_capacity.BUILT_IN), None)
    if not (settings and range and range.family_ranges):
        return
    cidrs = parse_list(settings.flags["cluster-cidr"])
    otherwise = other_cluster_cidr(ctx, cidrs)
    for node in ctx.nodes.values():
        if problem := controller_manager.startup_error(cidrs, parse_valid(node.pod_cidrs)):
            message = f"{problem}, so kube-controller-manager will exit at its next start"
            fix = f"drain and delete the Node, or move to PodRanges{otherwise}"
            yield error("block-outside-cluster-cidr", named("Node", node), message, fix)


def other_cluster_cidr(ctx: CheckContext, cidrs: Sequence[Block]) -> str:
    """Offer, as the end of a fix, a --cluster-cidr that holds every node, if one is safe."""
    wider = []
    for cidr in cidrs:
        blocks = [block for block, _ in ctx.blocks if block.width == cidr.width]
        outside = [block for block in blocks if not cidr.contains(block)]
        if outside and (taken := ctx.other_addresses.taken_in([cidr], outside)):
            return f". Do not widen --cluster-cidr over it: that would take in {taken}"
        wider.append(supernet([cidr, *outside]))
        if any(FamilyRange(wider[-1], block.prefix).has_too_many_blocks for block in outside):
            return ""
    for each in (wider, wider[::-1]):
        held = (parse_valid(node.pod_cidrs) for node in ctx.nodes.values())
        if not any(controller_manager.startup_error(each, blocks) for blocks in held):
            return f"; or set --cluster-cidr={','.join(map(str, each))}, which nothing else may use"
    return ""


@check("that the operator can start on a new node", *RANGES, COMPONENT_DEPLOYMENTS)
def bootstrap(ctx: CheckContext) -> Results:
    if _enabled_ranges(ctx):
        yield from bootstrap_findings(ctx)


def bootstrap_findings(ctx: CheckContext) -> Iterator[Finding]:
    proxies = kube_proxy.configured(ctx.snapshot)
    proxy_needs_cidr = any(each.mode == "NodeCIDR" for each in proxies)
    for operator in components.deployed(ctx.snapshot, components.OPERATOR):
        if "addresses" not in operator.flags.get("parts", "addresses"):
            continue
        pod = operator.workload.spec.template.spec
        missing = [] if pod.host_network else ["hostNetwork: true"]
        keys = (
            x
            for x in _NEW_NODE_TAINTS
            if not tolerates_all([Taint(x, "NoSchedule")], pod.tolerations)
        )
        missing += [f"a toleration of {key}" for key in keys]
        direct = any(each.name in API_SERVER_VARIABLES for each in operator.container.env)
        if proxy_needs_cidr and not direct and "kubeconfig" not in operator.flags:
            missing.append(f"the API server's real address in {API_ADDRESS}")
        if missing:
            message = "the operator allocates podCIDRs, but cannot run on a node that has none"
            fix = f"give its pod {', '.join(missing)}"
            yield warning("allocator-needs-pod-network", operator.object, message, fix)
