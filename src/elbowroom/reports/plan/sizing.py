"""Builds the replicas of each workload in a release, in the number that the cluster would run."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.manifests import Manifest, field_error
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.objects.templates import (
    ALL_DEPLOYMENTS,
    ALL_STATEFUL_SETS,
    PodTemplate,
    WorkloadSpec,
)
from elbowroom.kube.objects.workloads import ALL_AUTOSCALERS, HorizontalPodAutoscaler
from elbowroom.reports.plan import (
    assumptions,
    caveats,
    claims,
    pod_groups,
    replica_counts,
    replicas,
    strategies,
)
from elbowroom.reports.plan.plan_report import PlanReport
from elbowroom.reports.plan.pod_groups import PodGroup
from elbowroom.reports.plan.release import Release
from elbowroom.reports.plan.replicas import Replicas, WorkloadKey

_STORED = {"Deployment": ALL_DEPLOYMENTS, "StatefulSet": ALL_STATEFUL_SETS}
_NOT_SCALED = ("CronJob", "DaemonSet", "Job", "Pod")


class ReleaseWorkloads:
    def __init__(self, snapshot: Snapshot, release: Release, namespace: str, *, peak: bool) -> None:
        """The snapshot has the release's HPAs and admission objects, and the old workloads."""
        self.replicas: list[Replicas] = []
        # A plan for each workload whose pods cannot be known.
        self.unknown: list[PlanReport] = []
        self._snapshot, self._peak = snapshot, peak
        self._stored = {
            (x.metadata.namespace, kind, x.name): x.spec
            for kind, query in _STORED.items()
            for x in snapshot[query]
        }
        self._autoscalers = {_target_of(each): each for each in snapshot[ALL_AUTOSCALERS]}
        names = {x.name for x in release.manifests} | {x[2] for x in self._autoscalers}
        namespaces = {x.namespace or namespace for x in release.manifests}
        self._pods = _pods_by_owner(snapshot, namespaces, names)
        keys = [
            (x.namespace or namespace, x.kind, x.name or "(unnamed)") for x in release.workloads
        ]
        specs = list(map(strategies.spec_of, release.workloads))
        known = self._stored | {key: spec for key, (spec, _) in zip(keys, specs, strict=True)}
        for manifest, key, (spec, source) in zip(release.workloads, keys, specs, strict=True):
            if source is None or spec.template.spec.containers:
                self._add(manifest, key, spec)
            elif borrowed := known.get((key[0], source.kind, source.name)):
                self._add(manifest, key, msgspec.structs.replace(spec, template=borrowed.template))
            else:
                self._cannot_tell(
                    manifest, key[0], f"takes its pods from {source.kind} {source.name}"
                )
        for manifest, groups in release.grouped:
            self._add_groups(manifest, manifest.namespace or namespace, groups)
        planned = set(keys)
        autoscalers = {each.key: each for each in snapshot[ALL_AUTOSCALERS]}
        for manifest in release.autoscalers:
            where = manifest.namespace or namespace
            if (key := _target_of(autoscalers[f"{where}/{manifest.name}"])) in planned:
                continue
            if stored := self._stored.get(key):
                self._add(manifest, key, msgspec.structs.replace(stored, replicas=None))
            else:
                self._cannot_tell(manifest, where, f"scales {key[1]} {key[2]}")

    def _cannot_tell(self, manifest: Manifest, namespace: str, does: str) -> None:
        why = f"{does}, which is neither in the release nor known in the cluster"
        self.unknown.append(caveats.unplanned(manifest, namespace, why))

    def _add_groups(self, manifest: Manifest, namespace: str, groups: list[PodGroup]) -> None:
        """Plan each group as a workload, under a name such as `training/worker`."""
        name = manifest.name or "(unnamed)"
        pods = self._pods.get((namespace, manifest.kind, name), [])
        for group in groups:
            key = namespace, manifest.kind, f"{name}/{group.name}"
            self._pods[key] = [x for x in pods if pod_groups.group_of(x, groups) is group]
            try:
                template = meta.convert(group.template, PodTemplate)
            except msgspec.ValidationError as error:
                raise manifest.error(field_error(error, group.path)) from None
            count = max(group.replicas, group.most) if self._peak else group.replicas
            self._add(manifest, key, WorkloadSpec(template, replicas=count))
            self.replicas[-1].at_maximum = count > group.replicas

    def _add(self, manifest: Manifest, key: WorkloadKey, spec: WorkloadSpec) -> None:
        with _naming(manifest):
            each = replicas.of_spec(key, spec, self._snapshot)
            each.existing = self._pods.get(key, [])
            each.stored = self._stored[key].template if key in self._stored else None
            if each.kind not in _NOT_SCALED:
                self._scale(each, spec.replicas)
            replica_counts.surge(each.rollout, each.wanted)
        each.not_modelled += assumptions.about_template(each, self._snapshot)
        if key[1] == manifest.kind and (manifest.group, key[1]) not in replicas.KNOWN_KINDS:
            each.not_modelled.append(
                f"the controller of {each}: each replica is assumed to be one pod from its template"
            )
        if manifest.group == "apps" and each.kind == "StatefulSet":
            if stored := self._stored.get(key):
                each.refusal = claims.template_refusal(each, stored) or each.refusal
            elif each.existing and (why := self._snapshot.why_unknown(ALL_STATEFUL_SETS)):
                claims.compare_with_claims(each, why, self._snapshot)
        self.replicas.append(each)

    def _scale(self, each: Replicas, given: int | None) -> None:
        """Set `wanted`. Applying a manifest without `replicas` leaves the present number."""
        stored = self._stored.get(each.key)
        now = len(each.existing) if stored is None or stored.replicas is None else stored.replicas
        if autoscaler := self._autoscalers.get(each.key):
            each.wanted = replica_counts.autoscaled(given, now, autoscaler, peak=self._peak)
            each.at_maximum, bounds = self._peak, autoscaler.spec
            each.notes.append(
                f"{each} is planned with {wording.counted(each.wanted, 'replica')}:"
                f" HorizontalPodAutoscaler {autoscaler.name} keeps it between"
                f" {bounds.min_replicas:,} and {bounds.max_replicas:,}."
            )
            return
        if given is None:
            each.wanted = max(1, now)
        if why := self._snapshot.unknown.get(ALL_AUTOSCALERS):
            each.not_modelled.append(f"any HorizontalPodAutoscaler of {each}: {why}")


def add_surge(each: Replicas) -> None:
    """Add the pods that exist only during a rollout. A DaemonSet's depend on its nodes."""
    if each.kind != "DaemonSet" and (more := replica_counts.surge(each.rollout, each.wanted).pods):
        each.notes.append(
            f"{each} has {wording.counted(each.wanted, 'replica')}, and {more:,} more in a rollout."
        )
        each.wanted, each.surge = each.wanted + more, more


def _target_of(autoscaler: HorizontalPodAutoscaler) -> WorkloadKey:
    target = autoscaler.spec.scale_target_ref
    return autoscaler.metadata.namespace, target.kind, target.name


def _pods_by_owner(
    snapshot: Snapshot, namespaces: set[str], names: set[str]
) -> dict[WorkloadKey, list[Pod]]:
    found = defaultdict(list)
    for pod in snapshot[ALL_PODS]:
        if pod.metadata.namespace in namespaces and pod.is_live:
            for key in replicas.owners(pod):
                if key[2] in names:
                    found[key].append(pod)
    return found


@contextlib.contextmanager
def _naming(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise manifest.error(str(error)) from None
