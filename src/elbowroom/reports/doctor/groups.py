"""Checks what stops a NodeGroup from scaling up or down."""

from collections import Counter

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NodeGroup
from elbowroom.api.nodegroup_status import IN_PROGRESS_REASONS
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.cluster import components, wording
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.templates import ALL_DEPLOYMENTS
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.reports.doctor.check import (
    CheckContext,
    Results,
    check,
    current_condition,
    not_ready,
)
from elbowroom.reports.doctor.finding import Finding, error, named, warning
from elbowroom.reports.group_fixes import fix_for
from elbowroom.scheduling import budgets, pods, surge

_CCM_PREFIX = "external-cloudstack://"
# A group has these reasons briefly whenever a new node registers.
_TRANSIENT_REASONS = ("AwaitingPodBlock", "NodesNotReady")


def _groups(ctx: CheckContext) -> list[NodeGroup]:
    return sorted(ctx.snapshot[ALL_NODE_GROUPS], key=lambda group: group.name)


@check("node groups", ALL_NODE_GROUPS)
def conditions_of_groups(ctx: CheckContext) -> Results:
    for group in _groups(ctx):
        for problem in template.schema_errors(group) if ctx.snapshot.is_preview(group) else ():
            raise BadInput(f"NodeGroup {group.name}: {problem}")
        name, conditions = named("NodeGroup", group), group.status.conditions
        ready = not_ready(group, conditions)
        if ready and ready.reason not in IN_PROGRESS_REASONS:
            transient = ready.reason in _TRANSIENT_REASONS and not ctx.has_lasted(
                ready.last_transition_time
            )
            if not transient:
                fix = _fix(group, ready.reason)
                yield error("group-not-ready", name, f"{ready.reason}: {ready.message}", fix)
        found = current_condition(group, conditions, "Warning")
        # A user may list an external VM only to get an SSH port for it.
        harmless = found and found.reason == "ExternalNodeNotJoined" and "; " not in found.message
        if found and found.status == "True" and not harmless:
            fix = _fix(group, found.reason)
            yield warning("group-warning", name, f"{found.reason}: {found.message}", fix)


def _fix(group: NodeGroup, reason: str) -> str:
    """A finding's fix is a phrase, with no capital and no full stop."""
    text = fix_for(group, reason).removesuffix(".")
    return text[0].lower() + text[1:]


@check("groups' maximums against the addresses", *scale_up_limits.QUERIES)
def maximums(ctx: CheckContext) -> Results:
    groups = [x for x in _groups(ctx) if scale_up_limits.largest_size(x) and not x.terminating]
    if not groups or ALL_NODES in ctx.snapshot.unknown:
        return
    limits = scale_up_limits.ScaleUpLimits(ctx.snapshot)
    if limits.ipam.unknown:
        yield f"cannot check groups' maximums against pod blocks: {limits.ipam.unknown}"
    unserved = Counter(node.metadata.labels.get(GROUP_LABEL) for node in limits.without_pod_cidr)
    within = []
    for group in groups:
        remaining = limits.addresses_for(group)
        if remaining.count is None or remaining.limit is None:
            continue
        reach = scale_up_limits.size_of(group) - unserved[group.name] + remaining.count
        if reach >= (most := scale_up_limits.largest_size(group)):
            within.append(group)
        else:
            message = f"it may have {most:,} nodes, but there are addresses for {reach:,}"
            yield _beyond_addresses(group, f"{message}: {remaining.limit.reason}")
    # Each of these groups fits alone, but they may share a range or a network.
    for group in within:
        for _ in range(scale_up_limits.largest_size(group) - scale_up_limits.size_of(group)):
            if obstacle := limits.blocker(group):
                names = wording.listed([each.name for each in within])
                message = f"there are too few addresses for all of {names} at their maximums"
                yield _beyond_addresses(group, f"{message}: {obstacle.reason}")
                break
            limits.add(group)


def _beyond_addresses(group: NodeGroup, message: str) -> Finding:
    field = "spec.scaling.max" if group.spec.scaling else "spec.replicas"
    fix = f"add addresses (`elbowroom plan --add-nodes N` prints how), or lower {field}"
    return warning("group-beyond-addresses", named("NodeGroup", group), message, fix)


@check("how groups join nodes", ALL_NODE_GROUPS, ALL_NODES, components.COMPONENT_PODS)
def joining(ctx: CheckContext) -> Results:
    controllers = components.running(ctx.snapshot, components.CLOUD_CONTROLLER_MANAGER)
    controlled = any(x.flags.get("cloud-provider") == "external-cloudstack" for x in controllers)
    # The operator may manage a CKS cluster other than the one that it runs in.
    here = [
        group.name
        for group in _groups(ctx)
        if traits_of(group).manages_cluster
        and any(member.name in ctx.nodes for member in group.status.members)
    ]
    for group in _groups(ctx):
        name, traits = named("NodeGroup", group), traits_of(group)
        if traits.creates_vms and here:
            yield error(
                "group-joins-cks",
                name,
                f"it joins nodes to a cluster that CKS manages (NodeGroup {here[0]}), so CKS"
                " miscounts them, and a cluster in Alert never recovers",
                f"remove this group's nodes, and scale up {here[0]} instead",
            )
        if traits.creates_vms and controlled and traits.provider_id_prefix != _CCM_PREFIX:
            yield error(
                "group-provider-id",
                name,
                f"CloudStack's cloud controller runs, and misreads ids that start with"
                f" {traits.provider_id_prefix}",
                f"set spec.cloudstack.providerIDPrefix to {_CCM_PREFIX}",
            )


@check("that groups' nodes can be drained", ALL_NODES, ALL_PODS, budgets.BUDGETS, ALL_DEPLOYMENTS)
def drains(ctx: CheckContext) -> Results:
    members = {name for name, node in ctx.nodes.items() if GROUP_LABEL in node.metadata.labels}
    pdbs, surges = budgets.DisruptionBudgets(ctx.snapshot), surge.Surges(ctx.snapshot)
    for pod in ctx.pods:
        role = pods.role(pod, ctx.snapshot.trust)
        if pod.spec.node_name not in members or role is not pods.PodRole.WORKLOAD:
            continue
        found = pdbs.selecting(pod)
        if len(found) > 1:
            why = f"it shares pods with {found[1].name}, and a pod of two budgets cannot be evicted"
            fix = "narrow the selectors, so that each pod has one budget"
        elif found and found[0].blocks_all_evictions:
            status = found[0].status
            if status.desired_healthy == status.expected_pods and surges.is_replaced_first(pod):
                continue
            why = "it allows no eviction even while all its pods are healthy"
            fix = "allow one pod to be unavailable, or run one more replica"
        else:
            continue
        message = f"{why}, so a node group can neither remove nor replace their nodes"
        yield warning("budget-blocks-drain", named("PodDisruptionBudget", found[0]), message, fix)


@check("pods that a drain has released", ALL_PODS)
def released_pods(ctx: CheckContext) -> Results:
    for pod in ctx.snapshot[ALL_PODS]:
        metadata = pod.metadata
        if surge.FINALIZER in metadata.finalizers and ctx.has_lasted(metadata.deletion_timestamp):
            message = f"it is deleted, but the operator has not removed {surge.FINALIZER}"
            fix = "check that the operator runs, and read the pod's SurgeFailed Events"
            yield warning("released-pod-terminating", named("Pod", pod), message, fix)
