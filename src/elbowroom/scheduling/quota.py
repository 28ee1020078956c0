"""Counts pods, PVCs and other objects against ResourceQuotas, as the API server does."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from elbowroom.cluster import wording
from elbowroom.cluster.changes import Change, patch_command
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube import quantity
from elbowroom.kube.meta import naming_object
from elbowroom.kube.objects.pod import ALL_PODS, Pod, PodSpec, Requirements
from elbowroom.kube.objects.storage import ALL_CLAIMS, PersistentVolumeClaim
from elbowroom.kube.objects.templates import ALL_RESOURCE_QUOTAS, PodTemplate, ResourceQuota
from elbowroom.kube.objects.workloads import ALL_RUNTIME_CLASSES
from elbowroom.kube.pod_requests import effective_requests
from elbowroom.kube.resource import Query
from elbowroom.scheduling import admission
from elbowroom.scheduling.refusal import Amounts, Refusal, amounts, as_quantity, pod_limits

# All that this module and `admission.refusal` read.
QUERIES: tuple[Query[Any], ...] = (
    *admission.QUERIES,
    ALL_RUNTIME_CLASSES,
    ALL_RESOURCE_QUOTAS,
    ALL_PODS,
    ALL_CLAIMS,
)

_COMPUTE = ("cpu", "memory")
_ATTRIBUTES_CLASS = "VolumeAttributesClass"


@dataclass(frozen=True)
class Charge:
    """What one object counts for, by the names that a quota's `hard` has."""

    namespace: str
    usage: Amounts
    # The scopes that the object is in, each with its value if it has one.
    scopes: dict[str, str] = field(default_factory=dict)
    # The kind, since each scope is for one kind only.
    kind: str = ""
    # For each name that a quota forces a pod to set, a container that does not.
    unset: dict[str, str] = field(default_factory=dict)

    def counts_against(self, quota: ResourceQuota) -> bool:
        return all(
            self.kind == (ALL_CLAIMS.resource.kind if x.key == _ATTRIBUTES_CLASS else "Pod")
            and x.matches(self.scopes)
            for x in quota.scopes
        )


def pod_charge(pod: Pod) -> Charge:
    spec, usage = pod.spec, {"count/pods": 1}
    if not pod.status.finished:
        usage["pods"] = 1
        for name, amount in effective_requests(pod).items():
            usage[f"requests.{name}"] = amount
            if "/" not in name:
                usage[name] = amount
        overhead = amounts(spec.overhead or {})
        for name, amount in pod_limits(spec).items():
            if name in (*_COMPUTE, "ephemeral-storage"):
                usage[f"limits.{name}"] = amount and amount + overhead.get(name, 0)
    return Charge(pod.metadata.namespace, usage, _scopes(spec), "Pod", dict(_unset(spec)))


def claim_charge(claim: PersistentVolumeClaim) -> Charge:
    size = max(claim.requested, quantity.value(claim.status.allocated_resources.get("storage", 0)))
    usage = {"persistentvolumeclaims": 1, "requests.storage": size}
    if name := claim.class_name:
        usage |= {f"{name}.storageclass.storage.k8s.io/{key}": x for key, x in usage.items()}
    usage["count/persistentvolumeclaims"] = 1
    attributes = claim.spec.volume_attributes_class_name
    scopes = {_ATTRIBUTES_CLASS: attributes} if attributes else {}
    return Charge(claim.metadata.namespace, usage, scopes, ALL_CLAIMS.resource.kind)


def refusal(
    template: PodTemplate, namespace: str, name: str, snapshot: Snapshot, count: int = 1
) -> Refusal | None:
    """Return why a quota refuses the template's next pod. The fix is for `count` more pods."""
    pod = admission.admitted(template, namespace, name, snapshot)
    return Quotas(snapshot).refusal([pod_charge(pod)], count)


def claim_refusal(claim: PersistentVolumeClaim, snapshot: Snapshot) -> Refusal | None:
    """Return why a quota refuses a PVC that does not exist yet."""
    return Quotas(snapshot).refusal([claim_charge(claim)])


class Quotas:
    """The ResourceQuotas of a snapshot, with their usage as a plan changes it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._by_namespace: dict[str, list[ResourceQuota]] = defaultdict(list)
        for each in snapshot[ALL_RESOURCE_QUOTAS]:
            self._by_namespace[each.metadata.namespace].append(each)
        # A plan may change these in the snapshot before it first asks about a namespace.
        self._pods, self._claims = snapshot[ALL_PODS], snapshot[ALL_CLAIMS]
        self._used: dict[str, Counter[str]] = {}

    def of(self, namespace: str) -> Sequence[ResourceQuota]:
        return self._by_namespace.get(namespace, ())

    def add(self, charges: Sequence[Charge], step: int = 1) -> None:
        """Count objects that are created, or with a `step` of -1, deleted."""
        for quota, usage in self._demands(charges):
            used = self._used_of(quota)
            for name, amount in usage.items():
                used[name] = max(0, used[name] + step * amount)

    def refusal(self, charges: Sequence[Charge], count: int = 1) -> Refusal | None:
        """Return why these objects would be refused. The fix is for `count` sets of them."""
        for charge in charges:
            for quota in filter(charge.counts_against, self.of(charge.namespace)):
                if unset := sorted(charge.unset.keys() & quota.spec.hard.keys()):
                    return _must_be_set(quota, unset, charge.unset[unset[0]])
        exceeded = next(self._exceeded(charges, 1), None)
        if exceeded is None:
            return None
        quota, needed = exceeded
        name = next(iter(needed))
        hard, used = amounts(quota.spec.hard)[name], self._used_of(quota)[name]
        reason = (
            f"ResourceQuota {quota.key} limits {name} to {as_quantity(name, hard)};"
            f" {as_quantity(name, used)} would be in use, and"
            f" {as_quantity(name, (needed[name] - used) * count)} more is needed"
        )
        return raising(reason, list(self._exceeded(charges, count)))

    def _exceeded(
        self, charges: Sequence[Charge], count: int
    ) -> Iterator[tuple[ResourceQuota, Amounts]]:
        """Yield each quota that is too small, with the limits that would do."""
        for quota, usage in self._demands(charges):
            used, hard = self._used_of(quota), amounts(quota.spec.hard)
            totals = {name: used[name] + x * count for name, x in usage.items() if x > 0}
            if needed := {name: total for name, total in totals.items() if total > hard[name]}:
                yield quota, needed

    def _demands(self, charges: Sequence[Charge]) -> Iterator[tuple[ResourceQuota, Amounts]]:
        for quota in self.of(charges[0].namespace) if charges else ():
            counted = [each.usage for each in charges if each.counts_against(quota)]
            yield quota, {name: sum(x.get(name, 0) for x in counted) for name in quota.spec.hard}

    def _used_of(self, quota: ResourceQuota) -> Counter[str]:
        """Return the quota's own count. For a limit that is new, count the pods and PVCs."""
        if quota.key not in self._used:
            with naming_object(quota):
                hard, reported = amounts(quota.spec.hard), amounts(quota.status.used)
            counted: Counter[str] = Counter()
            for charge in self._existing(quota) if hard.keys() - reported.keys() else ():
                counted.update(charge.usage if charge.counts_against(quota) else {})
            self._used[quota.key] = Counter({x: reported.get(x, counted[x]) for x in hard})
        return self._used[quota.key]

    def _existing(self, quota: ResourceQuota) -> Iterator[Charge]:
        namespace = quota.metadata.namespace
        yield from (pod_charge(x) for x in self._pods if x.metadata.namespace == namespace)
        yield from (claim_charge(x) for x in self._claims if x.metadata.namespace == namespace)


def raising(reason: str, exceeded: Sequence[tuple[ResourceQuota, Amounts]]) -> Refusal:
    """Return a refusal whose fix raises the quotas to these limits."""
    changes, lines = [], []
    for quota, needed in exceeded:
        hard = {name: as_quantity(name, amount) for name, amount in needed.items()}
        body, namespace = {"spec": {"hard": hard}}, quota.metadata.namespace
        changes.append(Change("patch", "ResourceQuota", quota.name, body, namespace))
        limits = ", ".join(f"{name}: {amount}" for name, amount in hard.items())
        lines += [f"# Raise ResourceQuota {quota.key} to {limits}.", patch_command(changes[-1])]
    return Refusal("quota", reason, "\n".join(lines), tuple(changes))


def _must_be_set(quota: ResourceQuota, names: list[str], container: str) -> Refusal:
    fields = wording.listed(sorted({x if "." in x else f"requests.{x}" for x in names}))
    reason = (
        f"ResourceQuota {quota.key} requires every container to set {fields},"
        f" and container {container} does not"
    )
    fix = f"Set {fields} in each container, or add a LimitRange with defaults to the namespace."
    return Refusal("quota", reason, fix)


def _unset(spec: PodSpec) -> Iterator[tuple[str, str]]:
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return
    for container in reversed(spec.containers + spec.init_containers):
        given = container.resources or Requirements()
        for name in _COMPUTE:
            if name not in given.requests:
                yield from ((name, container.name), (f"requests.{name}", container.name))
            if name not in given.limits:
                yield f"limits.{name}", container.name


def _scopes(spec: PodSpec) -> dict[str, str]:
    given = (spec.resources, *(x.resources for x in spec.containers + spec.init_containers))
    lists = (amounts(y) for x in given if x for y in (x.requests, x.limits))
    asks_for_compute = any(each.get(name) for each in lists for name in _COMPUTE)
    scopes = {
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating": "",
        "NotBestEffort" if asks_for_compute else "BestEffort": "",
    }
    if spec.priority_class_name:
        scopes["PriorityClass"] = spec.priority_class_name
    rules = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    terms = (term for rule in rules if rule for term in rule.required)
    if any(term.namespaces or term.namespace_selector is not None for term in terms):
        scopes["CrossNamespacePodAffinity"] = ""
    return scopes
