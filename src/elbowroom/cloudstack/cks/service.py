"""Runs a CKS call: removes the rules that would break it first, and repairs them afterwards."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from elbowroom.cloudstack import vms
from elbowroom.cloudstack.changes import AddTags, Change, CreateFirewall, CreateForward, Delete
from elbowroom.cloudstack.cks import access, checks, hazards, journal, kubernetes, requests
from elbowroom.cloudstack.cks.calls import START, CksBusy
from elbowroom.cloudstack.cks.layout import plan_layout, sources_of
from elbowroom.cloudstack.cks.requests import CksRequest
from elbowroom.cloudstack.cks.view import ETCD_START_PORT, CksState, is_busy, read_view
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cloudstack.errors import CloudError
from elbowroom.cloudstack.objects import ANYWHERE, Firewall, Forward, KubernetesCluster, Rule, Vm
from elbowroom.cluster import wording
from elbowroom.kube.errors import ConditionError, Failure
from elbowroom.kube.meta import utc_now

_REPAIR_ATTEMPTS = 3

# Returns whether each of a cluster's Kubernetes nodes is Ready, or raises Failure.
NodeReader = Callable[[CloudStackClient, KubernetesCluster], Awaitable[dict[str, bool]]]


class ForeignRulesAtRisk(ConditionError):
    reason = "WouldSeizeRule"


@dataclass(frozen=True)
class CksOperation:
    request: CksRequest
    preparation: list[Change]
    # The calls after CKS's own, as far as they are known beforehand.
    afterwards: list[Change]
    warnings: list[str]


@dataclass
class CksService:
    cloud: CloudStackClient
    cluster_id: str
    # Goes into the journal.
    author: str
    source_cidrs: Sequence[str] = ()
    etcd_start_port: int = ETCD_START_PORT
    set_aside: bool = False
    # Where the management server's own SSH connections come from.
    management_cidrs: Sequence[str] = ()
    # Whether it is known that no job runs, though the cluster's state says that one does.
    assume_idle: bool = False
    read_nodes: NodeReader = kubernetes.read_nodes
    # Called with each write before it is sent.
    announce: Callable[[Change], None] = field(default=lambda change: None)

    async def view(self) -> CksState:
        return await read_view(self.cloud, self.cluster_id, self.etcd_start_port)

    async def idle_view(self) -> CksState:
        view = await self.view()
        if is_busy(view.cluster) and not self.assume_idle:
            raise CksBusy.on(view.cluster)
        return view

    async def with_nodes(self, view: CksState) -> CksState:
        try:
            return replace(view, nodes=await self.read_nodes(self.cloud, view.cluster))
        except Failure as error:
            return replace(view, nodes_error=str(error))

    async def find_vms(self, names: Sequence[str]) -> list[Vm]:
        found = {}
        for name in names:
            matches = await vms.named(self.cloud, name, listall=True)
            if not matches and (vm := await self.cloud.by_id(Vm, name, listall=True)):
                matches = [vm]
            if len(matches) != 1:
                cause = "several VMs are named" if matches else "there is no VM"
                raise ConditionError(f"{cause} {name!r}: give its id", "NotFound")
            found[matches[0].id] = matches[0]
        return list(found.values())

    async def plan_repair(self, view: CksState) -> list[Change]:
        if view.ip is None:
            return []
        sources = sources_of(view, self.source_cidrs)
        changes = plan_layout(view, sources)
        if view.journal:
            return [*changes, *await self._restore_calls(view), journal.erase_call(view.ip)]
        if any(isinstance(change, Delete) for change in changes):
            # The rules that go may be the last to show the sources.
            entry = journal.Journal(self.author, utc_now(), sources, view.reach)
            note = journal.write_call(view.ip, entry)
            return [note, *changes, journal.erase_call(view.ip, note)]
        return changes

    async def repair(self) -> None:
        """Repair the SSH rules. After a failure, read the rules and plan again."""
        for attempts_left in reversed(range(_REPAIR_ATTEMPTS)):
            try:
                return await self.apply(await self.plan_repair(await self.idle_view()))
            except ConditionError:
                if not attempts_left:
                    raise
        return None

    async def recover(self) -> None:
        """Take the cluster out of Alert, if a call can do that. Its rules must be right."""
        view = await self.idle_view()
        if request := requests.start_request(view):
            await self.run(await self.plan(view, request))

    async def plan(self, view: CksState, request: CksRequest) -> CksOperation:
        """Read what the request's checks need, and then `prepare` it."""
        await checks.check(self.cloud, view, request)
        return self.prepare(await access.with_access_list(self.cloud, view), request)

    def prepare(self, view: CksState, request: CksRequest) -> CksOperation:
        """Plan the rule changes around a call, with no I/O. `view` needs its access list.

        Refuse a request that is bound to fail, or that would harm someone else's rule.
        """
        warnings = list(request.warnings)
        if view.ip is None:
            return CksOperation(request, [], [], warnings)
        if view.journal:
            remedy = f"run `elbowroom cks repair {view.cluster.name}`"
            raise ConditionError(f"an earlier run is unfinished: {remedy}", "Unfinished")
        # A start makes no rule, and needs only the first control node's port.
        needed = (1, 0) if request.call.command == START else (request.deployed, request.external)
        if blockers := hazards.blocking_rules(view, *needed):
            message = f"the nodes need the ports of someone else's {_listed(blockers)}: move it"
            raise ConditionError(message, "PortTaken")
        sources = sources_of(view, self.source_cidrs)
        admitted = access.sources_for_call(view, request, sources, self.management_cidrs)
        clearing = plan_layout(view, admitted, with_external=not request.rebuilds, for_cks=True)
        if request.rebuilds:
            at_risk = hazards.revoked_by_scale(view, request.deployed, clearing)
        else:
            at_risk = hazards.revoked_with_nodes(view, request.moved)
        if at_risk and not self.set_aside:
            raise ForeignRulesAtRisk(f"CKS would seize someone else's {_listed(at_risk)}")
        if at_risk:
            warnings.append(f"out of service until CKS has ended: {_listed(at_risk)}")
        opens = request.rebuilds or request.external > len(view.external)
        narrow = any(ANYWHERE not in x for x in (sources.nodes, *sources.external.values()))
        if view.has_firewall and opens and narrow:
            warning = f"CKS opens its new rules to {ANYWHERE}; they are narrowed when it ends"
            warnings.append(warning)
        copies = [_copy(rule) for rule in at_risk]
        entry = journal.Journal(self.author, utc_now(), sources, view.reach, copies)
        note = journal.write_call(view.ip, entry)
        preparation = [note, *clearing, *map(Delete, at_risk)]
        afterwards: list[Change] = [*copies, journal.erase_call(view.ip, note)]
        return CksOperation(request, preparation, afterwards, warnings)

    async def run(self, operation: CksOperation) -> None:
        request = operation.request
        # Outside the `try`: a journal that cannot be written may be another run's.
        await self.apply(operation.preparation[:1])
        failure, job_failed = None, False
        try:
            await self.apply(operation.preparation[1:])
            try:
                await self.apply([request.call])
            except CloudError:
                job_failed = True
                raise
        except ConditionError as error:
            failure = error
        try:
            # A job that fails on an exception which CKS does not catch leaves the state Scaling.
            await replace(self, assume_idle=self.assume_idle or job_failed).repair()
        except ConditionError as error:
            first = f"{failure}; then " if failure else ""
            remedy = f"run `elbowroom cks repair {request.call.before.name}`"
            message = f"{first}the rules could not be put right ({error}): {remedy}"
            raise ConditionError(message, error.reason) from error
        after = await self.view()
        if failure:
            message = f"{failure}; the SSH rules are restored"
            if after.cluster.state != "Running":
                stuck = " --assume-idle" if is_busy(after.cluster) else ""
                remedy = f"run `elbowroom cks repair {after.cluster.name}{stuck}`"
                message += f", but the cluster is {after.cluster.state}: {remedy}"
            raise ConditionError(message, failure.reason) from failure
        if (len(after.deployed), len(after.external)) != (request.deployed, request.external):
            raise ConditionError(
                f"CKS ended with {len(after.deployed)} deployed and {len(after.external)} external"
                f" nodes, not {request.deployed} and {request.external}: see its log",
                "CksIncomplete",
            )

    async def apply(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self.announce(change)
            await change.apply(self.cloud)

    async def _restore_calls(self, view: CksState) -> list[Change]:
        assert view.journal
        present = [*view.rules.firewalls, *view.rules.forwards, *view.other_forwards]
        changes: list[Change] = []
        for copy in view.journal.set_aside:
            if rule := next(filter(copy.matches, present), None):
                if tags := {key: copy.tags[key] for key in copy.tags.keys() - rule.tags.keys()}:
                    changes.append(AddTags(type(rule), rule.TAG_TYPE, rule.id, tags))
            elif not isinstance(copy, CreateForward) or await self._exists(copy.vm_id):
                changes.append(copy)
        return changes

    async def _exists(self, vm_id: str) -> bool:
        vm = await self.cloud.by_id(Vm, vm_id, listall=True)
        return vm is not None and not vm.destroyed


def _copy(rule: Rule) -> CreateFirewall | CreateForward:
    if isinstance(rule, Firewall):
        return CreateFirewall.like(rule)
    assert isinstance(rule, Forward)
    return CreateForward.like(rule)


def _listed(rules: Sequence[Rule]) -> str:
    return wording.listed([str(rule) for rule in rules])
