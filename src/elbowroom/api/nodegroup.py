import contextlib
import ipaddress
from typing import Annotated, Literal

from msgspec import Meta, field

from elbowroom.api import common
from elbowroom.api.common import GROUP, LIST_SET, NO_HOST_BITS, Column, bounded, doc, list_map, rule
from elbowroom.api.consolidation import COST_PATTERN, Consolidation
from elbowroom.api.nodegroup_status import NodeGroupStatus
from elbowroom.kube.meta import Object, Struct
from elbowroom.kube.quantity import Quantity
from elbowroom.kube.resource import Query
from elbowroom.kube.taints import Taint

FINALIZER = f"{GROUP}/node-group"
# On each Node that a group deployed: the group's name.
GROUP_LABEL = f"{GROUP}/node-group"
# With a DiskPool's name, a label on each such Node that has a data disk for that pool.
POOL_LABEL_PREFIX = f"pool.{GROUP}/"
# Annotations that a user sets to "true" on a Node.
SCALE_DOWN = f"{GROUP}/scale-down"
DESTROY_LOCAL_VOLUMES = f"{GROUP}/destroy-local-volumes"
# Beside that, from `elbowroom nodes mark`: the ids of the only volumes that it covers, with commas.
CONSENTED_VOLUMES = f"{GROUP}/consented-volumes"
# On a NodeGroup, written together with a lower `replicas`: the nodes to remove, with commas.
REMOVE_NODES = f"{GROUP}/remove-nodes"

MAX_REPLICAS = 2000

_FIXED = rule("self == oldSelf", "cannot be changed: add another NodeGroup")
_SIZE = rule(
    "type(self) == int ? self > 0"
    " : isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))",
    "must be a size such as 200Gi",
)
_NOT_WITH_CKS = "does not go with cks, which makes its own nodes"
ONE_PROVIDER = "needs exactly one of cloudstack, cks and clusterAPI"
NOT_WITH_CLUSTER_API = "does not go with clusterAPI, which rolls and repairs its own machines"
RETAIN_WITH_CLUSTER_API = "must be Retain with clusterAPI: delete the MachineDeployment"
NEEDS_DISK_OFFERING = "each disk needs a diskOffering with cloudstack"
NO_DISK_OFFERING = "a diskOffering does not go with clusterAPI, whose template creates the disks"
NO_MOVES_WITH_CKS = "must be Keep with cks: empty a node with `elbowroom disks drain`"
CONSOLIDATED_BY_US = "needs by: Elbowroom, because cluster-autoscaler removes its nodes itself"
_MONTH = 30 * 86400
_DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"
_DNS_SUBDOMAIN = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"

Cidr = Annotated[
    str,
    doc(
        "An IPv4 CIDR.",
        rule(
            f"isCIDR(self) && cidr(self).ip().family() == 4 && {NO_HOST_BITS}",
            "is not an IPv4 CIDR without host bits, such as 198.51.100.0/24",
        ),
        maxLength=18,
    ),
]
SecretName = Annotated[
    str,
    doc(
        "A Secret in the operator's namespace, with the keys api-url, api-key, secret-key and,"
        " for a private certificate authority, ca.crt.",
        minLength=1,
        maxLength=253,
    ),
]
Project = Annotated[str, doc("The project's name or id. Cannot be changed.", _FIXED, maxLength=255)]
_SAME_PROJECT = rule("has(self.project) == has(oldSelf.project)", "cannot be changed", "project")


def _fixed_reference(what: str) -> Meta:
    return doc(f"The {what}'s name or id. Cannot be changed.", _FIXED, minLength=1, maxLength=255)


def cidr_problem(text: str) -> str | None:
    """Return why the text is no valid `Cidr`, for input that the API server has not checked."""
    with contextlib.suppress(ValueError):
        if str(ipaddress.IPv4Network(text)) == text:
            return None
    return f"{text!r} is not an IPv4 CIDR without host bits, such as 198.51.100.0/24"


class DataDisk(Struct):
    pool: Annotated[
        str,
        doc(
            "The DiskPool that it serves. With cloudstack, it is made if missing.",
            pattern=_DNS_LABEL,
            maxLength=63,
        ),
    ]
    size: Annotated[Quantity, doc("Its size, rounded up to whole GiB.", _SIZE, maxLength=32)]
    disk_offering: Annotated[
        str, doc("With cloudstack: the disk offering's name or id.", minLength=1)
    ] = ""


class NodeTemplate(Struct):
    labels: Annotated[dict[str, str], doc("Labels for each new node.")] = {}
    taints: Annotated[list[Taint], doc("Taints with which each new node registers.")] = []
    max_pods: Annotated[
        int | None, doc("The kubelet's pod capacity. If absent, the cluster's.", minimum=1)
    ] = None
    disks: Annotated[
        list[DataDisk],
        doc(
            "Data disks, each of which becomes the volume group of one DiskPool.",
            maxItems=8,
            **list_map("pool"),
        ),
    ] = []


class Ssh(Struct):
    source_cidrs: Annotated[
        list[Cidr],
        doc("Who may connect. There is no default.", minItems=1, maxItems=16, **LIST_SET),
    ] = field(name="sourceCIDRs")
    public_ip: Annotated[
        str,
        doc(
            "The public address or its id. If absent, an isolated network's source NAT address."
            " A VPC tier needs one of its own."
        ),
    ] = field(name="publicIP", default="")
    first_port: Annotated[
        int, bounded("The lowest port for a new node; 2222 if absent.", 1, 65535)
    ] = 2222


class CloudStackSpec(Struct):
    credentials_secret: SecretName
    zone: Annotated[str, _fixed_reference("zone")]
    network: Annotated[str, _fixed_reference("network")]
    service_offering: Annotated[str, doc("The compute offering's name or id.", minLength=1)]
    template: Annotated[
        str, doc("The name or id of a template with cloud-init and kubeadm.", minLength=1)
    ]
    project: Project = ""
    ssh_key_pair: Annotated[str, doc("The name of a key pair registered in CloudStack.")] = ""
    user_data: Annotated[
        str, doc("A cloud-config or a script, which runs before the join.", maxLength=262144)
    ] = ""
    affinity_groups: Annotated[list[str], doc("Names or ids of affinity groups.", **LIST_SET)] = []
    root_disk_size: Annotated[
        Quantity | None, doc("If absent, the template's.", _SIZE, maxLength=32)
    ] = None
    provider_id_prefix: Annotated[
        str,
        doc(
            "Goes before the VM's id in the node's providerID; external-cloudstack:// if absent.",
            pattern=r"^[a-z][-a-z0-9]*://[-a-zA-Z0-9/]*$",
        ),
    ] = field(name="providerIDPrefix", default="external-cloudstack://")
    join_timeout_seconds: Annotated[
        int, bounded("A VM that has not registered by then is replaced; 900 if absent.", 1, 86400)
    ] = 900
    ssh: Annotated[Ssh | None, doc("Gives each node a port on a public address.")] = None
    external_nodes: Annotated[
        list[Annotated[str, doc("A VM's name.", pattern=r"^[A-Za-z0-9][-A-Za-z0-9]{0,62}$")]],
        doc(
            "Your own VMs: given SSH, never counted, rebooted or destroyed.",
            maxItems=256,
            **LIST_SET,
        ),
    ] = []


class CksSpec(Struct):
    cluster: Annotated[str, _fixed_reference("cluster")]
    credentials_secret: SecretName
    project: Project = ""
    source_cidrs: Annotated[
        list[Cidr], doc("Who may reach SSH. If absent, whoever may now.", maxItems=16, **LIST_SET)
    ] = field(name="sourceCIDRs", default=[])
    management_cidrs: Annotated[
        list[Cidr],
        doc(
            "Where CloudStack's management server connects from. It is admitted to SSH while CKS"
            " removes a node or starts the cluster. Needed only if SSH is not open to everyone.",
            maxItems=16,
            **LIST_SET,
        ),
    ] = field(name="managementCIDRs", default=[])
    etcd_start_port: Annotated[
        int, bounded("The first SSH port of etcd nodes; 50000 if absent.", 2223, 65535)
    ] = 50000
    set_aside: Annotated[
        bool, doc("If true, rules that CKS would seize are removed for the call and put back.")
    ] = False


class ClusterApiSpec(Struct):
    machine_deployment: Annotated[
        str,
        doc("Its name. Cannot be changed.", _FIXED, pattern=_DNS_SUBDOMAIN, maxLength=63),
    ]
    namespace: Annotated[
        str, doc("Its namespace. Cannot be changed.", _FIXED, pattern=_DNS_LABEL, maxLength=63)
    ]
    kubeconfig_secret: Annotated[
        str,
        doc(
            "A Secret in the operator's namespace, whose key `value` is a kubeconfig for the"
            " management cluster, with its credentials inline. If absent, this cluster.",
            pattern=_DNS_SUBDOMAIN,
            maxLength=253,
        ),
    ] = ""
    join_timeout_seconds: Annotated[
        int, bounded("A Machine that has no Node by then is given up; 900 if absent.", 1, 86400)
    ] = 900


class Scaling(Struct):
    max: Annotated[int, bounded("The most nodes.", 0, MAX_REPLICAS)]
    min: Annotated[int, bounded("The fewest nodes; 0 if absent.", 0, MAX_REPLICAS)] = 0
    by: Annotated[
        Literal["Elbowroom", "ClusterAutoscaler"], doc("Who sets replicas. Elbowroom if absent.")
    ] = "Elbowroom"
    settle_seconds: Annotated[
        int,
        bounded(
            "With Elbowroom: how long a node is unneeded before it goes; 600 if absent.", 1, _MONTH
        ),
    ] = 600
    consolidation: Annotated[
        Consolidation | None,
        doc(
            "Removes nodes whose pods fit elsewhere, and replaces nodes by fewer or cheaper ones"
            " of another group. {} turns it on. If absent, only empty nodes go."
        ),
    ] = None


class Rollout(Struct):
    max_surge: Annotated[
        int, bounded("How many nodes above replicas; 1 if absent.", 0, MAX_REPLICAS)
    ] = 1
    max_unavailable: Annotated[
        int, bounded("How many nodes below replicas; 0 if absent.", 0, MAX_REPLICAS)
    ] = 0
    paused: Annotated[bool, doc("If true, no further node is replaced for being old.")] = False


class Repair(Struct):
    after_seconds: Annotated[
        int,
        bounded(
            "A node that is not Ready for so long is replaced; 900 if absent, and never if 0.",
            0,
            _MONTH,
        ),
    ] = 900
    max_unready_percent: Annotated[
        int,
        bounded(
            "None is replaced while several nodes, and more than this share of the group or of the"
            " cluster, are not Ready; 20 if absent.",
            0,
            100,
        ),
    ] = 20


class NodeGroupSpec(Struct):
    replicas: Annotated[
        int | None,
        bounded(
            "How many nodes, external ones apart. If absent, none is added or removed.",
            0,
            MAX_REPLICAS,
        ),
    ] = None
    scaling: Annotated[
        Scaling | None,
        doc(
            "Lets replicas follow the pods that wait.",
            rule("!has(self.min) || self.min <= self.max", "must not be above max", "min"),
            rule(
                "!has(self.consolidation) || !has(self.by) || self.by == 'Elbowroom'",
                CONSOLIDATED_BY_US,
                "consolidation",
            ),
        ),
    ] = None
    hourly_cost: Annotated[
        str,
        doc(
            'What one node costs, in any one currency, such as "0.12". For consolidation.',
            pattern=COST_PATTERN,
        ),
    ] = ""
    deletion_policy: Annotated[
        Literal["Retain", "Delete"],
        doc("Whether deleting the group drains and destroys its VMs. Retain if absent."),
    ] = "Retain"
    local_volumes: Annotated[
        Literal["Keep", "Move"],
        doc(
            "Keep, if absent: a node with local volumes stays. Move: Elbowroom's volumes are moved"
            " off a node that a roll or a scale-down removes, and a marked node is replaced."
        ),
    ] = "Keep"
    node_template: Annotated[
        NodeTemplate,
        doc(
            "What each new node is like. With clusterAPI, the labels are added to each Node, and"
            " the rest describes what the MachineDeployment makes."
        ),
    ] = field(default_factory=NodeTemplate)
    rollout: Annotated[
        Rollout,
        doc(
            "How nodes are replaced after a change to what they are made from.",
            rule(
                "!has(self.maxSurge) || self.maxSurge > 0"
                " || (has(self.maxUnavailable) && self.maxUnavailable > 0)",
                "must be above 0 if maxSurge is 0",
                "maxUnavailable",
            ),
        ),
    ] = field(default_factory=Rollout)
    repair: Annotated[Repair, doc("When a node that is not Ready is replaced.")] = field(
        default_factory=Repair
    )
    cloudstack: Annotated[CloudStackSpec | None, doc("Where to deploy VMs.", _SAME_PROJECT)] = None
    cks: Annotated[CksSpec | None, doc("A CKS cluster whose workers to scale.", _SAME_PROJECT)] = (
        None
    )
    cluster_api: Annotated[
        ClusterApiSpec | None, doc("A Cluster API MachineDeployment to scale.")
    ] = field(name="clusterAPI", default=None)


class NodeGroup(Object, kw_only=True):
    spec: Annotated[
        NodeGroupSpec,
        doc(
            "How many nodes, and where.",
            rule(
                "[has(self.cloudstack), has(self.cks), has(self.clusterAPI)].exists_one(x, x)",
                ONE_PROVIDER,
            ),
            rule(
                "has(self.clusterAPI) == has(oldSelf.clusterAPI)",
                "cannot be added or removed",
                "clusterAPI",
            ),
            *(
                rule(f"!has(self.clusterAPI) || !has(self.{name})", NOT_WITH_CLUSTER_API, name)
                for name in ("rollout", "repair")
            ),
            rule(
                "!has(self.clusterAPI) || !has(self.deletionPolicy)"
                " || self.deletionPolicy == 'Retain'",
                RETAIN_WITH_CLUSTER_API,
                "deletionPolicy",
            ),
            rule(
                "!has(self.cloudstack) || !has(self.nodeTemplate) || !has(self.nodeTemplate.disks)"
                " || self.nodeTemplate.disks.all(disk, has(disk.diskOffering))",
                NEEDS_DISK_OFFERING,
                "nodeTemplate",
            ),
            rule(
                "!has(self.clusterAPI) || !has(self.nodeTemplate) || !has(self.nodeTemplate.disks)"
                " || self.nodeTemplate.disks.all(disk, !has(disk.diskOffering))",
                NO_DISK_OFFERING,
                "nodeTemplate",
            ),
            rule("has(self.cks) == has(oldSelf.cks)", "cannot be added or removed", "cks"),
            *(
                rule(f"!has(self.cks) || !has(self.{name})", _NOT_WITH_CKS, name)
                for name in ("nodeTemplate", "rollout", "repair")
            ),
            rule(
                "!has(self.cks) || !has(self.deletionPolicy) || self.deletionPolicy == 'Retain'",
                "must be Retain with cks: delete the cluster in CloudStack",
                "deletionPolicy",
            ),
            rule(
                "!has(self.cks) || !has(self.localVolumes) || self.localVolumes == 'Keep'",
                NO_MOVES_WITH_CKS,
                "localVolumes",
            ),
        ),
    ]
    status: Annotated[NodeGroupStatus, doc("The nodes, and what holds them up.")] = field(
        default_factory=NodeGroupStatus
    )

    @property
    def moves_volumes(self) -> bool:
        return self.spec.local_volumes == "Move"

    @property
    def nodes_to_remove(self) -> set[str]:
        return set(filter(None, self.metadata.annotations.get(REMOVE_NODES, "").split(",")))


NODE_GROUPS = common.our_resource(NodeGroup, "nodegroups")
ALL_NODE_GROUPS = Query(NODE_GROUPS)
KIND = common.CrdDefinition(
    NODE_GROUPS,
    "A group of like nodes, on CloudStack or Cluster API.",
    (
        Column("Wanted", ".spec.replicas", "integer"),
        Column("VMs", ".status.replicas", "integer"),
        Column("Available", ".status.readyReplicas", "integer"),
        Column("Updated", ".status.updatedReplicas", "integer", wide=True),
        Column("External", ".status.externalNodes", "integer"),
        Column("SSH", ".status.ssh.address", wide=True),
        Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ),
    scale={"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"},
)
