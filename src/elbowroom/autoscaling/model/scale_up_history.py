"""Reads and extends `status.purchases`: the pods that each NodeGroup has added nodes for.

An entry stands for all pods of a namespace with the same scheduling requirements. Names, labels,
owners and images are left out, so that a pod which its controller recreates finds the same entry.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import ScaleUpRecord
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.cluster.walls import Blocker, FailureRank
from elbowroom.kube import meta
from elbowroom.kube.objects.pod import Pod, Requirements
from elbowroom.kube.objects.storage import ALL_CLAIMS
from elbowroom.scheduling.node_info import PodInfo

# Beyond either limit, a namespace's further pods share one entry. That bounds the size of the
# status, and what a tenant gains by varying its pods. Evicting entries would bound neither.
MAX_PER_NAMESPACE = 16
_MAX_PER_GROUP = 500
_ALL_OTHERS = ""

# A namespace and a digest.
EntryKey = tuple[str, str]


class ScaleUpHistory:
    def __init__(self, snapshot: Snapshot) -> None:
        self._now = snapshot.time
        self._claims = {each.key: each for each in snapshot[ALL_CLAIMS]}
        self._digests: dict[str, tuple[Pod, str]] = {}
        # By group name.
        self.entries: dict[str, dict[EntryKey, ScaleUpRecord]] = {}
        for group in snapshot[ALL_NODE_GROUPS]:
            settings = _settings_digest(group)
            current = (each for each in group.status.purchases if each.settings == settings)
            self.entries[group.name] = {(x.namespace, x.digest): x for x in current}

    def key_of(self, pod: Pod) -> EntryKey:
        """Return the key of the pod's entry. Digests are stored, so their input must not change."""
        known = self._digests.get(pod.key)
        if known is None or known[0] is not pod:
            pod_info = PodInfo.of(pod)
            rules = replace(pod.spec, node_name="", containers=(), init_containers=(), volumes=())
            # No filter reads these fields, and release 0.1.0 did not have them.
            rules.active_deadline_seconds, rules.uses_empty_dir = None, False
            rules.node_volumes = ()
            rules.resources = rules.resources and Requirements(rules.resources.requests)
            claims = filter(None, map(self._claims.get, pod.claim_keys))
            disks = sorted((each.class_name, each.requested) for each in claims)
            parts = rules, pod_info.requests, pod_info.ports, str(disks)
            known = self._digests[pod.key] = pod, _digest(parts)
        return pod.metadata.namespace, known[1]

    def find(self, group: str, pod: Pod) -> ScaleUpRecord | None:
        if not (entries := self.entries[group]):
            return None
        return entries.get(self.key_of(pod)) or entries.get((pod.metadata.namespace, _ALL_OTHERS))

    def blocker(self, group: str, pod: Pod) -> Blocker | None:
        """Return the back-off that keeps the group from adding a node for the pod, if any."""
        entry = self.find(group, pod)
        if not (entry and entry.refusal) or (entry.retry_at and entry.retry_at <= self._now):
            return None
        until = f"; the next try is at {meta.timestamp(entry.retry_at)}" if entry.retry_at else ""
        return Blocker("placement", entry.refusal + until, FailureRank.BARRED)

    def has_failed(self, pod: Pod) -> bool:
        """Whether a scale-up of any group has recently failed to help such a pod."""
        found = (self.find(group, pod) for group in self.entries)
        return any(each and (each.refusal or each.backoff_seconds) for each in found)

    def record(self, group: NodeGroup, pods: Iterable[Pod]) -> None:
        """Record that the group adds nodes for these pods now."""
        entries, now = self.entries[group.name], self._now.replace(microsecond=0)
        counts = Counter(namespace for namespace, _ in entries)
        for pod in pods:
            last = self.find(group.name, pod)
            if last and last.retry_at is None:
                continue
            namespace, digest = (last.namespace, last.digest) if last else self.key_of(pod)
            if not last:
                if counts[namespace] >= MAX_PER_NAMESPACE or len(entries) >= _MAX_PER_GROUP:
                    digest = _ALL_OTHERS
                counts[namespace] += 1
            entries[namespace, digest] = ScaleUpRecord(
                namespace,
                digest,
                pod.name,
                _settings_digest(group),
                now,
                failures=last.failures if last else 0,
                backoff_seconds=last.backoff_seconds if last else 0,
            )


def _settings_digest(group: NodeGroup) -> str:
    # These change nothing about a node, and release 0.1.0 did not have the last two.
    unread = dict.fromkeys(("replicas", "scaling", "hourly_cost", "local_volumes"))
    return _digest(replace(group.spec, **unread))


def _digest(value: object) -> str:
    text = msgspec.json.encode(_all_fields(value), order="deterministic")
    return hashlib.sha256(text).hexdigest()[:16]


def _all_fields(value: object) -> object:
    """Convert structs to dicts of their non-empty fields, so a new field changes no digest.

    msgspec omits a default by identity, so two processes can encode equal structs differently.
    """
    if isinstance(value, msgspec.Struct):
        return {name: _all_fields(x) for name, x in msgspec.structs.asdict(value).items() if x}
    return [_all_fields(each) for each in value] if isinstance(value, list | tuple) else value
