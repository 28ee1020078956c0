"""A group that stands for the workers of a CKS cluster."""

import functools
from collections.abc import Callable, Collection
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
from elbowroom.cloudstack.cks import audit, counts, kubernetes, requests
from elbowroom.cloudstack.cks.access import ManagementServerUnknown
from elbowroom.cloudstack.cks.calls import CksBusy
from elbowroom.cloudstack.cks.layout import SourcesUnknown
from elbowroom.cloudstack.cks.service import CksService, ForeignRulesAtRisk
from elbowroom.cloudstack.cks.view import CksState, find_cluster, is_busy
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.objects import KubernetesCluster, Network, ServiceOffering
from elbowroom.cluster import wording
from elbowroom.kube import tasks
from elbowroom.kube.errors import ConditionError
from elbowroom.nodegroups.cluster_cache import CachedClusterState
from elbowroom.nodegroups.controllers import status_builder
from elbowroom.nodegroups.model import scale_down
from elbowroom.nodegroups.model.state import Action, Progress, Step
from elbowroom.nodegroups.node_steps import NodeSteps
from elbowroom.nodegroups.providers.cloudstack import new_node
from elbowroom.nodegroups.providers.cloudstack.plan_input import GroupPlan, last_setback, retry_time

_AUTHOR = "operator"
# How long the journal of someone's `elbowroom cks` is left to them.
_OTHERS_TURN = timedelta(minutes=10)
# How long a VM that CKS counts may lack a Node, and still be on its way.
_JOIN_GRACE = timedelta(minutes=1)
# The node of a step that is about the whole cluster.
_CLUSTER = ""
_REMEDIES: dict[type[ConditionError], str] = {
    SourcesUnknown: "set spec.cks.sourceCIDRs",
    ManagementServerUnknown: "set spec.cks.managementCIDRs to its address, or to 0.0.0.0/0",
    ForeignRulesAtRisk: "set spec.cks.setAside",
}


class CksProvider:
    def __init__(
        self, cluster: CachedClusterState, nodes: NodeSteps, clock: Callable[[], datetime]
    ) -> None:
        self._cluster = cluster
        self._addresses = AddressCounter()
        self._nodes = nodes
        self._clock = clock

    async def plan(
        self,
        cloud: CloudStackClient,
        group: NodeGroup,
        progress: Progress,
        reserved: Collection[int],
    ) -> GroupPlan:
        spec = group.spec.cks
        assert spec
        cloud = await catalog.in_project(cloud, spec.project, "spec.cks.project")
        found = await find_cluster(cloud, spec.cluster, "spec.cks.cluster")
        service = CksService(
            cloud,
            found.id,
            _AUTHOR,
            spec.source_cidrs,
            spec.etcd_start_port,
            spec.set_aside,
            spec.management_cidrs,
            read_nodes=self._read_nodes,
        )
        view = await service.view()
        address = PublicAddress(view.ip.ipaddress, view.ip.id) if view.ip else None
        plan = GroupPlan(_members(view, group), _setback(group, progress, self._clock()), address)
        if self._runs_in(view.cluster):
            self._mark_joining(view, group, plan.own)
        plan.new_node = await self._new_node(cloud, view, group)
        plan.free_addresses = await self._addresses.free(cloud, view.network)
        plan.warnings += [
            ConditionError(f"{text}: see `elbowroom cks audit {found.name}`", "CksMiscounts")
            for text in counts.miscounts(view)
        ]
        entry, ours = view.journal, _CLUSTER in progress.busy()
        theirs = entry and entry.author != _AUTHOR and self._clock() < entry.time + _OTHERS_TURN
        if ours or theirs or is_busy(view.cluster):
            if not any(member.phase == "Draining" for member in plan.members):
                text = (
                    "the cluster is being changed" if ours or theirs else CksBusy.on(view.cluster)
                )
                plan.problems.append(ConditionError(str(text), "Changing"))
            plan.deadlines.append(self._clock() + timedelta(seconds=10))
            return plan
        running = view.cluster.state == "Running"
        if not running:
            plan.problems.append(ConditionError(_why_not_running(view), "NotRunning"))
            plan.cannot_deploy = plan.problems[-1]
        if view.cluster.state == "Error" and not entry:
            return plan
        try:
            if await service.plan_repair(view):
                plan.rules_pending = True
                plan.steps.append(Step("repair", _CLUSTER, run=service.repair))
                return plan
            if start := requests.back_to_running(view):
                run = functools.partial(service.run, await service.plan(view, start))
                plan.steps.append(Step("repair", _CLUSTER, run=run))
                return plan
            if running:
                plan.problems += [
                    ConditionError(x, "SSHFault") for x in audit.audit(view).all_faults
                ]
            await self._resize(service, view, group, plan, progress)
        except ConditionError as problem:
            remedy = _REMEDIES.get(type(problem))
            plan.problems.append(
                ConditionError(f"{problem}: {remedy}", problem.reason) if remedy else problem
            )
            plan.cannot_deploy = plan.problems[-1]
            _stay(plan.members)
        for member in plan.members:
            node = self._cluster.node(member.name)
            stays = member.counted and member.name not in progress.busy()
            if stays and node and node.cordoned_by_us:
                uncordon = functools.partial(self._nodes.uncordon, member.name)
                plan.steps.append(Step("uncordon", member.name, run=uncordon))
        return plan

    def _runs_in(self, cluster: KubernetesCluster) -> bool:
        """Whether the operator runs in this cluster, as its control nodes show."""
        deployed = CksState(cluster, Network()).deployed
        return any(self._cluster.node(vm.name.lower()) for vm in deployed[: cluster.controlnodes])

    def _mark_joining(self, view: CksState, group: NodeGroup, workers: list[Member]) -> None:
        """CKS lists a VM before its Node registers. Unless it counts, growth buys it again."""
        known, now = {x.vm_id: x for x in group.status.members}, self._clock()
        for member in workers:
            last = known.get(member.vm_id)
            if self._cluster.node(member.name) or (last and not last.coming):
                continue
            seen = (last and last.created) or now.replace(microsecond=0)
            if is_busy(view.cluster) or (not view.strays and now < seen + _JOIN_GRACE):
                member.phase, member.created = "Joining", seen

    async def _read_nodes(
        self, cloud: CloudStackClient, cluster: KubernetesCluster
    ) -> dict[str, bool]:
        if self._runs_in(cluster):
            return {node.name: node.ready for node in self._cluster.nodes}
        return await kubernetes.read_nodes(cloud, cluster)

    async def _new_node(
        self, cloud: CloudStackClient, view: CksState, group: NodeGroup
    ) -> NewNode | None:
        # CKS resizes its VMs in place, so every worker stands for the present offering.
        offering_id = view.cluster.workerofferingid or view.cluster.serviceofferingid
        nodes = list(filter(None, (self._cluster.nodes.get(x.name.lower()) for x in view.workers)))
        estimate = None
        if offering_id and not nodes:
            offering = await cloud.by_id(ServiceOffering, offering_id)
            estimate = new_node.estimate(offering) if offering else None
        return new_node.describe(group.status.new_node, offering_id, nodes, estimate)

    async def _resize(
        self,
        service: CksService,
        view: CksState,
        group: NodeGroup,
        plan: GroupPlan,
        progress: Progress,
    ) -> None:
        wanted = group.spec.replicas
        more = 0 if wanted is None else wanted - view.counted_workers
        leaving = [member for member in plan.members if member.phase == "Draining"]
        leaving.sort(key=lambda member: member.name not in group.nodes_to_remove)
        _stay(leaving[max(0, -more) :])
        if wanted is None or not more:
            plan.setback = None
            return
        if plan.setback and self._must_wait(view, plan, plan.setback):
            return
        action: Action = "deploy"
        view = await service.with_nodes(view)
        if more > 0:
            request = requests.scale_to(view, wanted)
        else:
            action, request = "destroy", self._shrinking(view, group, plan, leaving[:-more], -more)
        if request is None:
            return
        # Before any drain, so that a scale that would be refused evicts nothing.
        operation = await service.plan(view, request)
        names = frozenset(vm.name.lower() for vm in request.destroyed)
        if names & progress.busy():
            # An uncordon that is still under way could land after the drain. Its end wakes us.
            return
        if names and not self._are_drained(names, progress):
            drain = functools.partial(self._nodes.drain, group)
            run = functools.partial(tasks.for_each, sorted(names), drain, len(names))
            plan.steps.append(Step("drain", _CLUSTER, targets=names, run=run))
            return
        run = functools.partial(service.run, operation)
        plan.steps.append(Step(action, _CLUSTER, targets=names, run=run))
        if more > 0:
            plan.problems.append(
                ConditionError(f"CKS adds {wording.counted(more, 'node')}", "Changing")
            )

    def _are_drained(self, names: frozenset[str], progress: Progress) -> bool:
        """Failed passes can put a long time after the drain, in which a user may lift a cordon."""
        nodes = filter(None, map(self._cluster.node, names))
        return progress.done(_CLUSTER, "drain", names) and all(node.cordoned for node in nodes)

    def _shrinking(
        self, view: CksState, group: NodeGroup, plan: GroupPlan, leaving: list[Member], surplus: int
    ) -> requests.CksRequest | None:
        _stay([x for x in leaving if scale_down.deletion_blocker(self._cluster, x.name)])
        leaving = [member for member in leaving if member.phase == "Draining"]
        removable = {vm.id for vm in requests.removable_workers(view) + view.external}
        members = [member for member in plan.members if member.vm_id in removable]
        chosen, problems = scale_down.choose(
            self._cluster, members, surplus - len(leaving), group.nodes_to_remove
        )
        plan.problems += problems
        for member in chosen:
            member.phase, member.reason = "Draining", SCALED_DOWN
        ids = [member.vm_id for member in leaving + chosen]
        return requests.scale_without(view, ids) if ids else None

    def _must_wait(self, view: CksState, plan: GroupPlan, setback: LaunchBackoff) -> bool:
        due = retry_time(setback)
        if view.strays:
            # Each further attempt could leave more VMs behind.
            then = "it is not tried again until the spec changes"
        elif self._clock() < due:
            then = "it will be tried again"
            plan.deadlines.append(due)
        else:
            return False
        plan.problems.append(ConditionError(f"{setback.message}; {then}", setback.reason))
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
    members = []
    for vm in view.workers + view.external:
        member = Member(vm.name.lower(), "Joined", vm_id=vm.id, ssh_port=ports.get(vm.id))
        member.address = vm.address_in(view.network.id)
        member.forwarded = any(
            (rule.publicport, rule.virtualmachineid) == (member.ssh_port, vm.id)
            for rule in view.forwards
        )
        if vm.isexternalnode:
            member.phase = "External"
        elif vm.id in leaving:
            member.phase, member.reason = "Draining", SCALED_DOWN
        members.append(member)
    return members


def _stay(members: list[Member]) -> None:
    for member in members:
        if member.phase == "Draining":
            member.phase, member.reason = "Joined", ""


def _setback(group: NodeGroup, progress: Progress, now: datetime) -> LaunchBackoff | None:
    generation, last = group.metadata.generation, last_setback(group)
    error = progress.error(_CLUSTER, "deploy") or progress.error(_CLUSTER, "destroy")
    if error is None or _CLUSTER in progress.busy():
        return last
    failures = last.failures + 1 if last else 1
    reason = status_builder.as_problem(error).reason
    return LaunchBackoff(reason, str(error), failures, now, generation)
