"""The fields of CSI and of kubelet plugin registration that we read or write.

Secrets are left out on purpose: what is never parsed is never logged.
"""

from elbowroom.rpc.protos import Package

CONTROLLER_SERVICE, ACCESSIBILITY_CONSTRAINTS = 1, 2
ONLINE_EXPANSION = 1
CREATE_DELETE_VOLUME, LIST_VOLUMES, GET_CAPACITY, CONTROLLER_EXPAND = 1, 3, 4, 9
CREATE_DELETE_SNAPSHOT, LIST_SNAPSHOTS, CLONE_VOLUME = 5, 6, 7
STAGE_UNSTAGE, VOLUME_STATS, NODE_EXPAND, VOLUME_CONDITION = 1, 2, 3, 4
CONTROLLER_MULTI_WRITER, NODE_MULTI_WRITER = 13, 5
BYTES, INODES = 1, 2
SINGLE_NODE_WRITER, SINGLE_NODE_READER_ONLY = 1, 2
SINGLE_NODE_SINGLE_WRITER, SINGLE_NODE_MULTI_WRITER = 6, 7
ONE_NODE_MODES = (
    SINGLE_NODE_WRITER,
    SINGLE_NODE_READER_ONLY,
    SINGLE_NODE_SINGLE_WRITER,
    SINGLE_NODE_MULTI_WRITER,
)

_SHARED = {
    "Bool": "1 value bool",
    "Int64": "1 value int64",
    "Typed": "1 type int32",
    "Range": "1 required_bytes int64, 2 limit_bytes int64",
    "Topology": "1 segments map",
    "Topologies": "1 requisite [Topology], 2 preferred [Topology]",
    "Mount": "1 fs_type, 2 mount_flags [string]",
    "Access": "1 mode int32",
    "Capability": "1 block Empty, 2 mount Mount, 3 access_mode Access",
    "SnapshotSource": "1 snapshot_id",
    "VolumeSource": "1 volume_id",
    "Source": "1 snapshot SnapshotSource, 2 volume VolumeSource",
    "Volume": "1 capacity_bytes int64, 2 volume_id, 3 volume_context map,"
    " 4 content_source Source, 5 accessible_topology [Topology]",
    "Rpc": "1 rpc Typed",
}
_IDENTITY = {
    "GetPluginInfoResponse": "1 name, 2 vendor_version",
    "PluginCapability": "1 service Typed, 2 volume_expansion Typed",
    "GetPluginCapabilitiesResponse": "1 capabilities [PluginCapability]",
    "ProbeResponse": "1 ready Bool",
}
_CONTROLLER = {
    "CreateVolumeRequest": "1 name, 2 capacity_range Range, 3 volume_capabilities [Capability],"
    " 4 parameters map, 6 volume_content_source Source, 7 accessibility_requirements Topologies,"
    " 8 mutable_parameters map",
    "CreateVolumeResponse": "1 volume Volume",
    "DeleteVolumeRequest": "1 volume_id",
    "ControllerExpandVolumeRequest": "1 volume_id, 2 capacity_range Range,"
    " 4 volume_capability Capability",
    "ControllerExpandVolumeResponse": "1 capacity_bytes int64, 2 node_expansion_required bool",
    "GetCapacityRequest": "1 volume_capabilities [Capability], 2 parameters map,"
    " 3 accessible_topology Topology",
    "GetCapacityResponse": "1 available_capacity int64, 2 maximum_volume_size Int64",
    "ValidateVolumeCapabilitiesRequest": "1 volume_id, 3 volume_capabilities [Capability]",
    "Confirmed": "2 volume_capabilities [Capability]",
    "ValidateVolumeCapabilitiesResponse": "1 confirmed Confirmed, 2 message",
    "ControllerGetCapabilitiesResponse": "1 capabilities [Rpc]",
    "ListVolumesRequest": "1 max_entries int32, 2 starting_token",
    "Listed": "1 volume Volume",
    "ListVolumesResponse": "1 entries [Listed], 2 next_token",
    "Time": "1 seconds int64",
    "Snapshot": "1 size_bytes int64, 2 snapshot_id, 3 source_volume_id, 4 creation_time Time,"
    " 5 ready_to_use bool",
    "CreateSnapshotRequest": "1 source_volume_id, 2 name",
    "CreateSnapshotResponse": "1 snapshot Snapshot",
    "DeleteSnapshotRequest": "1 snapshot_id",
    "ListSnapshotsRequest": "1 max_entries int32, 2 starting_token, 3 source_volume_id,"
    " 4 snapshot_id",
    "ListedSnapshot": "1 snapshot Snapshot",
    "ListSnapshotsResponse": "1 entries [ListedSnapshot], 2 next_token",
}
_NODE = {
    "NodeStageVolumeRequest": "1 volume_id, 3 staging_target_path,"
    " 4 volume_capability Capability, 6 volume_context map",
    "NodeUnstageVolumeRequest": "1 volume_id, 2 staging_target_path",
    "NodePublishVolumeRequest": "1 volume_id, 3 staging_target_path, 4 target_path,"
    " 5 volume_capability Capability, 6 readonly bool",
    "NodeUnpublishVolumeRequest": "1 volume_id, 2 target_path",
    "NodeExpandVolumeRequest": "1 volume_id, 2 volume_path, 3 capacity_range Range,"
    " 4 staging_target_path",
    "NodeExpandVolumeResponse": "1 capacity_bytes int64",
    "NodeGetVolumeStatsRequest": "1 volume_id, 2 volume_path",
    "Usage": "1 available int64, 2 total int64, 3 used int64, 4 unit int32",
    "Condition": "1 abnormal bool, 2 message",
    "NodeGetVolumeStatsResponse": "1 usage [Usage], 2 volume_condition Condition",
    "NodeGetInfoResponse": "1 node_id, 3 accessible_topology Topology",
    "NodeGetCapabilitiesResponse": "1 capabilities [Rpc]",
}

CSI = Package("csi.v1", _SHARED | _IDENTITY | _CONTROLLER | _NODE)
REGISTRATION = Package(
    "pluginregistration",
    {
        "GetInfoResponse": "1 type, 2 name, 3 endpoint, 4 supported_versions [string]",
        "NotifyRegistrationStatusRequest": "1 plugin_registered bool, 2 error",
    },
)
