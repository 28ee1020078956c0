"""How many pods a workload has once it is applied, at its peak, and during a rollout."""

import re
from typing import NamedTuple

from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.templates import RollingUpdate
from elbowroom.kube.objects.workloads import HorizontalPodAutoscaler
from elbowroom.reports.plan import keda

_PERCENT = re.compile(r"[0-9]{1,9}%")


class Surge(NamedTuple):
    # How many pods a rollout adds beyond the replicas.
    pods: int = 0
    # How many old pods it may stop before a new one is ready.
    unavailable: int = 0


def autoscaled(
    given: int | None, now: int, autoscaler: HorizontalPodAutoscaler, *, peak: bool
) -> int:
    """Return the replicas under an HPA. `given` is from the manifest, `now` from the cluster."""
    spec = autoscaler.spec
    if not 0 <= spec.min_replicas <= spec.max_replicas or not spec.max_replicas:
        raise BadInput(
            f"HorizontalPodAutoscaler {autoscaler.name}: spec.maxReplicas must be above 0,"
            " and at least minReplicas"
        )
    # An HPA leaves a workload alone that was scaled to zero, but KEDA starts it.
    if given == 0 and spec.min_replicas and not autoscaler.name.startswith(keda.HPA_PREFIX):
        return 0
    # The load has not changed, so the HPA returns from a lower `given` to the present number.
    start = max(given or 0, min(now, spec.max_replicas))
    return max(start, spec.max_replicas if peak else spec.min_replicas)


def surge(limits: RollingUpdate | None, replicas: int) -> Surge:
    """Resolve a rollout's limits as the Deployment controller does."""
    if limits is None:
        return Surge()
    more = -(-_in_hundredths("maxSurge", limits.max_surge, replicas) // 100)
    fewer = _in_hundredths("maxUnavailable", limits.max_unavailable, replicas) // 100
    # It never runs more new pods than there are replicas.
    return Surge(min(more, replicas), fewer)


def _in_hundredths(name: str, limit: int | str | None, replicas: int) -> int:
    if isinstance(limit, str) and _PERCENT.fullmatch(limit):
        return int(limit[:-1]) * replicas
    if isinstance(limit, str) or (limit or 0) < 0:
        raise BadInput(f"{name}: {limit!r} is neither a number of pods nor a percentage")
    return (limit or 0) * 100
