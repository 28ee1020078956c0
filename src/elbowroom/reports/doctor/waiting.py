"""Reports the pods and PVCs that will wait until someone acts."""

from collections.abc import Iterator

from elbowroom.autoscaling.model import pending_pods
from elbowroom.autoscaling.model.causes import volumes
from elbowroom.cluster import wording
from elbowroom.kube.objects import storage
from elbowroom.kube.objects.pod import Pod
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.claims import LONG_WAIT
from elbowroom.reports.doctor.finding import error, named, warning
from elbowroom.reports.status import waiting_pods
from elbowroom.scheduling.failures import Code
from elbowroom.scheduling.pods import needs_scale_up
from elbowroom.storage.model import volume_limits
from elbowroom.storage.model.volume_binding import VolumeBinding

QUERIES = waiting_pods.QUERIES

# These matter only to some pods, whose own cause is unknown without them.
_FOR_SOME_PODS = (*volume_limits.QUERIES, storage.ALL_ATTRIBUTES_CLASSES)
_FOR_EVERY_POD = tuple(each for each in QUERIES if each not in _FOR_SOME_PODS)
_CLAIMS = (storage.ALL_CLAIMS, storage.ALL_STORAGE_CLASSES, storage.ALL_PERSISTENT_VOLUMES)
# The other causes of a PVC have findings of their own, or concern only its pod.
_UNBINDABLE = (Code.ClassNotFound, Code.ClaimHasNoClass, Code.ClaimUnbound, Code.VolumeMismatch)


@check("pods that wait", *_FOR_EVERY_POD)
def pods(ctx: CheckContext) -> Results:
    recent = []
    for pod, is_overdue in _stuck(ctx):
        if is_overdue:
            cause = ctx.stuck_pods[pod.key]
            yield warning("pod-waits", named("Pod", pod), cause.reason, cause.fix)
        else:
            recent.append(pod.key)
    if recent:
        yield (
            "cannot tell yet whether these pods will keep waiting, which `elbowroom why` explains:"
            f" {wording.listed(recent, 3)}"
        )
    unexplained = (pending_pods.UNKNOWN, pending_pods.NOT_EXAMINED)
    if keys := sorted(key for x in ctx.waiting_causes if x.code in unexplained for key in x.pods):
        yield f"cannot check why these pods wait: {wording.listed(keys, 3)}"


def _stuck(ctx: CheckContext) -> Iterator[tuple[Pod, bool]]:
    """Yield each stuck pod, and whether it has waited longer than any autoscaler's node boots."""
    snapshot = ctx.snapshot
    born = {x.key: at for x in ctx.pods if (at := x.metadata.creation_timestamp) and at.tzinfo}
    # A dump has no time of its own, but it is no older than its newest pod.
    is_dated = snapshot.live or snapshot.recorded
    now = snapshot.time if is_dated else max(born.values(), default=snapshot.time)
    for pod in ctx.pods:
        # In a cluster, any other pod has only just been created.
        if pod.key in ctx.stuck_pods and (
            pod.spec.node_name or needs_scale_up(pod) or snapshot.is_preview(pod)
        ):
            yield pod, pod.key not in born or now - born[pod.key] > LONG_WAIT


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
