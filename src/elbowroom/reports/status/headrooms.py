"""The headroom section of `status`."""

from typing import Any

import msgspec

from elbowroom.api.headroom import ALL_HEADROOMS, Headroom, HeadroomStatus, MinSize
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom.model import spare_disk, status_conditions
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.headroom.model.tracker import HeadroomTracker
from elbowroom.kube.errors import BadInput
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_STORAGE_CLASSES
from elbowroom.kube.resource import Query

QUERIES: tuple[Query[Any], ...] = (ALL_HEADROOMS, ALL_NODES, ALL_PODS, ALL_STORAGE_CLASSES)


class DomainReport(msgspec.Struct):
    name: str
    wanted: int
    held: int | None
    pending: int | None


class HeadroomReport(msgspec.Struct, rename="camel"):
    name: str
    wanted: int | None = None
    held: int | None = None
    pending: int | None = None
    hit_rate: float | None = None
    idle_cores: float | None = None
    ready: bool | None = None
    state: str = "Unknown"
    # The Ready condition's message, or why it is unknown.
    message: str = ""
    warnings: list[str] = []
    domains: list[DomainReport] = []


def report(snapshot: Snapshot, usage_index: NodeUsageIndex) -> list[HeadroomReport] | None:
    if ALL_HEADROOMS in snapshot.unknown and snapshot.why_unlisted(ALL_HEADROOMS):
        return None
    headrooms = sorted(snapshot[ALL_HEADROOMS], key=lambda each: each.name)
    return [_report(each, snapshot, usage_index) for each in headrooms]


def _report(headroom: Headroom, snapshot: Snapshot, usage_index: NodeUsageIndex) -> HeadroomReport:
    found, now = HeadroomReport(headroom.name), snapshot.time.timestamp()
    # A Headroom that was never applied has no placeholders, even if the file lacks the pods.
    unapplied = snapshot.is_preview(headroom) and ALL_PODS not in snapshot.unknown
    pods_known = unapplied or snapshot.is_complete(ALL_PODS)
    if pods_known:
        found.held, found.pending = usage_index.placeholders(headroom.name)
    try:
        tracker = HeadroomTracker(headroom, _status_to_resume(headroom))
    except BadInput as error:
        if snapshot.is_preview(headroom):
            raise BadInput(f"Headroom {headroom.name}: {error}") from None
        found.ready, found.state, found.message = False, status_conditions.INVALID_SPEC, str(error)
        return found
    found.hit_rate = tracker.hit_rate(now)
    if found.held is not None:
        found.idle_cores = found.held * tracker.policy.unit.get("cpu", 0) / 1000
    usage_index.attach(tracker)
    decision = tracker.decide(now)
    if reason := _why_unknown(headroom, snapshot):
        fixed = all(each.replicas is not None for each in _sizes(headroom))
        if fixed and not headroom.spec.spread_by:
            found.wanted = sum(decision.wanted.values())
        found.message = reason
        return found
    disk_plan = spare_disk.plan(headroom, tracker, decision, snapshot[ALL_STORAGE_CLASSES])
    if disk_plan and ALL_STORAGE_CLASSES in snapshot.unknown:
        found.warnings.append(f"cannot check the disk: {snapshot.unknown[ALL_STORAGE_CLASSES]}")
        disk_plan = None
    ready, *others = status_conditions.conditions(tracker, decision, disk_plan)
    ready = (
        status_conditions.too_many_domains(tracker, decision)
        or status_conditions.refused_condition(headroom)
        or ready
    )
    found.wanted = sum(decision.wanted.values())
    found.ready, found.state, found.message = ready.status == "True", ready.reason, ready.message
    bad = filter(status_conditions.is_abnormal, others)
    found.warnings += [each.message for each in bad if each.message != ready.message]
    for name, wanted in decision.wanted.items() if headroom.spec.spread_by else ():
        counts = usage_index.placeholders(headroom.name, name) if pods_known else (None, None)
        found.domains.append(DomainReport(name, wanted, *counts))
    return found


def _status_to_resume(headroom: Headroom) -> HeadroomStatus:
    """Return the status without its counts, except those in a scale-down delay."""
    domains = [
        each if each.shrinks_at else msgspec.structs.replace(each, wanted=None)
        for each in headroom.status.domains
    ]
    return msgspec.structs.replace(headroom.status, domains=domains)


def _sizes(headroom: Headroom) -> list[MinSize]:
    return [headroom.spec.size, *(each.min_size for each in headroom.spec.schedules)]


def _why_unknown(headroom: Headroom, snapshot: Snapshot) -> str | None:
    follows_pods = any(each.percent_of_requests is not None for each in _sizes(headroom))
    return snapshot.unknown.get(ALL_NODES) or (
        snapshot.unknown.get(ALL_PODS) if follows_pods else None
    )
