"""Node groups: what stops them from growing, and from shrinking."""

from collections import Counter

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, GROUP_LABEL, NodeGroup
from elbowroom.api.nodegroup_status import UNDER_WAY
from elbowroom.autoscaling.model import scale_up_limits
from elbowroom.cluster import components, wording
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.nodegroups.model import template
from elbowroom.nodegroups.providers.traits import traits_of
from elbowroom.reports.doctor import budgets
from elbowroom.reports.doctor.check import CheckContext, Results, check, current, not_ready
from elbowroom.reports.doctor.finding import Finding, error, named, warning
from elbowroom.scheduling import pods

_CLOUD_CONTROLLERS_PREFIX = "external-cloudstack://"
# Every node passes through these just after it has registered.
_PASSING = ("AwaitingPodBlock", "NodesNotReady")


def _groups(facts: CheckContext) -> list[NodeGroup]:
    return sorted(facts.snapshot[ALL_NODE_GROUPS], key=lambda group: group.name)


@check("node groups", ALL_NODE_GROUPS)
def state(facts: CheckContext) -> Results:
    for group in _groups(facts):
        for problem in template.schema_errors(group) if facts.snapshot.is_preview(group) else ():
            raise BadInput(f"NodeGroup {group.name}: {problem}")
        name, conditions = named("NodeGroup", group), group.status.conditions
        fix = f"`kubectl describe nodegroup {group.name}` shows its Events and each of its VMs"
        ready = not_ready(group, conditions)
        if ready and ready.reason not in UNDER_WAY:
            brief = ready.reason in _PASSING and not facts.has_lasted(ready.last_transition_time)
            if not brief:
                yield error("group-not-ready", name, f"{ready.reason}: {ready.message}", fix)
        note = current(group, conditions, "Warning")
        # A VM of the user's own may be listed only for its SSH port.
        harmless = note and note.reason == "ExternalNodeNotJoined" and "; " not in note.message
        if note and note.status == "True" and not harmless:
            yield warning("group-warning", name, f"{note.reason}: {note.message}", fix)


@check("groups' maximums against the addresses", *scale_up_limits.QUERIES)
def maximums(facts: CheckContext) -> Results:
    groups = [
        group
        for group in _groups(facts)
        if scale_up_limits.largest_size(group) and not group.terminating
    ]
    if not groups or ALL_NODES in facts.snapshot.unknown:
        return
    allowed = scale_up_limits.ScaleUpLimits(facts.snapshot)
    if allowed.ipam.unknown:
        yield f"cannot check groups' maximums against pod blocks: {allowed.ipam.unknown}"
    unserved = Counter(node.metadata.labels.get(GROUP_LABEL) for node in allowed.unserved)
    within = []
    for group in groups:
        room = allowed.addresses_for(group)
        if room.count is None or room.limit is None:
            continue
        reach = scale_up_limits.size_of(group) - unserved[group.name] + room.count
        if reach >= (most := scale_up_limits.largest_size(group)):
            within.append(group)
        else:
            message = f"it may have {most:,} nodes, but there are addresses for {reach:,}"
            yield _beyond(group, f"{message}: {room.limit.reason}")
    # Each of these would fit alone, but they may draw on the same addresses.
    for group in within:
        for _ in range(scale_up_limits.largest_size(group) - scale_up_limits.size_of(group)):
            if obstacle := allowed.obstacle(group):
                names = wording.listed([each.name for each in within])
                message = f"there are too few addresses for all of {names} at their maximums"
                yield _beyond(group, f"{message}: {obstacle.reason}")
                break
            allowed.add(group)


def _beyond(group: NodeGroup, message: str) -> Finding:
    field = "spec.scaling.max" if group.spec.scaling else "spec.replicas"
    fix = f"add addresses (`elbowroom plan --add-nodes N` prints a PodRange), or lower {field}"
    return warning("group-beyond-addresses", named("NodeGroup", group), message, fix)


@check("how groups join nodes", ALL_NODE_GROUPS, ALL_NODES, components.COMPONENT_PODS)
def joining(facts: CheckContext) -> Results:
    controllers = components.running(facts.snapshot, components.CLOUD_CONTROLLER_MANAGER)
    controlled = any(x.flags.get("cloud-provider") == "external-cloudstack" for x in controllers)
    # The operator may manage a CKS cluster other than the one that it runs in.
    here = [
        group.name
        for group in _groups(facts)
        if traits_of(group).manages_cluster
        and any(member.name in facts.nodes for member in group.status.members)
    ]
    for group in _groups(facts):
        name, traits = named("NodeGroup", group), traits_of(group)
        if traits.creates_vms and here:
            yield error(
                "group-joins-cks",
                name,
                f"it joins nodes to a cluster that CKS manages (NodeGroup {here[0]}), so CKS"
                " miscounts them, and a cluster in Alert never recovers",
                f"remove this group's nodes, and scale up {here[0]} instead",
            )
        if (
            traits.creates_vms
            and controlled
            and traits.provider_id_prefix != _CLOUD_CONTROLLERS_PREFIX
        ):
            yield error(
                "group-provider-id",
                name,
                f"CloudStack's cloud controller runs, and misreads ids that start with"
                f" {traits.provider_id_prefix}",
                f"set spec.cloudstack.providerIDPrefix to {_CLOUD_CONTROLLERS_PREFIX}",
            )


@check("that groups' nodes can be drained", ALL_NODES, ALL_PODS, budgets.BUDGETS)
def drains(facts: CheckContext) -> Results:
    members = {name for name, node in facts.nodes.items() if GROUP_LABEL in node.metadata.labels}
    guards = budgets.DisruptionBudgets(facts.snapshot)
    for pod in facts.pods:
        role = pods.role(pod, facts.snapshot.trust)
        if pod.spec.node_name not in members or role is not pods.PodRole.WORKLOAD:
            continue
        found = guards.selecting(pod)
        if len(found) > 1:
            why = f"it shares pods with {found[1].name}, and a pod of two budgets cannot be evicted"
            fix = "narrow the selectors, so that each pod has one budget"
        elif found and found[0].allows_nothing:
            why = "it allows no eviction even while all its pods are healthy"
            fix = "allow one pod to be unavailable, or run one more replica"
        else:
            continue
        message = f"{why}, so a node group can neither remove nor replace their nodes"
        yield warning("budget-blocks-drain", named("PodDisruptionBudget", found[0]), message, fix)


CHECKS = (state, maximums, joining, drains)
