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
# The other causes of a PVC have findings of their own, or concern only its pod.
_UNBINDABLE = (Code.ClassNotFound, Code.ClaimHasNoClass, Code.ClaimUnbound, Code.VolumeMismatch)


@check("pods that wait", *waiting_pods.QUERIES)
def pods(ctx: CheckContext) -> Results:
    for pod in ctx.pods:
        # In a cluster, any other pod has only just been created.
        if (cause := ctx.stuck_pods.get(pod.key)) and (
            needs_scale_up(pod) or ctx.snapshot.is_preview(pod)
        ):
            yield warning("pod-waits", named("Pod", pod), cause.reason, cause.fix)
    for cause in ctx.waiting_causes:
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
            found = volumes.unusable_claim(cause, {}, list(resolver.classes))
            name = named("PersistentVolumeClaim", claim)
            yield error("claim-cannot-bind", name, found.reason, found.fix)
