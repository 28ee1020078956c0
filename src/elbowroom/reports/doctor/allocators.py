"""Who gives nodes their blocks: exactly one program must, and it must be able to start."""

from collections.abc import Iterator

from elbowroom.api.podrange import ALL_POD_RANGES, POD_RANGES
from elbowroom.cluster import components, wording
from elbowroom.cluster.components import COMPONENT_DEPLOYMENTS, COMPONENT_PODS, KUBEADM_CONFIG
from elbowroom.ipam.model import address_capacity, cluster_network, controller_manager
from elbowroom.ipam.model.cluster_network import ANOTHER_ALLOCATOR
from elbowroom.kube.cidr import parse_list, parse_valid
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.taints import Taint, admits
from elbowroom.reports.doctor import network_settings
from elbowroom.reports.doctor.check import RANGES, CheckContext, Results, check, not_ready
from elbowroom.reports.doctor.finding import Finding, error, named, warning

API_ADDRESS = "KUBERNETES_SERVICE_HOST"
# Either leads a pod past the `kubernetes` Service.
DIRECT_ROUTES = (API_ADDRESS, "KUBECONFIG")
TURN_OFF = (
    "set --allocate-node-cidrs=false on every kube-controller-manager replica, and with kubeadm"
    " in controllerManager.extraArgs of kubeadm-config too; no node loses its podCIDR"
)

_DUPLICATES = "so two nodes can get the same addresses"
_NEW_NODE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable")


def _ours_are_meant_to_serve(facts: CheckContext) -> list[str]:
    return [
        each.key
        for each in facts.declared_ranges
        if not (each.foreign or each.terminating or each.disabled)
    ]


@check(
    "for two allocators",
    *RANGES,
    COMPONENT_PODS,
    COMPONENT_DEPLOYMENTS,
    KUBEADM_CONFIG,
    cluster_network.UPSTREAM_LEASES,
    cluster_network.OUR_LEASES,
)
def rivals(facts: CheckContext) -> Results:
    snapshot = facts.snapshot
    ours = wording.listed(_ours_are_meant_to_serve(facts), 3)
    upstream = next(cluster_network.upstream_controllers(snapshot), None)
    leases = sorted(cluster_network.our_allocators(snapshot), key=lambda lease: lease.key)
    built_in = [
        each
        for each in controller_manager.settings_of(snapshot)
        if controller_manager.allocates(each.flags)
    ]
    for settings in built_in if ours or upstream else ():
        other = f"the allocator of {ours}" if ours else components.NODE_IPAM_CONTROLLER
        message = f"kube-controller-manager allocates podCIDRs beside {other}, {_DUPLICATES}"
        yield error("two-allocators", settings.object, message, TURN_OFF)
    if upstream and (ours or leases):
        yield error(
            "two-allocators",
            upstream.object,
            f"node-ipam-controller allocates podCIDRs beside Elbowroom, {_DUPLICATES}",
            "scale node-ipam-controller to zero, and keep its CRD and your ClusterCIDRs",
        )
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
def dormant_rivals(facts: CheckContext) -> Results:
    if facts.declared_ranges:
        yield from dormant(facts)


def dormant(facts: CheckContext) -> Iterator[Finding]:
    snapshot = facts.snapshot
    if cluster_network.kubeadm_allocates(snapshot) and not controller_manager.allocating(snapshot):
        yield warning(
            "kubeadm-would-allocate",
            "ConfigMap/kube-system/kubeadm-config",
            "the next kubeadm upgrade will turn the built-in allocator back on",
            'set allocate-node-cidrs to "false" in controllerManager.extraArgs',
        )
    for cloud in components.running(snapshot, components.CLOUD_CONTROLLER_MANAGER):
        if controller_manager.allocates(cloud.flags):
            yield warning(
                "cloud-may-allocate",
                f"Pod/{cloud.pod}",
                "it runs with --allocate-node-cidrs, with which some providers allocate podCIDRs",
                "set --allocate-node-cidrs=false or, if routes need it, --controllers=*,-nodeipam",
            )


@check("the built-in allocator's range", ALL_NODES, COMPONENT_PODS, KUBEADM_CONFIG)
def built_in_range(facts: CheckContext) -> Results:
    settings = controller_manager.allocating(facts.snapshot)
    range = next((each for each in facts.ranges if each.kind == address_capacity.BUILT_IN), None)
    if not (settings and range and range.family_ranges):
        return
    cidrs = parse_list(settings.flags["cluster-cidr"])
    for node in facts.nodes.values():
        if objection := controller_manager.startup_error(cidrs, parse_valid(node.pod_cidrs)):
            yield error(
                "block-outside-cluster-cidr",
                named("Node", node),
                f"{objection}, so kube-controller-manager will exit at its next start",
                "drain and delete the Node, or change --cluster-cidr, or move to PodRanges",
            )


@check("that the operator can start on a new node", *RANGES, COMPONENT_DEPLOYMENTS)
def bootstrap(facts: CheckContext) -> Results:
    if _ours_are_meant_to_serve(facts):
        yield from operator_pod(facts)


def operator_pod(facts: CheckContext) -> Iterator[Finding]:
    proxies = network_settings.kube_proxies(facts.snapshot)
    proxy_waits = any(each.mode == "NodeCIDR" for each in proxies)
    for operator in components.deployed(facts.snapshot, components.OPERATOR):
        if "addresses" not in operator.flags.get("parts", "addresses"):
            continue
        pod = operator.workload.spec.template.spec
        lacks = [] if pod.host_network else ["hostNetwork: true"]
        lacks += [
            f"a toleration of {key}"
            for key in _NEW_NODE_TAINTS
            if not admits([Taint(key, "NoSchedule")], pod.tolerations)
        ]
        direct = any(each.name in DIRECT_ROUTES for each in operator.container.env)
        if proxy_waits and not direct and "kubeconfig" not in operator.flags:
            lacks.append(f"the API server's real address in {API_ADDRESS}")
        if lacks:
            yield warning(
                "allocator-needs-pod-network",
                operator.object,
                "the operator allocates podCIDRs, but cannot run on a node that has none",
                f"give its pod {', '.join(lacks)}",
            )


CHECKS = (rivals, dormant_rivals, built_in_range, bootstrap)
