"""Builds the pods and PVCs that a workload or a Headroom would have."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from elbowroom.api.headroom import DOMAIN_LABEL, OWNER_LABEL, PRIORITY, Headroom
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import ObjectMeta, OwnerReference
from elbowroom.kube.objects import pod as pods
from elbowroom.kube.objects.pod import Pod
from elbowroom.kube.objects.storage import PersistentVolumeClaim
from elbowroom.kube.objects.templates import PodTemplate, RollingUpdate, WorkloadSpec
from elbowroom.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from elbowroom.kube.taints import Toleration
from elbowroom.reports.plan import strategies
from elbowroom.reports.plan.pod_groups import OWNER_LABELS
from elbowroom.scheduling import admission
from elbowroom.scheduling.pods import owner_label
from elbowroom.scheduling.refusal import Refusal
from elbowroom.storage.model.planned_claims import unbound_copy as unbound_copy

# The kinds whose controllers are known. Any other needs a pod template and `replicas`.
KNOWN_KINDS = {
    *(("", kind) for kind in ("Pod", "ReplicationController")),
    *(("apps", kind) for kind in ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet")),
    *(("apps.kruise.io", kind) for kind in ("CloneSet", "DaemonSet", "StatefulSet")),
    *(("batch", kind) for kind in ("CronJob", "Job")),
    ("apps.openshift.io", "DeploymentConfig"),
    ("argoproj.io", "Rollout"),
}
# The label that a controller adds to tell one revision's pods from another's.
REVISION_LABELS = {
    "Deployment": "pod-template-hash",
    "Rollout": "rollouts-pod-template-hash",
    "StatefulSet": "controller-revision-hash",
}
_BY_REPLICA_SET = ("Deployment", "Rollout")
_DAEMONS_TOLERATE = (
    *(f"{state}:NoExecute" for state in ("not-ready", "unreachable")),
    *(f"{state}-pressure:NoSchedule" for state in ("disk", "memory", "pid")),
    "unschedulable:NoSchedule",
)

# A namespace, a kind and a name.
WorkloadKey = tuple[str, str, str]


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
    template: PodTemplate = field(default_factory=PodTemplate)
    # Its template in the cluster, if that is known.
    stored: PodTemplate | None = None
    # None if a rollout adds no pods.
    rollout: RollingUpdate | None = None
    # How many of `wanted` exist only during a rollout.
    surge: int = 0
    # Whether `wanted` is an HPA's maximum.
    at_maximum: bool = False
    # Why the API server would refuse the workload or its pods, apart from a quota.
    refusal: Refusal | None = None
    # Its pods in the cluster that have not finished.
    existing: list[Pod] = field(default_factory=list)
    not_modelled: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{self.namespace and '/'}{self.name}"

    @property
    def namespace(self) -> str:
        return self.pod.metadata.namespace

    @property
    def key(self) -> WorkloadKey:
        return self.namespace, self.kind, self.name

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


def owners(pod: Pod) -> Iterator[WorkloadKey]:
    """Yield the pod itself, its controller, and the workload that made that controller."""
    namespace, labels = pod.metadata.namespace, pod.metadata.labels
    yield namespace, "Pod", pod.name
    if (owner := pod.controller) is None:
        return
    yield namespace, owner.kind, owner.name
    yield from ((namespace, kind, labels[x]) for kind, x in OWNER_LABELS.items() if x in labels)
    name, _, suffix = owner.name.rpartition("-")
    if owner.kind == "ReplicationController" and labels.get("deploymentconfig") == name:
        yield namespace, "DeploymentConfig", name
    for kind in _BY_REPLICA_SET if owner.kind == "ReplicaSet" else ():
        if labels.get(REVISION_LABELS[kind]) == suffix:
            yield namespace, kind, name


def of_spec(key: WorkloadKey, spec: WorkloadSpec, snapshot: Snapshot) -> Replicas:
    """Build a workload's pod. `wanted` is as in the spec, whatever scales it."""
    (namespace, kind, name), template = key, spec.template
    admission.check(template.spec)
    pod = admission.admitted(template, namespace, name, snapshot)
    _add_controllers_fields(pod, kind, name)
    replicas = Replicas(kind, name, _wanted(kind, spec), pod, first_ordinal=spec.ordinals.start)
    replicas.template, replicas.rollout = template, strategies.limits_of(kind, spec)
    volumes = template.spec.volumes
    replicas.ephemeral = {x.name: x.ephemeral.volume_claim_template for x in volumes if x.ephemeral}
    replicas.persistent = {each.name: each for each in spec.volume_claim_templates}
    for volume, claim in (replicas.ephemeral | replicas.persistent).items():
        if claim.requested <= 0:
            raise BadInput(f"the claim template {volume} needs resources.requests.storage")
    replicas.refusal = admission.refusal(template, namespace, name, snapshot)
    return replicas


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


def _add_controllers_fields(pod: Pod, kind: str, name: str) -> None:
    metadata, owner = pod.metadata, (kind, name)
    if kind in REVISION_LABELS:
        metadata.labels[REVISION_LABELS[kind]] = "planned"
    if kind in _BY_REPLICA_SET:
        owner = "ReplicaSet", f"{name}-planned"
    elif kind == "CronJob":
        owner = "Job", f"{name}-planned"
    elif kind == "Job":
        metadata.labels |= {"job-name": name, "batch.kubernetes.io/job-name": name}
    elif kind == "DaemonSet":
        states = (*_DAEMONS_TOLERATE, *["network-unavailable:NoSchedule"] * pod.spec.host_network)
        for state, _, effect in (each.partition(":") for each in states):
            pod.spec.tolerations += (
                Toleration(f"node.kubernetes.io/{state}", "Exists", "", effect),
            )
    if kind != "Pod":
        metadata.owner_references = (OwnerReference("", *owner, controller=True),)


def _wanted(kind: str, spec: WorkloadSpec) -> int:
    wanted = spec.parallelism if kind.endswith("Job") and spec.replicas is None else spec.replicas
    wanted = min(x for x in (1 if wanted is None else wanted, spec.completions) if x is not None)
    if wanted < 0:
        raise BadInput(f"it asks for {wanted} pods, which is negative")
    return wanted
