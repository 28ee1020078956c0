"""The kinds that `why` takes, with kubectl's spellings of them."""

from dataclasses import dataclass
from typing import Any

import msgspec

from elbowroom.api.nodegroup import ALL_NODE_GROUPS
from elbowroom.api.volumemove import ALL_VOLUME_MOVES
from elbowroom.cluster import wording
from elbowroom.kube.errors import BadInput
from elbowroom.kube.meta import BuiltInCondition, Object, Struct
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import ALL_PODS
from elbowroom.kube.objects.storage import ALL_CLAIMS, PersistentVolumeClaim
from elbowroom.kube.objects.templates import Ordinals, PodTemplate, Workload
from elbowroom.kube.resource import Query, Resource


class LiveSpec(Struct):
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)
    job_template: Workload | None = None
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    paused: bool = False
    suspend: bool = False
    pod_management_policy: str = ""
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    ordinals: Ordinals = msgspec.field(default_factory=Ordinals)


class LiveStatus(Struct):
    conditions: tuple[BuiltInCondition, ...] = ()
    desired_number_scheduled: int = 0
    succeeded: int = 0


class LiveWorkload(Object):
    """A workload of any built-in kind, with what tells how many pods it should have."""

    spec: LiveSpec = msgspec.field(default_factory=LiveSpec)
    status: LiveStatus = msgspec.field(default_factory=LiveStatus)


def _workloads(api_version: str, kind: str) -> Query[LiveWorkload]:
    plural = f"{kind.lower()}s"
    return Query(Resource(api_version, kind, plural, LiveWorkload, True, "LiveWorkload"))


JOBS = _workloads("batch/v1", "Job")
_SHORT_WORKLOADS = {
    _workloads("apps/v1", "Deployment"): ("deploy",),
    _workloads("apps/v1", "StatefulSet"): ("sts",),
    _workloads("apps/v1", "DaemonSet"): ("ds",),
    _workloads("apps/v1", "ReplicaSet"): ("rs",),
    _workloads("v1", "ReplicationController"): ("rc",),
    JOBS: (),
    _workloads("batch/v1", "CronJob"): ("cj",),
}
WORKLOADS = tuple(_SHORT_WORKLOADS)
_SHORT_NAMES: dict[Query[Any], tuple[str, ...]] = {
    ALL_PODS: ("po",),
    ALL_CLAIMS: ("pvc", "pvcs", "claim", "claims"),
    ALL_NODES: ("no",),
    ALL_NODE_GROUPS: ("ng", "group", "groups"),
    ALL_VOLUME_MOVES: (),
}
_SHORT_NAMES.update(_SHORT_WORKLOADS)
KINDS = tuple(query.resource.kind for query in _SHORT_NAMES)


@dataclass(frozen=True)
class Target:
    query: Query[Any]
    name: str
    # Empty if the words name none.
    namespace: str = ""
    # Whether the namespace stood where a kind can stand.
    ambiguous: bool = False


def _spellings() -> dict[str, Query[Any]]:
    found: dict[str, Query[Any]] = {}
    for query, short in _SHORT_NAMES.items():
        resource = query.resource
        group, version = resource.group, resource.api_version.rpartition("/")[2]
        suffixes = ("", f".{group}", f".{version}.{group}")
        names = (resource.kind.lower(), resource.plural, *short)
        found |= {name + suffix: query for name in names for suffix in suffixes}
    return found


def parse(words: tuple[str, ...]) -> Target:
    """Parse NAME, KIND/NAME or KIND NAME, or a name as the reports print it: [KIND/]NS/NAME."""
    parts = [part for word in words for part in word.split("/")]
    if not (all(parts) and 0 < len(parts) <= 3 and len(words) <= 2) or "/" in "".join(words[:-1]):
        raise BadInput("why takes one object, as NAME, KIND/NAME or KIND NAME")
    *before, name = parts
    if not before:
        return Target(ALL_PODS, name)
    spellings = _spellings()
    if query := spellings.get(before[0].lower()):
        if before[1:] and not query.resource.namespaced:
            raise BadInput(f"a {query.resource.kind} has no namespace")
        return Target(query, name, "".join(before[1:]))
    if len(parts) == 2 and len(words) == 1 and before[0].islower() and "." not in before[0]:
        return Target(ALL_PODS, name, before[0], ambiguous=True)
    raise BadInput(unknown_kind(before[0]))


def unknown_kind(word: str) -> str:
    hint = wording.did_you_mean(word, (each for each in _spellings() if "." not in each))
    return f"why does not take the kind {word!r}" + (hint or f": it takes {', '.join(KINDS)}")
