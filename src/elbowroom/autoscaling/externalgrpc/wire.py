"""The fields of the externalgrpc protocol, and of a Node, that we read or write."""

from elbowroom.rpc.protos import Package

SERVICE = "CloudProvider"
RUNNING, CREATING, DELETING = 1, 2, 3
OUT_OF_RESOURCES, OTHER_ERROR = 1, 99

EXTERNAL_GRPC = Package(
    "clusterautoscaler.cloudprovider.v1.externalgrpc",
    {
        "Group": "1 id, 2 min_size int32, 3 max_size int32, 4 debug",
        "NodeName": "1 provider_id, 2 name",
        "Error": "1 code, 2 message, 3 error_class int32",
        "State": "1 state int32, 2 error Error",
        "Instance": "1 id, 2 status State",
        "Names": "1 name, 11 labels map",
        "Taint": "1 key, 2 value, 3 effect",
        "Spec": "5 taints [Taint]",
        # On the wire a map is a list of entries.
        "Quantity": "1 text",
        "Resource": "1 name, 2 amount Quantity",
        "Condition": "1 type, 2 status",
        "Status": "1 capacity [Resource], 2 allocatable [Resource], 4 conditions [Condition]",
        "Node": "1 metadata Names, 2 spec Spec, 3 status Status",
        "NodeGroupsResponse": "1 groups [Group]",
        "NodeGroupForNodeRequest": "1 node NodeName",
        "NodeGroupForNodeResponse": "1 group Group",
        "NodeGroupTargetSizeRequest": "1 id",
        "NodeGroupTargetSizeResponse": "1 size int32",
        "NodeGroupIncreaseSizeRequest": "1 delta int32, 2 id",
        "NodeGroupDecreaseTargetSizeRequest": "1 delta int32, 2 id",
        "NodeGroupDeleteNodesRequest": "1 nodes [NodeName], 2 id",
        "NodeGroupNodesRequest": "1 id",
        "NodeGroupNodesResponse": "1 instances [Instance]",
        "NodeGroupTemplateNodeInfoRequest": "1 id",
        # Up to 1.34 the autoscaler reads the first. Later it reads the second as bytes.
        "NodeGroupTemplateNodeInfoResponse": "1 node Node, 2 node_bytes Node",
    },
)
