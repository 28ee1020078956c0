"""The lines below the table of `status`: what is pending, what is wrong, and what is unknown."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from elbowroom.api.diskpool import ALL_DISK_POOLS
from elbowroom.api.headroom import ALL_HEADROOMS
from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.cluster import wording
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.ipam.model.address_capacity import BUILT_IN
from elbowroom.ipam.model.pod_ipam.pool import NOT_FOR_PODS
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.storage import ALL_STORAGE_CLASSES
from elbowroom.kube.resource import Query
from elbowroom.reports.status.display import range_title
from elbowroom.reports.status.status_report import StatusReport
from elbowroom.storage.model.capacity_segments import ALL_CAPACITIES

_FORBIDDEN = re.compile(r'forbidden: User .* cannot list resource "([^"]+)"')
_SECTIONS: dict[Query[Any], str] = {
    ALL_DISK_POOLS: "disk pools",
    ALL_STORAGE_CLASSES: "other drivers' disks",
    ALL_CAPACITIES: "other drivers' disks",
    ALL_HEADROOMS: "headroom",
    ALL_NODE_GROUPS: "node groups",
}


class Notice(NamedTuple):
    level: Literal["error", "warning", "unknown"]
    text: str


def of(report: StatusReport, snapshot: Snapshot) -> list[Notice]:
    """Return the notices, the most severe first."""
    return [
        *(Notice("error", text) for text in _waiting(report)),
        *(Notice("warning", text) for text in _warnings(report)),
        *(Notice("unknown", text) for text in _unknown(report, snapshot)),
    ]


def _waiting(report: StatusReport) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for node, reason in report.addresses.waiting_reasons.items():
        by_reason.setdefault(reason, []).append(node)
    for reason, nodes in by_reason.items():
        noun, verb = ("node", "waits") if len(nodes) == 1 else ("nodes", "wait")
        awaited = report.addresses.awaited
        yield f"{noun} {wording.listed(nodes, most=3)} {verb} for {awaited}: {reason}"
    for cause in report.waiting_pods.causes if report.waiting_pods else ():
        noun, verb = ("pod", "waits") if len(cause.pods) == 1 else ("pods", "wait")
        text = f"{noun} {wording.listed(cause.pods, most=3)} {verb}: {cause.reason}"
        yield f"{wording.sentence(text, capital=False)} Fix: {cause.fix}" if cause.fix else text


def _warnings(report: StatusReport) -> Iterator[str]:
    by_message: dict[str, list[str]] = {}
    for each in report.addresses.ranges:
        # A pool for tunnels or load balancers is as it should be.
        if not each.ready and each.state != NOT_FOR_PODS:
            title = range_title(each) if each.kind == BUILT_IN else f"{each.kind}/{each.name}"
            by_message.setdefault(each.message, []).append(title)
    for message, names in by_message.items():
        yield f"{wording.listed(names, most=3)}: {message}"
    yield from report.addresses.warnings
    for pool in report.disks or ():
        yield from _on_nodes(f"disk pool {pool.name} is degraded", pool.degraded)
        stopped = {node: why for node, why in pool.obstacles.items() if node not in pool.degraded}
        yield from _on_nodes(f"disk pool {pool.name} takes no new volume", stopped)
    for headroom in report.headrooms or ():
        for text in ([] if headroom.ready else [headroom.message]) + headroom.warnings:
            yield f"Headroom/{headroom.name}: {text}"
    for group in report.node_groups or ():
        for text in filter(None, ("" if group.ready else group.message, group.warning)):
            yield f"NodeGroup/{group.name}: {text}"


def _on_nodes(fault: str, causes: dict[str, str]) -> Iterator[str]:
    for first, cause in list(causes.items())[:1]:
        example = "" if len(set(causes.values())) == 1 else f"; on {first}"
        yield f"{fault} on {wording.listed(list(causes), most=3)}{example}: {cause}"


def _unknown(report: StatusReport, snapshot: Snapshot) -> Iterator[str]:
    causes = [
        ("pod addresses", report.addresses.reason),
        ("CPU, memory, pod slots", report.compute.reason),
    ]
    if report.by is None:
        causes.append((f"the figures by {report.by_key}", snapshot.why_unlisted(ALL_NODES)))
    for pool in report.disks or ():
        subject = "disk" if pool.free is None else "use of disk"
        causes.append((f"{subject} {pool.name}", pool.reason))
    causes += [(subject, snapshot.unknown.get(query)) for query, subject in _SECTIONS.items()]
    by_reason: dict[str, list[str]] = {}
    forbidden: dict[str, str] = {}
    for subject, reason in causes:
        if reason and (refused := _FORBIDDEN.search(reason)):
            forbidden[subject] = refused[1]
        elif reason:
            by_reason.setdefault(reason, []).append(subject)
    if forbidden:
        kinds = wording.listed(list(dict.fromkeys(forbidden.values())))
        by_reason[f"you may not list {kinds}"] = list(dict.fromkeys(forbidden))
    for reason, subjects in by_reason.items():
        yield f"{wording.listed(subjects)}: unknown, because {reason}"
