"""Builds the pods and PVCs that a workload or a Headroom would have."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from elbowroom.api.headroom import DOMAIN_LABEL, OWNER_LABEL, PRIORITY, Headroom
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import manifests
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import Object, ObjectMeta, Struct
from elbowroom.kube.objects import pod as pods
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.objects.templates import PodTemplate, Workload, WorkloadSpec
from elbowroom.kube.objects.workloads import ALL_PRIORITY_CLASSES
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from elbowroom.scheduling import admission
from elbowroom.scheduling.pods import owner_label

WORKLOAD_KINDS = {
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("batch", "CronJob"),
    ("batch", "Job"),
    ("", "Pod"),
}
# The label that a controller adds to tell one revision's pods from another's.
REVISION_LABELS = {"Deployment": "pod-template-hash", "StatefulSet": "controller-revision-hash"}


class _CronJobSpec(Struct):
    job_template: Workload


class _CronJob(Object, kw_only=True):
    spec: _CronJobSpec


@dataclass
class Replicas:
    kind: str
    name: str
    wanted: int
    pod: Pod
    # The templates of generic ephemeral volumes, by volume name. Each replica gets new PVCs.
    ephemeral: dict[str, PersistentVolumeClaim] = field(default_factory=dict)
    # A StatefulSet's volumeClaimTemplates. A PVC that exists already is reused.
    persistent: dict[str, PersistentVolumeClaim] = field(default_factory=dict)
    first_ordinal: int = 0
    not_modelled: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        namespace = self.pod.metadata.namespace
        return f"{self.kind} {namespace}/{self.name}" if namespace else f"{self.kind} {self.name}"

    def owns(self, pod: Pod) -> bool:
        labels = pod.metadata.labels
        if self.kind == "Headroom":
            return self.pod.metadata.labels.items() <= labels.items()
        if pod.metadata.namespace != self.pod.metadata.namespace or pod.terminating:
            return False
        if self.kind == "Pod":
            return pod.name == self.name
        expected = self.kind, self.name
        if self.kind == "Deployment":
            expected = "ReplicaSet", f"{self.name}-{labels.get(REVISION_LABELS[self.kind])}"
        owner = pod.controller
        return owner is not None and (owner.kind, owner.name) == expected

    def pod_name(self, index: int) -> str:
        number = self.first_ordinal + index
        return f"{self.name}-{number}" if self.kind == "StatefulSet" else f"{self.name} #{number}"

    def replica(
        self, index: int, existing: dict[str, PersistentVolumeClaim]
    ) -> tuple[Pod, dict[str, PersistentVolumeClaim]]:
        """Return the pod with this index, and the PVCs that would be created for it."""
        name, namespace = self.pod_name(index), self.pod.metadata.namespace
        volumes = [each for each in self.pod.spec.volumes if each.name not in self.persistent]
        claims = {f"{name}-{volume}": claim for volume, claim in self.ephemeral.items()}
        for volume, claim in self.persistent.items():
            volumes.append(pods.Volume(volume, pods.ClaimSource(f"{volume}-{name}")))
            if f"{namespace}/{volume}-{name}" not in existing:
                claims[f"{volume}-{name}"] = claim
        metadata = msgspec.structs.replace(self.pod.metadata, name=name)
        pod = Pod(metadata, msgspec.structs.replace(self.pod.spec, volumes=tuple(volumes)))
        made = (unbound_copy(claim, namespace, key) for key, claim in claims.items())
        return pod, {each.key: each for each in made}


def unbound_copy(claim: PersistentVolumeClaim, namespace: str, name: str) -> PersistentVolumeClaim:
    spec = msgspec.structs.replace(claim.spec, volume_name="")
    spec.storage_class_name = claim.named_class
    metadata = ObjectMeta(name, namespace, uid=f"planned/{namespace}/{name}")
    return PersistentVolumeClaim(metadata, spec)


def of_workload(manifest: manifests.Manifest, namespace: str, snapshot: Snapshot) -> Replicas:
    spec = _spec_of(manifest)
    try:
        return _of_spec(manifest.kind, manifest.name or "(unnamed)", namespace, spec, snapshot)
    except BadInput as error:
        raise BadInput(f"{manifest}: {error}") from None


def of_headroom(headroom: Headroom, domain: str, wanted: int) -> Replicas:
    spec = headroom.spec
    requirements = spec.node_selector.requirements if spec.node_selector else []
    if spec.spread_by:
        requirements = [*requirements, Requirement(spec.spread_by, "In", [domain])]
    nodes = pods.NodeAffinity(NodeSelector([NodeSelectorTerm(requirements)]))
    labels = {OWNER_LABEL: owner_label(headroom.name), DOMAIN_LABEL: domain}
    placeholder = pods.PodSpec(
        containers=(
            pods.Container("pause", resources=pods.Requirements(spec.placeholder.requests)),
        ),
        priority=PRIORITY,
        preemption_policy="Never",
        affinity=pods.Affinity(nodes) if requirements else None,
        tolerations=tuple(spec.tolerations),
    )
    name = f"{headroom.name} in {domain}" if domain else headroom.name
    return Replicas("Headroom", name, wanted, Pod(ObjectMeta(name, labels=labels), placeholder))


def _spec_of(manifest: manifests.Manifest) -> WorkloadSpec:
    if manifest.kind == "CronJob":
        return manifest.decode(_CronJob).spec.job_template.spec
    if manifest.kind != "Pod":
        return manifest.decode(Workload).spec
    template = manifest.decode(PodTemplate)
    if template.metadata.resource_version:
        # The pod was read from a cluster, so its nodeName is the scheduler's choice, not a rule.
        template.spec.node_name = ""
    return WorkloadSpec(template)


def _of_spec(
    kind: str, name: str, namespace: str, spec: WorkloadSpec, snapshot: Snapshot
) -> Replicas:
    template = spec.template
    admission.check(template.spec)
    pod = admission.admitted(template, namespace, name, snapshot)
    if kind in REVISION_LABELS:
        pod.metadata.labels[REVISION_LABELS[kind]] = "planned"
    if kind == "Job":
        pod.metadata.labels |= {"job-name": name, "batch.kubernetes.io/job-name": name}
    replicas = Replicas(kind, name, _wanted(kind, spec), pod, first_ordinal=spec.ordinals.start)
    volumes = template.spec.volumes
    replicas.ephemeral = {x.name: x.ephemeral.volume_claim_template for x in volumes if x.ephemeral}
    replicas.persistent = {each.name: each for each in spec.volume_claim_templates}
    for volume, claim in (replicas.ephemeral | replicas.persistent).items():
        if claim.requested <= 0:
            raise BadInput(f"the claim template {volume} needs resources.requests.storage")
    for resource, amount in effective_requests(pod).items():
        if amount < 0:
            raise BadInput(f"its request for {resource} is negative")
    replicas.not_modelled = list(_not_modelled(template, snapshot))
    return replicas


def _wanted(kind: str, spec: WorkloadSpec) -> int:
    wanted = spec.parallelism if kind.endswith("Job") else spec.replicas
    wanted = min(x for x in (1 if wanted is None else wanted, spec.completions) if x is not None)
    if wanted < 0:
        raise BadInput(f"it asks for {wanted} pods, which is negative")
    return wanted


def _not_modelled(template: PodTemplate, snapshot: Snapshot) -> Iterator[str]:
    spec = template.spec
    if spec.runtime_class_name and not spec.overhead:
        yield f"the overhead and the node selector of RuntimeClass {spec.runtime_class_name}"
    if spec.priority_class_name and not admission.priority_class(spec, snapshot):
        if snapshot.live and ALL_PRIORITY_CLASSES not in snapshot.unknown:
            raise BadInput(f"there is no PriorityClass {spec.priority_class_name}")
        yield f"PriorityClass {spec.priority_class_name}, which is unknown: 0 is assumed"
