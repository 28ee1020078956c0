"""Plans a DaemonSet: one pod on each node that it selects, before any other pod is placed."""

from elbowroom.autoscaling.model import explanation
from elbowroom.cluster import wording
from elbowroom.cluster.walls import COMPUTE
from elbowroom.reports.plan import assumptions, caveats, replica_counts, workloads
from elbowroom.reports.plan import replicas as workload_pods
from elbowroom.reports.plan.plan_report import NodePlacement, PlanReport
from elbowroom.reports.plan.replicas import Replicas
from elbowroom.reports.plan.simulation import Simulation
from elbowroom.scheduling import placement
from elbowroom.scheduling.failures import Code, FilterFailure
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.node_info import NodeInfo
from elbowroom.scheduling.refusal import Refusal

_DOWN = (Code.NotReady, Code.NoPodCIDR)


class DaemonSetPlan:
    def __init__(self, simulation: Simulation, replicas: Replicas) -> None:
        """Remove the DaemonSet's running pods that would be replaced."""
        self.replicas, self._simulation = replicas, simulation
        replicas.wanted = len(replicas.existing)
        self._has_pod = set(simulation.keep_running(replicas).values())
        self._seen = set(self._has_pod)
        self._failed: list[NodeInfo] = []
        self._report = PlanReport(summary="", fits=True, wanted=0, count=0)
        self._pending = simulation.replica(replicas, 0)
        self._refusal: Refusal | None = None

    def place(self) -> None:
        """Give a pod to each selected node that has not been tried. New nodes need another call."""
        simulation, scheduler = self._simulation, self._simulation.scheduler
        unseen = [x for x in scheduler.node_infos.values() if x.name not in self._seen]
        self._seen.update(each.name for each in unseen)
        nodes = list(filter(self._selects, unseen))
        for index, node_info in enumerate(nodes):
            pending = self._next_pod()
            refusal = simulation.refusal(self.replicas, pending, len(nodes) - index)
            self._refusal = self._refusal or refusal
            # The simulator gives a new node the pods of all DaemonSets that fit.
            given = (x.pod for x in node_info.pods if x.pod.is_planned)
            has_pod = any(self.replicas.key in workload_pods.owners(pod) for pod in given)
            failure = None if has_pod else scheduler.filter(pending, node_info)
            if failure and failure.code in _DOWN:
                continue
            if failure or refusal:
                self._fail(node_info, failure)
                continue
            if not has_pod:
                scheduler.assume(pending, node_info)
            simulation.quotas.add(simulation.charges(pending))
            self._has_pod.add(node_info.name)

    def report(self, *, peak: bool) -> PlanReport:
        report, replicas, simulation = self._report, self.replicas, self._simulation
        simulation.count(replicas, self._has_pod)
        report.count = len(self._has_pod)
        report.wanted = report.count + len(self._failed)
        surge = replica_counts.surge(replicas.rollout, report.wanted).pods if peak else 0
        if surge and not self._failed:
            self._try_surge(surge)
        replicas.wanted = report.wanted
        found = assumptions.about_scheduling(self._pending, simulation)
        report.not_modelled = [*replicas.not_modelled, *dict.fromkeys(found)]
        report.summary = f"{caveats.fitting(report.wanted, workloads.describe(replicas))}."
        if not report.wanted:
            report.notes.append(f"{replicas} selects no node that is Ready.")
        if self._refusal or self._failed:
            workloads.refuse(report, replicas, self._refusal or self._no_room())
        return report

    def _try_surge(self, surge: int) -> None:
        """A rollout gives each node a second pod in its turn, so each must have room for one."""
        simulation, report = self._simulation, self._report
        report.wanted += surge
        report.notes.append(f"{self.replicas} has a second pod on each node in turn in a rollout.")
        self._refusal = simulation.quotas.refusal(simulation.charges(self._pending) * surge)
        for node_info in map(simulation.scheduler.node_infos.__getitem__, sorted(self._has_pod)):
            if failure := simulation.scheduler.filter(self._pending, node_info):
                self._fail(node_info, failure)
        if not (self._refusal or self._failed):
            report.count = report.wanted

    def _no_room(self) -> Refusal:
        simulation, names = self._simulation, [each.name for each in self._failed]
        cause, _ = explanation.on_nodes(simulation.simulator, self._pending, self._failed)
        if caveats.would_evict([self._pending], simulation.scheduler):
            self._report.not_modelled.append(caveats.EVICTING)
        where = wording.listed(names, 5)
        fix = f"Lower the requests of {self.replicas}, or move other pods off {where}."
        if cause.wall not in COMPUTE:
            fix = cause.fix or f"Keep {self.replicas} off {where} with a nodeSelector."
        return Refusal(cause.wall, f"on {where}, {cause.reason}", fix)

    def _fail(self, node_info: NodeInfo, failure: FilterFailure | None) -> None:
        self._failed.append(node_info)
        if failure:
            self._report.nodes.append(
                NodePlacement(node_info.name, 0, failure.wall, failure.reason)
            )

    def _next_pod(self) -> PendingPod:
        if not self.replicas.ephemeral:
            return self._pending
        return self._simulation.replica(self.replicas, len(self._has_pod))

    def _selects(self, node_info: NodeInfo) -> bool:
        spec = self.replicas.pod.spec
        return spec.node_name in ("", node_info.name) and placement.may_run_on(spec, node_info.node)
