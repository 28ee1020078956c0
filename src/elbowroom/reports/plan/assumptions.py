"""What a plan assumes about a workload's pods. Each assumption makes a yes less than sure."""

from collections.abc import Iterator

from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import DEFAULT_SCHEDULER
from elbowroom.kube.objects.storage import ALL_CSI_NODES
from elbowroom.kube.objects.templates import ALL_RESOURCE_QUOTAS
from elbowroom.kube.objects.workloads import ALL_RUNTIME_CLASSES
from elbowroom.reports.plan.replicas import Replicas
from elbowroom.reports.plan.simulation import Simulation
from elbowroom.scheduling import admission, extender_resources, pod_topology
from elbowroom.scheduling.framework import PendingPod
from elbowroom.scheduling.scheduler import ALL_NAMESPACES
from elbowroom.storage.model import network_storage
from elbowroom.storage.model.volume_binding import claims_of

# The labels and annotations, of a pod or its namespace, that make a webhook add containers.
INJECTORS = (
    *("sidecar.istio.io/inject", "istio-injection", "istio.io/rev", "linkerd.io/inject"),
    *("consul.hashicorp.com/connect-inject", "vault.hashicorp.com/agent-inject"),
    *("dapr.io/enabled", "kuma.io/sidecar-injection", "sidecar.opentelemetry.io/inject"),
)
# The annotations of a namespace that admission adds to the node selector of its pods.
NAMESPACE_SELECTORS = ("openshift.io/node-selector", "scheduler.alpha.kubernetes.io/node-selector")


def about_template(replicas: Replicas, snapshot: Snapshot) -> Iterator[str]:
    spec = replicas.template.spec
    if not replicas.refusal:
        if spec.runtime_class_name and not admission.runtime_class(spec, snapshot):
            yield f"the overhead and the node selector of RuntimeClass {spec.runtime_class_name}"
        if spec.priority_class_name and not admission.priority_class(spec, snapshot):
            yield f"PriorityClass {spec.priority_class_name}, which is unknown: 0 is assumed"
    if spec.resources and not replicas.pod.spec.resources:
        yield "the pod's own spec.resources, which an API server older than 1.34 drops"
    # Only a doubt, since a template from a snapshot of release 0.1.0 has no limits at all.
    for name in admission.lacking_limits(spec):
        yield f"the missing limit for {name}, without which the API server refuses the request"
    for each in (x for x in snapshot[ALL_NAMESPACES] if x.name == replicas.namespace):
        for selector in filter(None, map(each.metadata.annotations.get, NAMESPACE_SELECTORS)):
            yield f"the node selector {selector} of namespace {each.name}"
    yield from _injected(replicas, snapshot)


def about_quotas(namespace: str, snapshot: Snapshot) -> Iterator[str]:
    # A snapshot of release 0.1.0 has no RuntimeClasses, no quota's spec and no pod's limits.
    is_old = bool(snapshot.recorded) and ALL_RUNTIME_CLASSES in snapshot.unknown
    for quota in (x for x in snapshot[ALL_RESOURCE_QUOTAS] if x.metadata.namespace == namespace):
        uncounted = quota.spec.hard.keys() - quota.status.used.keys()
        if not quota.spec.hard and (is_old or not snapshot.live):
            yield f"ResourceQuota {quota.key}"
        elif is_old and any(name.startswith("limits.") for name in uncounted):
            yield f"the limits of running pods, which ResourceQuota {quota.key} counts"


def about_scheduling(pending: PendingPod, simulation: Simulation) -> Iterator[str]:
    pod, spec = pending.pod, pending.pod.spec
    if spec.scheduler_name != DEFAULT_SCHEDULER:
        yield f"the rules of scheduler {spec.scheduler_name}: the default scheduler's are assumed"
    if spec.scheduling_gates:
        yield "scheduling gates: they are assumed to be removed"
    if spec.resource_claims:
        yield "resourceClaims: the devices are assumed to be free"
    if len({each.topology_key for each in pod_topology.spread_constraints(pod)}) > 1:
        yield "the order of scheduling, on which a spread over several keys can depend"
    if simulation.scheduler.depends_on_first_choice(pending):
        yield "the node chosen for the first replica, which the others follow by pod affinity"
    for name in (x for x in pending.ignored_resources if x not in extender_resources.MARKERS):
        if name == extender_resources.EPHEMERAL_STORAGE:
            yield f"{name}, which the file gives for no node: it is assumed to fit"
        else:
            yield f"the scheduler extender that handles {name}"
    knows_limits = _knows_attach_limits(simulation.snapshot)
    for claim in claims_of(pending):
        each = claim.storage_class
        if claim.assumption:
            yield f"{claim.assumption}: it is assumed to fit"
        if each and network_storage.reaches_every_node(each):
            continue
        if each and not (each.waits_for_pod or claim.static_only or claim.cause):
            yield f"StorageClass {each.name} binds immediately, maybe where the pod cannot run"
        if each and not (claim.request or claim.static_only or knows_limits):
            yield "limits on how many volumes a node can attach"


def _knows_attach_limits(snapshot: Snapshot) -> bool:
    """Nodes that were written by hand have only the limits that were written with them."""
    by_hand = ALL_CSI_NODES not in snapshot.unknown and all(
        map(snapshot.is_preview, snapshot[ALL_NODES])
    )
    return by_hand or snapshot.is_complete(ALL_CSI_NODES)


def _injected(replicas: Replicas, snapshot: Snapshot) -> Iterator[str]:
    spec, metadata = replicas.template.spec, replicas.template.metadata
    own = {each.name for each in spec.containers + spec.init_containers}
    running = (pod.spec.containers + pod.spec.init_containers for pod in replicas.existing)
    if extra := sorted({x.name for each in running if len(each) > len(own) for x in each} - own):
        yield (
            f"container {wording.listed(extra, 3)}, which the running pods have and the template"
            " lacks: a webhook may add it again"
        )
        return
    around = (x.metadata for x in snapshot[ALL_NAMESPACES] if x.name == replicas.namespace)
    marks = {
        k: x for each in (*around, metadata) for k, x in (each.labels | each.annotations).items()
    }
    if marks.get(INJECTORS[0]) == "false":
        marks = {key: value for key, value in marks.items() if "istio" not in key}
    for key in (x for x in INJECTORS if marks.get(x, "false") not in ("false", "disabled")):
        yield f"the containers that a webhook adds because of {key}"
