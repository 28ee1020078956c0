"""Reports the pods and PVCs that will wait until someone acts."""

from elbowroom.autoscaling.model import pending_pods
from elbowroom.autoscaling.model.causes import volumes
from elbowroom.cluster import wording
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.pod import Pod
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import error, named, warning
from elbowroom.reports.status import waiting_pods
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.pods import needs_scale_up
from elbowroom.storage.model.volume_binding import VolumeBinding

_CLAIMS = (storage.ALL_CLAIMS, storage.ALL_STORAGE_CLASSES, storage.ALL_PERSISTENT_VOLUMES)
# These causes end by themselves, or were not examined. So does any cause without a fix.
_PASSING = (
    pending_pods.FITS,
    pending_pods.UNKNOWN,
    pending_pods.NOT_EXAMINED,
    pending_pods.NODE_ON_ITS_WAY,
    "SchedulingGated",
    "VolumeMoving",
    "VolumePending",
)
# The other causes of a PVC have findings of their own, or concern only its pod.
_UNBINDABLE = (Code.ClassNotFound, Code.ClaimHasNoClass, Code.ClaimUnbound, Code.VolumeMismatch)


@check("pods that wait", *waiting_pods.QUERIES)
def pods(ctx: CheckContext) -> Results:
    waiting = waiting_pods.report(ctx.snapshot)
    # In a cluster, the others have only just been created.
    tried = {
        pod.key
        for pod in ctx.pods
        if not pod.spec.node_name and (needs_scale_up(pod) or ctx.snapshot.is_preview(pod))
    }
    for cause in waiting.causes if waiting else ():
        if cause.fix and cause.code not in _PASSING:
            for pod in filter(tried.__contains__, cause.pods):
                yield warning("pod-waits", f"Pod/{pod}", cause.reason, cause.fix)
        if cause.code in (pending_pods.UNKNOWN, pending_pods.NOT_EXAMINED):
            yield f"cannot check why these pods wait: {wording.listed(cause.pods, 3)}"


@check("that claims can be bound", *_CLAIMS)
def claims(ctx: CheckContext) -> Results:
    snapshot = ctx.snapshot
    unbound = [x for x in snapshot[storage.ALL_CLAIMS] if x.status.phase != "Bound"]
    if not unbound:
        return
    resolver = VolumeBinding(snapshot).resolver
    for claim in unbound:
        cause = resolver.resolve(Pod(), claim.key, None).cause
        if cause and cause.code in _UNBINDABLE:
            found = volumes.unusable_claim(cause, resolver.claims, list(resolver.classes))
            name = named("PersistentVolumeClaim", claim)
            yield error("claim-cannot-bind", name, found.reason, found.fix)
