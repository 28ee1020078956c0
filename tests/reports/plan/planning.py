import json

from elbowroom.api.nodegroup import GROUP_LABEL, NODE_GROUPS
from elbowroom.kube.manifests import Manifest
from elbowroom.reports.plan import files, queries
from tests.support import disks, fleet, ranges
from tests.support.snapshots import snapshot_of, thing
from tests.support.workloads import node


def cluster(*objects, **options):
    return snapshot_of(queries.QUERIES, *objects, **options)


def plan(snapshot, *documents, replicas=None, **options):
    manifests = [
        Manifest(
            each["apiVersion"],
            each["kind"],
            each["metadata"].get("namespace", ""),
            each["metadata"]["name"],
            json.dumps(each).encode(),
        )
        for each in documents
    ]
    return files.plan_file(snapshot.copy(), manifests, "default", replicas, **options)


def outcome(answer):
    return answer.count, answer.wall


def group(name="w", most=10, replicas=0, cpu="4", disk=None, members=(), template=None, **status):
    template = dict(template or {})
    if disk:
        template["disks"] = [{"pool": "ssd", "size": disk, "diskOffering": "any"}]
    spec = {"nodeTemplate": template} | ({"scaling": {"max": most}} if most else {})
    status["newNode"] = {"allocatable": {"cpu": cpu, "memory": "16Gi", "pods": "110"}}
    status["members"] = [{"name": x, "phase": "Joined", "address": "10.1.0.9"} for x in members]
    spec = fleet.manifest(name, replicas, spec)["spec"]
    return ranges.manifest(NODE_GROUPS, name, spec=spec, status=status)


def member(name, of="w", **fields):
    return node(name, labels={GROUP_LABEL: of}, **fields)


def disk_node(name, gibibytes, **fields):
    size = gibibytes * disks.GIB
    report = {"name": "ssd", "size": size, "free": size, "extentSize": 4 * 2**20}
    return [
        node(name, labels={"topology.lvm.elbowroom.dev/node": name}, **fields),
        thing("elbowroom.dev/v1alpha1", "NodeStorage", name, status={"volumeGroups": [report]}),
    ]


def storage_class(name, provisioner, **fields):
    fields = {"volumeBindingMode": "WaitForFirstConsumer"} | fields
    return thing("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner, **fields)


OUR_DISKS = [
    disks.pool("ssd", "ssd"),
    storage_class("ssd", "lvm.elbowroom.dev", parameters={"elbowroom.dev/pool": "ssd"}),
]


def rows(answer):
    return [(x.kind, x.name, x.wanted, x.count, x.wall) for x in answer.workloads]
