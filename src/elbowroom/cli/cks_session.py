"""Runs one `cks` command: connect, plan, ask, act and print."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from elbowroom.api.nodegroup import cidr_problem
from elbowroom.cli import reading
from elbowroom.cli.consent import ASK_FIRST, Consent, tell
from elbowroom.cli.options import comma_separated
from elbowroom.cli.screen import Screen
from elbowroom.cloudstack import catalog, transport
from elbowroom.cloudstack.changes import Delete
from elbowroom.cloudstack.cks import counts, requests, strays
from elbowroom.cloudstack.cks.access import ManagementServerUnknown
from elbowroom.cloudstack.cks.audit import Audit, audit
from elbowroom.cloudstack.cks.layout import SourcesUnknown
from elbowroom.cloudstack.cks.service import CksService, ForeignRulesAtRisk
from elbowroom.cloudstack.cks.view import CksState, find_cluster
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.cluster import wording
from elbowroom.kube.errors import BadInput, ConditionError, Failure

if TYPE_CHECKING:
    from elbowroom.cli.cks import InstallationFlags

T = TypeVar("T")


@dataclass(frozen=True)
class CksSession:
    cluster: str
    installation: "InstallationFlags"
    consent: Consent = ASK_FIRST
    source_cidrs: Sequence[str] = ()
    set_aside: bool = False
    assume_idle: bool = False

    def audit(self, *, as_json: bool) -> int:
        async def act(service: CksService) -> int:
            report = await _audit(service)
            if not as_json:
                return _show(report)
            reading.emit(report, "json")
            return 1 if report.all_faults else 0

        return self._run(act)

    def repair(self, *, remove_strays: bool) -> int:
        async def act(service: CksService) -> int:
            view = await service.idle_view()
            changes = await service.plan_repair(view)
            removal = None
            if remove_strays:
                view = await service.with_nodes(view)
                removal = await _with_steps(service, strays.plan(service, view))
            if self.consent.dry_run:
                start = requests.start_request(view)
                starting = [start.call] if start else []
                removing = removal.calls(view) if removal else ()
                return _print_calls([*changes, *starting, *removing])
            deleted = [str(each.rule) for each in changes if isinstance(each, Delete)]
            risks = [f"delete {wording.listed(deleted)}"] if deleted else []
            if risks := risks + (_removal_risks(removal) if removal else []):
                self.consent.require("; and ".join(risks))
            await service.repair()
            await service.recover()
            if removal:
                # --assume-idle is about jobs from before this command, not about its own calls.
                service.assume_idle = False
                await _with_steps(service, strays.remove(service, removal))
            return _show(await _audit(service))

        return self._run(act)

    def scale(self, workers: int | None, names: Sequence[str]) -> int:
        async def build_request(service: CksService, view: CksState) -> requests.CksRequest | None:
            if workers is None:
                return requests.scale_without(view, names)
            return requests.scale_to(view, workers)

        return self._change(build_request)

    def add_node(self, name: str) -> int:
        async def build_request(service: CksService, view: CksState) -> requests.CksRequest:
            return requests.add_nodes(view, await service.find_vms([name]))

        return self._change(build_request)

    def remove_node(self, name: str) -> int:
        async def build_request(service: CksService, view: CksState) -> requests.CksRequest:
            return requests.remove_nodes(view, [name])

        return self._change(build_request)

    def _change(
        self, build_request: Callable[[CksService, CksState], Awaitable[requests.CksRequest | None]]
    ) -> int:
        async def act(service: CksService) -> int:
            view = await service.with_nodes(await service.idle_view())
            request = await build_request(service, view)
            if request is None:
                tell(f"Cluster {view.cluster.name} has that many workers already.")
                return 0 if self.consent.dry_run else _show(audit(view))
            operation = await service.plan(view, request)
            for warning in operation.warnings:
                tell(f"warning: {warning}")
            if self.consent.dry_run:
                repairs = ["# whatever `cks repair` then finds to do"] if view.ip else []
                calls = [*operation.preparation, request.call, *repairs, *operation.afterwards]
                return _print_calls(calls)
            if (risk := _risk(view, request)) and not self.consent.yes:
                self.consent.require(risk)
                now = await service.idle_view()
                if (now.cluster.size, now.rules) != (view.cluster.size, view.rules):
                    raise Failure("the cluster changed while you were asked: run the command again")
            await service.run(operation)
            return _show(await _audit(service))

        return self._run(act)

    def _run(self, act: Callable[[CksService], Awaitable[int]]) -> int:
        where = self.installation
        cidrs = _cidrs("--source-cidr", self.source_cidrs)
        management = _cidrs("--management-cidr", where.management_cidr)
        account = transport.Account.from_environment(os.environ, where.ca_file)

        async def connected() -> int:
            async with transport.connected(account) as send:
                client = CloudStackClient(account, send)
                cloud = await catalog.in_project(client, where.project, "--project")
                found = await find_cluster(cloud, self.cluster, "CKS cluster")
                service = CksService(
                    cloud,
                    found.id,
                    "command line",
                    cidrs,
                    where.etcd_start_port,
                    self.set_aside,
                    management,
                    self.assume_idle,
                )
                service.announce = lambda change: tell(change.brief)
                return await act(service)

        try:
            return asyncio.run(connected())
        except SourcesUnknown as error:
            raise Failure(f"{error}: pass --source-cidr") from error
        except ManagementServerUnknown as error:
            remedy = "pass --management-cidr with its address, or with 0.0.0.0/0 if that is unknown"
            raise Failure(f"{error}: {remedy}") from error
        except ForeignRulesAtRisk as error:
            remedy = "pass --set-aside to remove it for the call and put it back"
            raise Failure(f"{error}: {remedy}") from error
        except KeyboardInterrupt:
            tell(f"If a call was printed above, run `elbowroom cks repair {self.cluster}`.")
            raise


def _cidrs(flag: str, given: Sequence[str]) -> list[str]:
    cidrs = list(comma_separated(*given))
    for problem in filter(None, map(cidr_problem, cidrs)):
        raise BadInput(f"{flag}: {problem}")
    return cidrs


async def _audit(service: CksService) -> Audit:
    """Audit the cluster. Read its Nodes only if CloudStack shows that a scale has failed."""
    view = await service.view()
    failed = view.cluster.state == "Alert" or counts.size_mismatches(view)
    return audit(await service.with_nodes(view) if failed else view)


async def _with_steps(service: CksService, removing: Awaitable[T]) -> T:
    """Await the removal of stray VMs. If it fails, print what an administrator can do instead."""
    try:
        return await removing
    except (ManagementServerUnknown, SourcesUnknown, ForeignRulesAtRisk):
        raise
    except ConditionError:
        view = await service.with_nodes(await service.view())
        if counts.needs_correction(view):
            for step in counts.administrator_steps(view):
                tell(step)
        raise


def _removal_risks(removal: strays.StrayVmRemoval) -> list[str]:
    names = [vm.name for vm in removal.strays + removal.temporary]
    risks = [f"destroy {wording.listed(names, len(names))}"] if names else []
    if removal.to_add:
        workers = wording.counted(removal.to_add, "temporary worker")
        risks.append(f"add and destroy {workers}, with any data that pods put there meanwhile")
    return risks


def _risk(view: CksState, request: requests.CksRequest) -> str:
    names = wording.listed([vm.name for vm in (*request.destroyed, *request.moved)])
    if request.destroyed:
        return f"destroy {names}, with any data on local disks"
    if request.external > len(view.external):
        return f"reboot {names} and replace its user data"
    return f"reset {names}, which ends the pods that are still there" if names else ""


def _print_calls(calls: Sequence[object]) -> int:
    screen = Screen()
    for call in calls:
        screen.line(str(call))
    if not calls:
        tell("There is nothing to do.")
    return 0


def _show(report: Audit) -> int:
    screen = Screen()
    where = f"SSH on {report.address}" if report.address else "its network needs no SSH rules"
    screen.line(f"Cluster {report.cluster} is {report.state}; {where}")
    rows = [
        [str(x.port), x.expected, ",".join(x.actual), ",".join(x.sources), ", ".join(x.faults)]
        for x in report.ports
    ]
    headers = ["PORT", "EXPECTED", "ACTUAL", "SOURCES", "FAULT"]
    screen.table(headers, [[cell or "-" for cell in row] for row in rows])
    for fault in report.faults:
        screen.line(f"  {fault}", "red")
    for warning in report.warnings:
        screen.line(f"  warning: {warning}", "yellow")
    for step in report.steps:
        screen.line(f"  {step}")
    if not report.all_faults:
        screen.line("No fault.", "green")
        return 0
    count = wording.counted(len(report.all_faults), "fault")
    screen.line(f"{count}: `elbowroom cks repair {report.cluster}` repairs CKS's own rules.", "red")
    return 1
