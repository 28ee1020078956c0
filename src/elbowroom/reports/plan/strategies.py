"""Reads the pod template and the rollout's limits from each kind of workload."""

from typing import Any

import msgspec
from msgspec.structs import replace

from elbowroom.kube.manifests import Manifest
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.pod import Present
from elbowroom.kube.objects.templates import PodTemplate, RollingUpdate, Strategy, WorkloadSpec
from elbowroom.kube.objects.workloads import ObjectReference

_QUARTER = "25%"


class _Canary(RollingUpdate):
    traffic_routing: Present | None = None


class _Strategy(Strategy):
    # Argo Rollouts.
    canary: _Canary | None = None
    blue_green: Present | None = None
    # OpenShift's DeploymentConfig.
    rolling_params: RollingUpdate = msgspec.field(default_factory=RollingUpdate)


class _UpdateStrategy(Strategy):
    # OpenKruise's CloneSet.
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class _Spec(WorkloadSpec):
    # Its form differs between kinds, and no plan reads it.
    selector: Any = None
    pod_template: PodTemplate | None = None
    workload_ref: ObjectReference | None = None
    strategy: _Strategy | str = msgspec.field(default_factory=_Strategy)  # type: ignore[assignment]
    update_strategy: _UpdateStrategy | str = ""  # type: ignore[assignment]
    job_template: "_Workload | None" = None


class _Workload(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def spec_of(manifest: Manifest) -> tuple[WorkloadSpec, ObjectReference | None]:
    """Return the spec in a Deployment's form, and the workload whose template it borrows."""
    if manifest.kind == "Pod":
        template = manifest.decode(PodTemplate)
        if template.metadata.resource_version:
            # The pod was read from a cluster, so its nodeName is the scheduler's choice.
            template.spec.node_name = ""
        return WorkloadSpec(template), None
    spec = manifest.decode(_Workload).spec
    spec = spec.job_template.spec if spec.job_template else spec
    own = spec.template if spec.template.spec.containers else spec.pod_template
    plain = replace(
        spec,
        template=own or spec.template,
        strategy=_as_deployments(manifest.kind, spec),
        update_strategy=spec.update_strategy
        if isinstance(spec.update_strategy, Strategy)
        else Strategy(),
    )
    return plain, spec.workload_ref


def limits_of(kind: str, spec: WorkloadSpec) -> RollingUpdate | None:
    """Return the limits of a rollout with their defaults. None if it adds no pods."""
    if kind == "DaemonSet":
        is_rolling = spec.update_strategy.type != "OnDelete"
        return spec.update_strategy.rolling_update if is_rolling else None
    given = spec.strategy.rolling_update
    if spec.strategy.type == "Recreate":
        return None
    if kind not in ("Deployment", "DeploymentConfig", "Rollout"):
        return given
    surge, unavailable = given.max_surge, given.max_unavailable
    return RollingUpdate(*(_QUARTER if each is None else each for each in (surge, unavailable)))


def _as_deployments(kind: str, spec: _Spec) -> Strategy:
    strategy, update = spec.strategy, spec.update_strategy
    if kind == "CloneSet" and not isinstance(update, str):
        return Strategy("", RollingUpdate(update.max_surge, update.max_unavailable or "20%"))
    if isinstance(strategy, str):
        return Strategy(strategy)
    canary = strategy.canary
    # These keep all stable pods while a full set of new ones starts.
    if strategy.blue_green or (canary and canary.traffic_routing):
        return Strategy("", RollingUpdate("100%", 0))
    limits = strategy.rolling_params if kind == "DeploymentConfig" else strategy.rolling_update
    return Strategy(strategy.type, canary or limits)
