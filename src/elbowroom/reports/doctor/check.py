"""The `@check` decorator, the context that each check gets, and the runner."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from types import ModuleType
from typing import Any

from elbowroom.api.clustercidr import ALL_CLUSTER_CIDRS
from elbowroom.api.common import GROUP
from elbowroom.api.podrange import ALL_POD_RANGES
from elbowroom.autoscaling.model import pending_pods
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom.model.node_usage import NodeUsageIndex
from elbowroom.ipam.model import address_capacity, cluster_network
from elbowroom.ipam.model.pod_ipam import reading
from elbowroom.ipam.model.ranges import Range
from elbowroom.ipam.model.widening import OtherAddresses
from elbowroom.kube.cidr import Block, parse_valid
from elbowroom.kube.meta import Condition, Object, find_condition
from elbowroom.kube.objects.cluster import CONFIG_MAPS
from elbowroom.kube.objects.node import ALL_NODES, Node
from elbowroom.kube.objects.pod import ALL_PODS, Pod
from elbowroom.kube.resource import Query, Resource
from elbowroom.reports.doctor.finding import Diagnosis, Finding
from elbowroom.reports.machines import MACHINES
from elbowroom.reports.status import waiting_pods
from elbowroom.scheduling.pods import is_placeholder

# A state that controllers correct by themselves is a finding only after this long.
GRACE_PERIOD = timedelta(minutes=2)
_MOST_SUBJECTS = 3
# If one of these cannot be read, only a check that needs it says so.
ONLY_WHERE_NEEDED = reading.ONLY_WHERE_NEEDED | {*MACHINES}

# These causes of a pod's wait end by themselves, or were not examined.
_PASSING = (
    pending_pods.FITS,
    pending_pods.UNKNOWN,
    pending_pods.NOT_EXAMINED,
    pending_pods.NODE_ON_ITS_WAY,
    "SchedulingGated",
    "VolumeMoving",
    "VolumePending",
)

# The queries behind `CheckContext.declared_ranges`.
RANGES = (ALL_POD_RANGES, ALL_CLUSTER_CIDRS)

# A string in place of a finding says what could not be checked, and why.
Results = Iterator[Finding | str]


class CheckContext:
    """A snapshot, with cached values that several checks derive from it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @functools.cached_property
    def ipam(self) -> address_capacity.AddressCapacity:
        return address_capacity.capacity_of(self.snapshot)

    @functools.cached_property
    def ranges(self) -> list[Range]:
        return [x.range for x in self.ipam.allocator.effective_ranges.values()]

    @functools.cached_property
    def declared_ranges(self) -> list[Range]:
        """The PodRanges and ClusterCIDRs, without the built-in allocator's range."""
        return [each for each in self.ranges if each.kind != address_capacity.BUILT_IN]

    @functools.cached_property
    def range_cidrs(self) -> set[Block]:
        return {cidr for each in self.ranges for cidr in each.cidrs}

    @functools.cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in sorted(self.snapshot[ALL_NODES], key=lambda x: x.name)}

    @functools.cached_property
    def blocks(self) -> list[tuple[Block, str]]:
        """Each podCIDR with its node's name, sorted so that a CIDR precedes those inside it."""
        nodes = self.nodes.values()
        return sorted((block, node.name) for node in nodes for block in parse_valid(node.pod_cidrs))

    @functools.cached_property
    def services(self) -> list[Block]:
        return sorted(cluster_network.network_of(self.snapshot).service_ranges)

    @functools.cached_property
    def other_addresses(self) -> OtherAddresses:
        return OtherAddresses.of(self.services, self.nodes.values())

    def machines_in(self, block: Block) -> list[str]:
        """Describe each node IP that lies in the block, as "10.0.0.9 of node a"."""
        machines = self.other_addresses.machines
        low, high = (
            bisect.bisect_left(machines, (Block(block.width, start, 0),))
            for start in (block.start, block.end)
        )
        return [f"{ip.address()} of node {name}" for ip, name in machines[low:high]]

    @functools.cached_property
    def pods(self) -> list[Pod]:
        running = (pod for pod in self.snapshot[ALL_PODS] if not pod.status.finished)
        return sorted((pod for pod in running if not pod.terminating), key=lambda pod: pod.key)

    @functools.cached_property
    def placeholders(self) -> list[Pod]:
        return [pod for pod in self.pods if is_placeholder(pod, self.snapshot.trust)]

    @functools.cached_property
    def usage_index(self) -> NodeUsageIndex:
        return NodeUsageIndex.of(self.snapshot)

    @functools.cached_property
    def waiting_causes(self) -> list[waiting_pods.WaitingCause]:
        waiting = waiting_pods.report(self.snapshot)
        return waiting.causes if waiting else []

    @functools.cached_property
    def stuck_pods(self) -> dict[str, waiting_pods.WaitingCause]:
        """By key, the pods that get no node until someone acts."""
        lasting = (x for x in self.waiting_causes if x.fix and x.code not in _PASSING)
        return {pod: cause for cause in lasting for pod in cause.pods}

    def has_lasted(self, since: datetime | None, span: timedelta = GRACE_PERIOD) -> bool:
        """Whether `span` has passed. Always False for a plain file, which has no timestamp."""
        dated = self.snapshot.live or bool(self.snapshot.recorded)
        if not dated or since is None or since.tzinfo is None:
            return False
        return self.snapshot.time - since > span


@dataclass(frozen=True)
class Check:
    # Completes "cannot check ...".
    subject: str
    reads: tuple[Query[Any], ...]
    run: Callable[[CheckContext], Results]


def check(subject: str, *reads: Query[Any]) -> Callable[[Callable[[CheckContext], Results]], Check]:
    """Declare a check. It runs even if a query failed, so it must test `saw_all` for absences."""
    return lambda run: Check(subject, reads, run)


def checks_in(*modules: ModuleType) -> list[Check]:
    """Return the checks that the modules declare, in the order of their source."""
    return [x for module in modules for x in vars(module).values() if isinstance(x, Check)]


def queries_of(checks: Iterable[Check]) -> tuple[Query[Any], ...]:
    return tuple(dict.fromkeys(query for each in checks for query in each.reads))


def run_all(checks: Sequence[Check], snapshot: Snapshot) -> Diagnosis:
    ctx = CheckContext(snapshot)
    results = dict.fromkeys(result for each in checks for result in each.run(ctx))
    findings = [result for result in results if isinstance(result, Finding)]
    findings.sort(key=lambda each: (each.severity, each.id, each.object, each.message))
    unknown = [result for result in results if isinstance(result, str)]
    return Diagnosis(findings, [*unknown, *unread(checks, snapshot)])


def unread(checks: Sequence[Check], snapshot: Snapshot) -> Iterator[str]:
    """Say which checks are incomplete because a kind is forbidden or missing from the file."""
    subjects: dict[str, dict[str, None]] = {}
    for each in checks:
        for query in (x for x in each.reads if x not in ONLY_WHERE_NEEDED):
            if why := snapshot.unknown.get(query):
                subjects.setdefault(why, {})[each.subject] = None
    for why, names in subjects.items():
        if len(names) > _MOST_SUBJECTS:
            yield f"cannot complete {len(names)} checks: {why}"
        else:
            yield f"cannot check {'; '.join(names)}: {why}"
    yield from _absent_kinds(
        [x for x in queries_of(checks) if x not in ONLY_WHERE_NEEDED], snapshot
    )


def _absent_kinds(queries: Sequence[Query[Any]], snapshot: Snapshot) -> Iterator[str]:
    """Name each kind that a file lacks once, in a few short lines."""
    held = {x.resource.plural for x in queries if snapshot.is_complete(x) or x in snapshot.unknown}
    lacking = (x for x in queries if x.resource.plural not in held)
    kinds = sorted({(_subject_of(x.resource), x.resource.plural) for x in lacking})
    lines = [", ".join(x for _, x in run) for _, run in itertools.groupby(kinds, lambda x: x[0])]
    named = [x for x in queries if x.resource == CONFIG_MAPS and CONFIG_MAPS.plural in held]
    seen = {x.name for x in named if snapshot.is_complete(x) or x in snapshot.unknown}
    if names := sorted({each.name for each in named} - seen):
        lines.append(f"ConfigMap named {', '.join(names)}")
    yield from (f"the file holds no {line}" for line in lines)
    if lines:
        yield "nothing is known of what the file lacks: `elbowroom snapshot` writes a complete one"


def _subject_of(resource: Resource[Any]) -> int:
    """Sort Kubernetes' own kinds first, then its storage kinds, then ours, then other projects'."""
    group = resource.group
    if group == "storage.k8s.io" or resource.kind.startswith("PersistentVolume"):
        return 1
    if "." not in group or group.endswith(".k8s.io"):
        return 0
    return 2 if group == GROUP else 3


def current_condition(item: Object, conditions: Iterable[Condition], type: str) -> Condition | None:
    """Return the condition of this type, or None if it is about an earlier generation."""
    found = find_condition(conditions, type)
    stale = found and 0 < found.observed_generation < item.metadata.generation
    return None if stale else found


def not_ready(item: Object, conditions: Iterable[Condition]) -> Condition | None:
    ready = current_condition(item, conditions, "Ready")
    return ready if ready and ready.status == "False" else None
