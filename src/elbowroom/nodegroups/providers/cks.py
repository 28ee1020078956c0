"""The provider that scales the workers of a CKS cluster (`spec.cks`)."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import (
    SCALED_DOWN,
    LaunchBackoff,
    Member,
    NewNode,
    PublicAddress,
)
from elbowroom.cloudstack import catalog
from elbowroom.cloudstack.addresses import AddressCounter
from elbowroom.cloudstack.cks import audit, checks, counts, kubernetes, requests
from elbowroom.cloudstack.cks.access import ManagementServerUnknown, with_access_list
from elbowroom.cloudstack.cks.calls import CksBusy
from elbowroom.cloudstack.cks.layout import SourcesUnknown
from elbowroom.cloudstack.cks.service import CksOperation, CksService, ForeignRulesAtRisk
from elbowroom.cloudstack.cks.view import CksState, find_cluster, is_busy
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import KubernetesCluster, Network, ServiceOffering
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.model import launch_backoff, new_node, scale_down
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.providers.base import WHOLE_GROUP, Action, GroupPlan, Progress, Step
from elbowroom.nodegroups.providers.cloudstack.new_node import estimate

_AUTHOR = "operator"
# How long the operator waits for the `elbowroom cks` command that has written a journal.
_COMMAND_GRACE = timedelta(minutes=10)
# How long a VM that CKS counts may lack a Node, and still count as joining.
_JOIN_GRACE = timedelta(minutes=1)
_REMEDIES: dict[type[ConditionError], str] = {
    SourcesUnknown: ": set spec.cks.sourceCIDRs",
    ManagementServerUnknown: ": set spec.cks.managementCIDRs to its address, or to 0.0.0.0/0",
    ForeignRulesAtRisk: ": set spec.cks.setAside",
}


@dataclass
class CksObservation:
    service: CksService
    view: CksState
    new_node: NewNode | None
    free_addresses: int | None
    rules_need_repair: bool = False
    # A failure that stops any change to the cluster, though its members are still reported.
    error: ConditionError | None = None


@dataclass(frozen=True)
class _CallStep(Step):
    operation: CksOperation


@dataclass
class CksProvider:
    # Returns the client for a credentials Secret.
    connect: Callable[[str], Awaitable[CloudStackClient]]
    cluster: CachedClusterState
    nodes: NodeSteps
    _addresses: AddressCounter = field(default_factory=AddressCounter)

    async def observe(self, group: NodeGroup, progress: Progress) -> CksObservation:
        spec = group.spec.cks
        assert spec
        cloud = await self.connect(spec.credentials_secret)
        cloud = await catalog.in_project(cloud, spec.project, "spec.cks.project")
        found = await find_cluster(cloud, spec.cluster, "spec.cks.cluster")
        options = spec.source_cidrs, spec.etcd_start_port, spec.set_aside, spec.management_cidrs
        service = CksService(cloud, found.id, _AUTHOR, *options, read_nodes=self._read_nodes)
        view = await service.view()
        next_node = await self._new_node(cloud, view, group)
        free = await self._addresses.free(cloud, view.network)
        observed = CksObservation(service, view, next_node, free)
        if WHOLE_GROUP in progress.busy() or is_busy(view.cluster):
            return observed
        try:
            if await service.plan_repair(view):
                observed.rules_need_repair = True
            elif requests.start_request(view):
                observed.view = await with_access_list(cloud, view)
            elif _missing_workers(group, view):
                observed.view = await with_access_list(cloud, await service.with_nodes(view))
        except ConditionError as error:
            observed.error = error
        return observed

    def plan(
        self, group: NodeGroup, observed: CksObservation, progress: Progress, now: datetime
    ) -> GroupPlan:
        view, name = observed.view, observed.view.cluster.name
        address = PublicAddress(view.ip.ipaddress, view.ip.id) if view.ip else None
        plan = GroupPlan(_members(view, group), _setback(group, progress, now), address)
        plan.new_node, plan.free_addresses = observed.new_node, observed.free_addresses
        if self._runs_in(view.cluster):
            self._mark_joining(view, group, plan.own, now)
        for text in counts.size_mismatches(view):
            plan.warn(f"{text}: see `elbowroom cks audit {name}`", "CksMiscounts")
        entry = view.journal
        command_runs = entry and entry.author != _AUTHOR and now < entry.time + _COMMAND_GRACE
        changing = command_runs or WHOLE_GROUP in progress.busy()
        if changing or is_busy(view.cluster):
            if not any(member.phase == "Draining" for member in plan.members):
                text = "the cluster is being changed" if changing else str(CksBusy.on(view.cluster))
                plan.report(text, "Changing")
            plan.deadlines.append(now + timedelta(seconds=10))
            return plan
        if view.cluster.state != "Running":
            plan.report(_why_not_running(view), "NotRunning")
            plan.launch_blocked = plan.problems[-1]
        if view.cluster.state == "Error" and not entry:
            return plan
        if observed.rules_need_repair:
            plan.rules_pending = True
            plan.steps.append(Step("repair", WHOLE_GROUP))
            return plan
        try:
            if observed.error:
                raise observed.error
            if start := requests.start_request(view):
                operation = observed.service.prepare(view, start)
                plan.steps.append(_CallStep("repair", WHOLE_GROUP, operation))
                return plan
            for fault in audit.audit(view).all_faults if view.cluster.state == "Running" else ():
                plan.report(fault, "SSHFault")
            self._resize(group, observed, plan, progress, now)
        except ConditionError as error:
            plan.report(f"{error}{_REMEDIES.get(type(error), '')}", error.reason)
            plan.launch_blocked = plan.problems[-1]
            _cancel_drains(plan.members)
        for member in plan.counted:
            node = self.cluster.node(member.name)
            if node and node.cordoned_by_us and member.name not in progress.busy():
                plan.steps.append(Step("uncordon", member.name))
        return plan

    async def execute(self, group: NodeGroup, observed: CksObservation, step: Step) -> None:
        if isinstance(step, _CallStep):
            await observed.service.run(step.operation)
        elif step.action == "repair":
            await observed.service.repair()
        elif step.action == "uncordon":
            await self.nodes.uncordon(step.node)
        elif step.action == "drain":
            # One node's wait must not cancel the evictions on another.
            drains = (self.nodes.drain(group, name) for name in sorted(step.targets))
            for error in filter(None, await asyncio.gather(*drains, return_exceptions=True)):
                raise error

    async def release(self, group: NodeGroup) -> None:
        """A CKS cluster needs nothing to go on without its group."""

    def _runs_in(self, cluster: KubernetesCluster) -> bool:
        """Whether the operator runs in this CKS cluster, as its control nodes show."""
        deployed = CksState(cluster, Network()).deployed
        return any(self.cluster.node(vm.name.lower()) for vm in deployed[: cluster.controlnodes])

    def _mark_joining(
        self, view: CksState, group: NodeGroup, workers: list[Member], now: datetime
    ) -> None:
        """Mark new VMs that have no Node yet as Joining, or the autoscaler would add more."""
        known = {member.vm_id: member for member in group.status.members}
        for member in workers:
            last = known.get(member.vm_id)
            if self.cluster.node(member.name) or (last and not last.launching):
                continue
            seen = (last and last.created) or now.replace(microsecond=0)
            if is_busy(view.cluster) or (not view.strays and now < seen + _JOIN_GRACE):
                member.phase, member.created = "Joining", seen

    async def _read_nodes(
        self, cloud: CloudStackClient, cluster: KubernetesCluster
    ) -> dict[str, bool]:
        if self._runs_in(cluster):
            return {node.name: node.ready for node in self.cluster.nodes}
        return await kubernetes.read_nodes(cloud, cluster)

    async def _new_node(
        self, cloud: CloudStackClient, view: CksState, group: NodeGroup
    ) -> NewNode | None:
        # CKS resizes its VMs in place, so every worker has the present offering.
        offering_id = view.cluster.workerofferingid or view.cluster.serviceofferingid
        nodes = list(filter(None, (self.cluster.nodes.get(x.name.lower()) for x in view.workers)))
        offering = None if nodes else await cloud.by_id(ServiceOffering, offering_id)
        estimated = estimate(offering) if offering else None
        return new_node.describe(group.status.new_node, offering_id, nodes, estimated)

    def _resize(
        self,
        group: NodeGroup,
        observed: CksObservation,
        plan: GroupPlan,
        progress: Progress,
        now: datetime,
    ) -> None:
        view, missing = observed.view, _missing_workers(group, observed.view)
        leaving = [member for member in plan.members if member.phase == "Draining"]
        leaving.sort(key=lambda member: member.name not in group.nodes_to_remove)
        _cancel_drains(leaving[max(0, -missing) :])
        if not missing:
            plan.setback = None
            return
        if plan.setback and _backs_off(view, plan, plan.setback, now):
            return
        action: Action = "deploy" if missing > 0 else "destroy"
        if missing > 0:
            request = requests.scale_up(view, missing)
            checks.check_addresses(view, missing, observed.free_addresses)
        elif self._waits_for_reports(plan, now):
            return
        elif vm_ids := self._choose_to_remove(view, group, plan, -missing):
            request = requests.scale_without(view, vm_ids)
        else:
            return
        # Before any drain, so that a scale that would be refused evicts nothing.
        operation = observed.service.prepare(view, request)
        names = frozenset(vm.name.lower() for vm in request.destroyed)
        if names & progress.busy():
            # A running uncordon could land after the drain. Its end queues the group again.
            return
        if names and not self._are_drained(names, progress):
            plan.steps.append(Step("drain", WHOLE_GROUP, targets=names))
            return
        plan.steps.append(_CallStep(action, WHOLE_GROUP, operation, targets=names))
        if missing > 0:
            plan.report(f"CKS adds {wording.counted(missing, 'node')}", "Changing")

    def _waits_for_reports(self, plan: GroupPlan, now: datetime) -> bool:
        """A restore of etcd lowers `replicas`, and forgets the volumes of the newer workers."""
        nodes = {member.name: self.cluster.node(member.name) for member in plan.counted}
        if names := [name for name, node in nodes.items() if node and node.awaits_report(now)]:
            text = f"waiting for the agent on {wording.listed(names, 3)} to report its volumes"
            plan.report(text, "Changing")
            plan.deadlines.append(now + timedelta(seconds=10))
        return bool(names)

    def _are_drained(self, names: frozenset[str], progress: Progress) -> bool:
        """Whether the nodes were drained and are still cordoned. A user may uncordon one since."""
        nodes = filter(None, map(self.cluster.node, names))
        return progress.done(WHOLE_GROUP, "drain", names) and all(node.cordoned for node in nodes)

    def _choose_to_remove(
        self, view: CksState, group: NodeGroup, plan: GroupPlan, surplus: int
    ) -> list[str]:
        """Mark up to `surplus` members as Draining, and return the ids of their VMs."""
        leaving = [member for member in plan.members if member.phase == "Draining"]
        _cancel_drains([x for x in leaving if scale_down.deletion_blocker(self.cluster, x.name)])
        leaving = [member for member in leaving if member.phase == "Draining"]
        removable = {vm.id for vm in requests.removable_workers(view) + view.external}
        members = [member for member in plan.members if member.vm_id in removable]
        count, named = surplus - len(leaving), group.nodes_to_remove
        chosen, problems = scale_down.choose(self.cluster, members, count, named, group=group)
        plan.problems += problems
        for member in chosen:
            member.phase, member.reason = "Draining", SCALED_DOWN
        return [member.vm_id for member in leaving + chosen]


def _missing_workers(group: NodeGroup, view: CksState) -> int:
    return 0 if group.spec.replicas is None else group.spec.replicas - view.counted_workers


def _backs_off(view: CksState, plan: GroupPlan, setback: LaunchBackoff, now: datetime) -> bool:
    """Whether the next scale must wait after a failed one. If so, the plan says why."""
    if view.strays:
        # Each further attempt could leave more VMs behind.
        then = "it is not tried again until the spec changes"
    elif now < (due := launch_backoff.retry_time(setback)):
        then = "it will be tried again"
        plan.deadlines.append(due)
    else:
        return False
    plan.report(f"{setback.message}; {then}", setback.reason)
    return True


def _why_not_running(view: CksState) -> str:
    text = f"the cluster is {view.cluster.state}"
    if view.cluster.state == "Alert" and view.not_running:
        names = wording.listed([vm.name for vm in view.not_running], 3)
        return f"{text} while a VM of it is not running ({names})"
    return text


def _members(view: CksState, group: NodeGroup) -> list[Member]:
    leaving = {member.vm_id for member in group.status.members if member.phase == "Draining"}
    ports = {vm.id: port for port, vm in view.layout.items()}
    forwards = {(rule.publicport, rule.virtualmachineid) for rule in view.forwards}
    members = []
    for vm in view.workers + view.external:
        member = Member(vm.name.lower(), "Joined", vm_id=vm.id, ssh_port=ports.get(vm.id))
        member.address = vm.address_in(view.network.id)
        member.forwarded = (member.ssh_port, vm.id) in forwards
        if vm.isexternalnode:
            member.phase = "External"
        elif vm.id in leaving:
            member.phase, member.reason = "Draining", SCALED_DOWN
        members.append(member)
    return members


def _cancel_drains(members: list[Member]) -> None:
    for member in members:
        if member.phase == "Draining":
            member.phase, member.reason = "Joined", ""


def _setback(group: NodeGroup, progress: Progress, now: datetime) -> LaunchBackoff | None:
    last = launch_backoff.stored(group)
    error = progress.error(WHOLE_GROUP, "deploy") or progress.error(WHOLE_GROUP, "destroy")
    if error is None or WHOLE_GROUP in progress.busy():
        return last
    failures = last.failures + 1 if last else 1
    reason = launch_backoff.with_reason(error).reason
    return LaunchBackoff(reason, str(error), failures, now, group.metadata.generation)
