"""Reads Warning Events, in which the kubelet and the controllers say what they could not do."""

from datetime import UTC, datetime

import msgspec

from elbowroom.cluster.snapshot import Snapshot
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.cluster import EVENTS
from elbowroom.kube.resource import Query

# These repeat what the report says better.
_REPEATS = ("FailedScheduling", "GrowthBlocked")
_MOST = 3
_LONG_AGO = datetime.fromtimestamp(0, UTC)


class _Subject(Struct):
    kind: str = ""
    name: str = ""
    uid: str = ""


class WarningEvent(Object):
    involved_object: _Subject = msgspec.field(default_factory=_Subject)
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None

    def __str__(self) -> str:
        return f"{self.reason}: {' '.join(self.message.split())}"


def query(namespace: str) -> Query[WarningEvent]:
    """A snapshot file holds no Events, since their messages may quote anything."""
    return Query(EVENTS.viewed_as(WarningEvent, "WarningEvent"), namespace, fields="type=Warning")


def about(
    snapshot: Snapshot, kind: str, item: Object, without: tuple[str, ...] = ()
) -> list[WarningEvent]:
    """Return the object's last warning for each reason, the newest first."""
    # An earlier object of the same name had another UID. A manifest has none.
    stored = bool(item.metadata.resource_version)
    found = [
        each
        for each in snapshot[query(item.metadata.namespace)]
        if each.type == "Warning"
        and each.reason not in _REPEATS + without
        and (each.involved_object.kind, each.involved_object.name) == (kind, item.name)
        and (not stored or each.involved_object.uid in ("", item.uid))
    ]
    last = {each.reason: each for each in sorted(found, key=_time)}
    return sorted(last.values(), key=_time, reverse=True)[:_MOST]


def _time(event: WarningEvent) -> datetime:
    time = event.last_timestamp or event.metadata.creation_timestamp or _LONG_AGO
    return time if time.tzinfo else time.replace(tzinfo=UTC)
