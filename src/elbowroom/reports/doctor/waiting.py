"""Reports the pods and PVCs that will wait until someone acts."""

from elbowroom.autoscaling.model import pending_pods
from elbowroom.cluster import wording
from elbowroom.kube.objects import storage
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import error, named, warning
from elbowroom.reports.status import waiting_pods
from elbowroom.scheduling.pods import needs_scale_up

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


@check("claims' classes", *_CLAIMS)
def claims_without_a_class(ctx: CheckContext) -> Results:
    snapshot = ctx.snapshot
    if (
        not snapshot.is_complete(storage.ALL_STORAGE_CLASSES)
        or storage.ALL_PERSISTENT_VOLUMES in snapshot.unknown
    ):
        return
    classes = snapshot[storage.ALL_STORAGE_CLASSES]
    served = {each.name for each in classes}
    # A class need not exist for a PVC to bind to a PV that names it.
    volumes = snapshot[storage.ALL_PERSISTENT_VOLUMES]
    served |= {each.spec.storage_class_name for each in volumes if not each.spec.claim_ref}
    reserved = {each.spec.claim_ref.key for each in volumes if each.spec.claim_ref}
    has_default = any(each.is_default for each in classes)
    for claim in snapshot[storage.ALL_CLAIMS]:
        if claim.spec.volume_name or claim.terminating or claim.key in reserved:
            continue
        if claim.class_name in served or (claim.named_class is None and has_default):
            continue
        if claim.class_name:
            message = f"its StorageClass {claim.class_name} does not exist"
            fix = "create that class, or recreate the claim, which holds no data, with another"
        else:
            message = "it has no StorageClass, and no PersistentVolume without one is available"
            fix = "recreate the claim, which holds no data, with a class; or create a PV for it"
        yield error("claim-without-class", named("PersistentVolumeClaim", claim), message, fix)
