"""Each CEL rule of each CRD, on the real API server. tests/versions repeats this on older ones."""

import contextlib
import re

import pytest

from elbowroom.api.crds import KINDS, all_crds
from tests.chaos.rig import api_of
from tests.support import fleet

RESOURCES = {kind.resource.kind: kind.resource for kind in KINDS}
NO_VALUES = {"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}
BAD_SIZES = [{}, {"linear": {}}, {"linear": {"nodesPerReplica": 1, "min": 3, "max": 2}}]
V4, V6 = {"ipv4": {"cidr": "10.1.0.0/20"}}, {"ipv6": {"cidr": "fd00::/48"}}
CLOUDSTACK = fleet.manifest()["spec"]["cloudstack"]
CKS = {"cluster": "prod", "credentialsSecret": "cloudstack"}
DISK = {"pool": "a", "size": "1Gi"}
MOVE = {"namespace": "a", "claims": ["a"]}
VOLUME = {"node": "a", "pool": "ssd", "volumeGroup": "a", "size": 1, "leftover": "a"}


def pool(group=None, **spec):
    return {"volumeGroups": [{"name": "vg"} | (group or {})], **spec}


def headroom(cpu="1", **spec):
    return {"placeholder": {"requests": {"cpu": cpu}}, "size": {"replicas": 1}} | spec


def scaler(**spec):
    return {"target": {"kind": "Deployment", "name": "a"}, "size": {"ladder": {}}} | spec


def group(cloudstack=None, **spec):
    return {"cloudstack": CLOUDSTACK | (cloudstack or {}), **spec}


def cks(**fields):
    return {"cks": CKS | fields}


def cluster_api(**fields):
    return {"clusterAPI": {"machineDeployment": "a", "namespace": "a"} | fields}


def schedule(size):
    return [{"cron": "0 8 * * *", "duration": "1h", "minSize": size}]


# By kind: a spec that cannot be created, or a pair of specs, of which the second cannot follow.
REFUSED = {
    "PodRange": [
        {},
        V4 | NO_VALUES,
        *({"ipv4": {"cidr": x}} for x in ("10.1.0.0", "fd00::/8", "10.1.0.5/20", "10.1.0.0/31")),
        *({"ipv6": {"cidr": x}} for x in ("fd00::", "10.0.0.0/8", "FD00::1/48", "fd00::/112")),
        {"ipv4": V4["ipv4"] | {"nodeMaskSize": 19}, "ipv6": V6["ipv6"] | {"nodeMaskSize": 40}},
        (V4, V6),
        (V4 | V6, {"ipv4": {"cidr": "10.2.0.0/20"}, "ipv6": {"cidr": "fd01::/48"}}),
    ],
    "DiskPool": [
        pool(stripes={"count": 2}, raid1={}),
        pool({"devices": {"paths": ["/dev/sd*"]}}),
        pool(NO_VALUES),
        *(pool(reserve=each) for each in (-1, "-1Gi", "much")),
    ],
    "DiskVolume": [(VOLUME, VOLUME | {"node": "b", "volumeGroup": "b", "leftover": "b"})],
    "NodeStorage": [],
    "VolumeMove": [
        *(MOVE | {"maxBytesPerSecond": each} for each in (0, "-1Mi", "fast")),
        (MOVE, MOVE | {"toNode": "a"}),
        (MOVE | {"toNode": "a"}, {"namespace": "b", "claims": ["b"], "toNode": "b"}),
    ],
    "Headroom": [
        *(headroom(each) for each in ("2 cores", "", "1GB", " 1", -1, "-1", "-0.001", "-1e-3")),
        *(headroom(size=each) for each in BAD_SIZES),
        *(headroom(schedules=schedule(each)) for each in BAD_SIZES),
        *(headroom(disk={"pool": "ssd", "size": each}) for each in (0, "0Gi", "much")),
        headroom(**NO_VALUES),
    ],
    "ProportionalScaler": [*(scaler(size=each) for each in BAD_SIZES), scaler(**NO_VALUES)],
    "NodeGroup": [
        {},
        cks() | {"nodeTemplate": {}, "rollout": {}, "repair": {}, "deletionPolicy": "Delete"},
        *(cks(sourceCIDRs=[each]) for each in ("10.0.0.1/8", "fd00::/8", "10.0.0.0")),
        cks(managementCIDRs=["10.0.0.1/8"]),
        group({"ssh": {"sourceCIDRs": ["10.0.0.1/8"]}, "rootDiskSize": "0"}),
        group(scaling={"min": 2, "max": 1}, rollout={"maxSurge": 0}),
        group(nodeTemplate={"disks": [{"pool": "a", "size": 0, "diskOffering": "a"}]}),
        cks() | {"localVolumes": "Move"},
        group(scaling={"max": 1, "by": "ClusterAutoscaler", "consolidation": {}}),
        *(group(scaling={"max": 1, "consolidation": {"maxNodes": x}}) for x in (-1, "101%", "few")),
        (group(), cks()),
        (group(), group({"project": "a"})),
        (group({"project": "a"}), group({"project": "b", "zone": "b", "network": "b"})),
        (cks(), cks(project="a")),
        cluster_api() | {"rollout": {}, "repair": {}, "deletionPolicy": "Delete"},
        cluster_api() | {"nodeTemplate": {"disks": [DISK | {"diskOffering": "a"}]}},
        group(nodeTemplate={"disks": [DISK]}),
        (group(), cluster_api()),
        (cluster_api(), cluster_api(machineDeployment="b", namespace="b")),
        (cks(project="a"), cks(project="b", cluster="b")),
    ],
}
# Release 0.1.0 accepted each of these.
QUANTITIES = [0, 2, "0", "-0", "-0.0Gi", "+1", "007", ".5", "1.", "1.G", "500m", "1n", "1.5Gi"]
QUANTITIES += ["1E", "1e3", "1E+3", "12e-1", "8Ei", "Gi", "0." + "1" * 30]
IPV6_CIDRS = ["FD00:3::/48", "fd00:0003:0000::/48", "fd00:3:0:0:0:0:0:0/48", "fd00:3::0/48"]
ACCEPTED = [
    *(("Headroom", headroom(each)) for each in QUANTITIES),
    ("Headroom", headroom(placeholder={"requests": {f"a.b/r{n}": "1" for n in range(16)}})),
    *(("PodRange", {"ipv6": {"cidr": each}}) for each in IPV6_CIDRS),
    ("PodRange", V4),
    ("NodeGroup", cks(sourceCIDRs=["0.0.0.0/0", "198.51.100.7/32"])),
]


@pytest.fixture
async def write(api_server):
    """Creates an object with the first spec, replaces it with the next, and deletes it."""

    async def write(kind, first, *later):
        resource = RESOURCES[kind]
        namespace = "default" if resource.namespaced else ""
        body = {"apiVersion": resource.api_version, "kind": kind, "metadata": {"name": "rule"}}
        code, reply = await api.call("POST", resource.path(namespace), body | {"spec": first})
        assert code == 201 or not later, reply
        for spec in later:
            path = resource.path(namespace, "rule")
            code, reply = await api.call("PUT", path, reply | {"spec": spec})
        await api.call("DELETE", resource.path(namespace, "rule"))
        return code, reply

    async with contextlib.aclosing(api_of(api_server)) as api:
        yield write


def rules_of(schema, path=""):
    for rule in schema.get("x-kubernetes-validations", ()):
        yield (path + rule.get("fieldPath", "")).removeprefix("."), rule["message"]
    for name, field in schema.get("properties", {}).items():
        yield from rules_of(field, f"{path}.{name}")
    for members in schema.keys() & {"items", "additionalProperties"}:
        yield from rules_of(schema[members], path)


@pytest.mark.parametrize("crd", all_crds(), ids=lambda crd: crd["spec"]["names"]["kind"])
async def test_each_rule_refuses_something(write, crd):
    kind = crd["spec"]["names"]["kind"]
    rules = set(rules_of(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))
    heard = set()
    for case in REFUSED[kind]:
        code, reply = await write(kind, *(case if isinstance(case, tuple) else [case]))
        assert code == 422, case
        for cause in reply["details"]["causes"]:
            field = re.sub(r"\[.*?\]", "", cause["field"])
            broken = {x for x in rules if x[0] == field and cause["message"].endswith(f": {x[1]}")}
            assert broken, (case, cause)
            assert "evaluating rule" not in cause["message"]
            heard |= broken
    assert rules - heard == set(), "add a case to REFUSED"


async def test_what_the_release_accepted_can_be_created_and_changed(write):
    for kind, spec in ACCEPTED:
        change = {"replicas": 2} if kind == "NodeGroup" else {"nodeSelector": {"matchLabels": {}}}
        code, reply = await write(kind, spec, spec | change)
        assert (code, reply.get("spec")) == (200, spec | change), reply
