"""The kinds of the CSI snapshot controller: VolumeSnapshot and VolumeSnapshotContent."""

import msgspec

from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.objects.storage import ClaimReference
from elbowroom.kube.resource import Query, Resource

SNAPSHOT_GROUP = "snapshot.storage.k8s.io"


class VolumeSnapshotStatus(Struct):
    bound_volume_snapshot_content_name: str = ""


class VolumeSnapshot(Object):
    status: VolumeSnapshotStatus = msgspec.field(default_factory=VolumeSnapshotStatus)


class ContentSource(Struct):
    # One of the two: the volume to take a snapshot of, or a snapshot that exists.
    volume_handle: str = ""
    snapshot_handle: str = ""


class ContentSpec(Struct):
    driver: str = ""
    deletion_policy: str = ""
    source: ContentSource = msgspec.field(default_factory=ContentSource)
    source_volume_mode: str = ""
    volume_snapshot_ref: ClaimReference = msgspec.field(default_factory=ClaimReference)


class ContentError(Struct):
    message: str = ""


class ContentStatus(Struct):
    snapshot_handle: str = ""
    ready_to_use: bool = False
    error: ContentError | None = None


class VolumeSnapshotContent(Object):
    spec: ContentSpec = msgspec.field(default_factory=ContentSpec)
    status: ContentStatus = msgspec.field(default_factory=ContentStatus)


_API = f"{SNAPSHOT_GROUP}/v1"
VOLUME_SNAPSHOTS = Resource(
    _API, "VolumeSnapshot", "volumesnapshots", VolumeSnapshot, namespaced=True
)
SNAPSHOT_CONTENTS = Resource(
    _API, "VolumeSnapshotContent", "volumesnapshotcontents", VolumeSnapshotContent
)
ALL_VOLUME_SNAPSHOTS = Query(VOLUME_SNAPSHOTS)
ALL_SNAPSHOT_CONTENTS = Query(SNAPSHOT_CONTENTS)
