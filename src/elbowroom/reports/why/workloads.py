"""`why` for a workload: its pods that wait, and those that were never created."""

from collections.abc import Iterator
from itertools import chain, islice

from elbowroom.autoscaling.model import explanation, pending_pods
from elbowroom.autoscaling.model.causes.answer import Answer
from elbowroom.autoscaling.model.pending_pods import PendingPods
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import find_condition
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.storage import ALL_CLAIMS, PersistentVolumeClaim
from elbowroom.kube.objects.templates import WorkloadSpec
from elbowroom.reports.plan import remedies, replicas
from elbowroom.reports.status import waiting_pods
from elbowroom.reports.why import events, kinds, pods
from elbowroom.reports.why.kinds import LiveWorkload
from elbowroom.reports.why.why_report import WhyReport
from elbowroom.scheduling import admission, limit_ranges, quota
from elbowroom.scheduling.pods import is_pending
from elbowroom.scheduling.refusal import Refusal

_NOT_YET = "NotCreatedYet"


def report(snapshot: Snapshot, kind: str, workload: LiveWorkload) -> WhyReport:
    if kind == "CronJob":
        return _cron_job(snapshot, workload)
    if kind == "Job" and (ended := _ended(workload)):
        return WhyReport.not_waiting("Finished", f"it has ended, as {ended}")
    own = [pod for pod in snapshot[ALL_PODS] if _owns(kind, workload, pod)]
    waiting, unread = list(filter(pods.waits, own)), snapshot.why_unlisted(ALL_PODS)
    missing = None if unread else _not_created(snapshot, kind, workload, own)
    if waiting:
        found = _of_pods(snapshot, waiting, len(own))
        if missing and missing.code != "WaitsForEarlierPod":
            found.notes.append(wording.sentence(f"also, {missing.reason}"))
    elif unread:
        found = WhyReport.of(pending_pods.cannot_tell(unread), waiting=None)
    elif missing:
        unfit = _if_created(snapshot, kind, workload, own) if missing.code == _NOT_YET else None
        found = unfit or WhyReport.of(missing)
    else:
        running = f"it has {wording.counted(len(own), 'pod')}, and none is Pending"
        found = WhyReport.not_waiting("Running", running)
    if found.waiting:
        found.events += map(str, events.about(snapshot, kind, workload))
    return found


def _owns(kind: str, workload: LiveWorkload, pod: Pod) -> bool:
    namespace = workload.metadata.namespace
    if pod.metadata.namespace != namespace or not pod.is_live:
        return False
    return (namespace, kind, workload.name) in replicas.owners(pod)


def _of_pods(snapshot: Snapshot, waiting: list[Pod], total: int) -> WhyReport:
    """Report on a pod of the commonest cause that names a wall."""
    unbound = list(filter(is_pending, waiting))
    simulation = PendingPods(snapshot, unbound[:1])
    causes = waiting_pods.by_cause((pod, simulation.answer(pod)) for pod in unbound)
    examined = [each for each in causes if each.code != pending_pods.NOT_EXAMINED]
    worst = min(examined, key=lambda each: each.wall is None, default=None)
    bound = next((pod for pod in waiting if pod.spec.node_name), None)
    if bound and not (worst and worst.wall):
        pod = bound
    else:
        pod = next(each for each in unbound if worst and each.key == worst.pods[0])
    found = pods.report(snapshot, pod, simulation)
    share = f"{_share(len(waiting), total)} {'is' if len(waiting) == 1 else 'are'} Pending"
    found.notes.insert(0, f"{wording.sentence(share)} This is about {pod.name}.")
    found.causes = causes
    return found


def _share(count: int, total: int) -> str:
    return "its pod" if total == 1 else f"{count:,} of its {total:,} pods"


def _wanted(kind: str, workload: LiveWorkload) -> int:
    spec, status = workload.spec, workload.status
    if kind == "DaemonSet":
        return status.desired_number_scheduled
    if kind != "Job":
        return spec.replicas
    if spec.completions is None:
        # A work queue starts no more pods once one has succeeded.
        return 0 if status.succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - status.succeeded)


def _ended(job: LiveWorkload) -> str | None:
    true = (each.type for each in job.status.conditions if each.status == "True")
    return next((each for each in true if each in ("Complete", "Failed")), None)


def _not_created(
    snapshot: Snapshot, kind: str, workload: LiveWorkload, own: list[Pod]
) -> Answer | None:
    """Explain why the workload has fewer pods than it should, or cannot replace one."""
    spec, wanted = workload.spec, _wanted(kind, workload)
    failure = find_condition(workload.status.conditions, "ReplicaFailure")
    failure = failure if failure and failure.status == "True" else None
    if workload.terminating or (len(own) >= wanted and not failure):
        return None
    count = max(wanted - len(own), 1)
    lacks = f"{_share(count, wanted)} cannot be created"
    lacks = lacks if len(own) < wanted else "its rollout cannot create a pod"
    if spec.suspend or (spec.paused and not own and not failure):
        field = "suspend" if spec.suspend else "paused"
        fix = f"Set spec.{field} to false."
        return Answer(None, "Suspended", f"it creates no pods while spec.{field} is true", fix)
    if refusal := next(_refusals(snapshot, kind, workload, own, count), None):
        reason = f"{lacks}: {refusal.reason}"
        return Answer(refusal.wall, "Refused", reason, refusal.fix, refusal.changes)
    said = [x.message for x in events.about(snapshot, kind, workload) if x.reason == "FailedCreate"]
    if failure or said:
        message = (failure and failure.message) or next(iter(said), "the API server refuses them")
        fix = "Correct what the API server objects to: its controller keeps trying."
        return Answer(None, "FailedCreate", f"{lacks}: {wording.shortened(message, 500)}", fix)
    if kind == "StatefulSet" and spec.pod_management_policy != "Parallel":
        for pod in (x for x in own if pods.waits(x) or pods.is_unready(x)):
            reason = f"it creates its next pod only when pod {pod.name} is Ready"
            return Answer(None, "WaitsForEarlierPod", reason, f"Read the log of pod {pod.name}.")
    reason = f"its controller has yet to create {wording.counted(count, 'pod')}"
    fix = "If this lasts, check its Events, and that kube-controller-manager runs."
    return Answer(None, _NOT_YET, reason, fix)


def _missing_pods(
    snapshot: Snapshot, kind: str, workload: LiveWorkload, own: list[Pod]
) -> Iterator[tuple[Pod, dict[str, PersistentVolumeClaim]]]:
    """Yield the pods that the controller would create next, each with its new claims."""
    live = workload.spec
    spec = WorkloadSpec(
        live.template, volume_claim_templates=live.volume_claim_templates, ordinals=live.ordinals
    )
    made = replicas.of_spec((workload.metadata.namespace, kind, workload.name), spec, snapshot)
    names, claims = {pod.name for pod in own}, {each.key: each for each in snapshot[ALL_CLAIMS]}
    indexes = range(max(_wanted(kind, workload), len(own) + 1))
    return (made.replica(index, claims) for index in indexes if made.pod_name(index) not in names)


def _refusals(
    snapshot: Snapshot, kind: str, workload: LiveWorkload, own: list[Pod], count: int
) -> Iterator[Refusal]:
    """Yield what refuses the next pod's claims, and then the pod."""
    _, claims = next(_missing_pods(snapshot, kind, workload, own))
    for claim in claims.values():
        yield from filter(None, [limit_ranges.claim_refusal(claim, snapshot)])
        yield from filter(None, [quota.claim_refusal(claim, snapshot)])
    pod = workload.spec.template, workload.metadata.namespace, workload.name, snapshot
    yield from filter(None, [admission.refusal(*pod)])
    yield from filter(None, [quota.refusal(*pod, count)])


def _if_created(
    snapshot: Snapshot, kind: str, workload: LiveWorkload, own: list[Pod]
) -> WhyReport | None:
    """Report the wall that the next pod would hit, as `plan` does."""
    simulation, left = PendingPods(snapshot), _wanted(kind, workload) - len(own)
    if simulation.unknown or kind == "DaemonSet":
        return None
    simulator, missing = simulation.simulator, _missing_pods(snapshot, kind, workload, own)
    queue = (simulator.scheduler.pending_pod(*each) for each in islice(missing, left))
    if simulator.place(first := next(queue)):
        return None
    why = explanation.explain(simulator, first)
    found = WhyReport.of(why)
    found.notes = ["Its controller has yet to create the pod. This is why that would wait."]
    return found.fixed_by(remedies.remedy(snapshot, simulator, chain([first], queue), left, why))


def _cron_job(snapshot: Snapshot, cron_job: LiveWorkload) -> WhyReport:
    """Report on the oldest Job of the CronJob that has not ended."""
    if unread := snapshot.why_unlisted(kinds.JOBS):
        return WhyReport.of(pending_pods.cannot_tell(unread), waiting=None)
    for job in snapshot[kinds.JOBS]:
        owner, here = job.controller, job.metadata.namespace == cron_job.metadata.namespace
        own = here and owner and (owner.kind, owner.name) == ("CronJob", cron_job.name)
        if own and (found := report(snapshot, "Job", job)).waiting is not False:
            found.notes.insert(0, f"This is about its Job {job.name}.")
            return found
    suspended = ", and it is suspended" if cron_job.spec.suspend else ""
    return WhyReport.not_waiting("NoJobWaits", f"none of its Jobs waits{suspended}")
