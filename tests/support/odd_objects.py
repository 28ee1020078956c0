"""Odd objects of the kinds that a tenant may write. The API server accepts nearly all of them."""

import itertools
import random

import msgspec

from elbowroom.api.diskpool import DRIVER, PROBE_ANNOTATION
from elbowroom.kube.objects import cluster, snapshots, storage, templates
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.workloads import DEPLOYMENTS
from elbowroom.reports.doctor.network import POLICIES
from elbowroom.scheduling.budgets import BUDGETS
from elbowroom.storage.model import auto_resize


def nested(levels):
    return b'{"f:a":' * levels + b"{}" + b"}" * levels


ODD_JSON = {
    "deep": nested(600),
    "deeper than Python's stack": nested(1100),
    "as deep as Kubernetes allows": b'{"f:a":' + b"[" * 9980 + b"]" * 9980 + b"}",
    "half a surrogate pair": b'{"f:\\ud800":{},"f:\\udc00\\\\ud800":{}}',
    "bad UTF-8": b'{"f:\xff\xed\xa0\x80":{}}',
    "huge numbers": b'{"f:a":1e999,"f:b":' + b"9" * 5000 + b"}",
    "brackets in text": b'{"f:\\"[{\\\\":' + b"[" * 1100 + b"]" * 1100 + b"}",
}
QUANTITIES = (
    *("1e1002", "1e999", "1e20000", "9Ei", "9223372036854775807", "7" * 5000, "1e4294967296"),
    *("0", "1n", "1e-999", "+1.", "0." + "0" * 300 + "1Gi", "1e" + "0" * 5000 + "3", "1m"),
)
TIMES = (
    *("0000-01-01T00:00:00{}Z", "0000-01-01T00:00:00{}+23:00", "0001-01-01T00:00:01{}Z"),
    *("9999-12-31T23:59:59{}Z", "9999-12-31T23:59:59{}-23:00", "1969-12-31T23:59:59{}Z"),
)
TEXTS = (
    *("", " ", "\0", "\x1b[31m\n\u2028", "[/bold]{0}%s", '"\\', "<script>", "\U0001f600", "\u0663"),
    *("9" * 5000, "-1", "1e999", "NaN", "true", "x" * 50_000, "[" * 5000, "{", "a: &a [*a]"),
    *("!!set", "a: !!int [1]", "- 1", "0.0.0.0/0", "::/0", '{"a":[1e999,-1]}', "Deployment/"),
)
INT32 = (0, 1, 2**31 - 1)
CIDRS = ("0.0.0.0/0", "::/0", "10.64.0.0/16", "10.64.0.1/32", "::ffff:10.64.0.0/112", "010.0.0.0/8")
KEYS = ("kubernetes.io/hostname", "a" * 63, "topology.kubernetes.io/zone", "app")
# The names that something looks for in any namespace, or might.
NAMES = {
    cluster.CONFIG_MAPS: ("cilium-config", "elbowroom-history", "kubeadm-config", "cpa"),
    cluster.LEASES: ("node-ipam-controller", "elbowroom"),
}
# The tenant's pods and DaemonSets do not tolerate it, so they cannot fill those nodes.
RESERVED = {"key": "reserved", "effect": "NoSchedule"}
PROGRAMS = ("x", "cluster-proportional-autoscaler", "cluster-autoscaler", "kube-proxy", "pause")


def with_fields(fields):
    """Return metadata with these managedFields."""
    entry = {"manager": "x", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    return {"managedFields": [entry | {"fieldsV1": msgspec.Raw(fields)}]}


class OddObjects:
    """Generates odd objects. Values come in shuffled rounds, so a few objects use them all."""

    def __init__(self, seed, namespace, nodes):
        self._random = random.Random(seed)
        self._namespace = namespace
        self._nodes = tuple(nodes)
        self._rounds = {}
        self._fields = {
            PODS: lambda: {"spec": self._pod_spec() | self._maybe(nodeName=self._one(self._nodes))},
            storage.CLAIMS: lambda: {"spec": self._claim_spec()},
            templates.DAEMON_SETS: self._workload,
            DEPLOYMENTS: self._deployment,
            cluster.CONFIG_MAPS: self._config_map,
            cluster.LEASES: self._lease,
            BUDGETS.resource: self._budget,
            POLICIES.resource: self._policy,
            snapshots.VOLUME_SNAPSHOTS: lambda: {"spec": {"any": msgspec.Raw(nested(1500))}},
        }

    def of_each_kind(self, count):
        for resource, fields in self._fields.items():
            names = (*NAMES.get(resource, ()), *(f"odd-{number}" for number in range(count)))
            for name in names:
                # They cost the API server much time, so not every object has them.
                metadata = self.metadata() | (self._managed_fields() if name == "odd-0" else {})
                metadata |= {"name": name, "namespace": self._namespace}
                yield resource, {"metadata": metadata} | fields()
            if resource in (PODS, storage.CLAIMS):
                names = {"name": "deep", "namespace": self._namespace}
                yield resource, {"metadata": names | with_fields(nested(1100))} | fields()

    def _one(self, values):
        if values not in self._rounds:
            self._rounds[values] = itertools.cycle(self._random.sample(values, len(values)))
        return next(self._rounds[values])

    def _maybe(self, **fields):
        return {name: value for name, value in fields.items() if self._random.random() < 0.4}

    def metadata(self):
        keys = (*auto_resize.ANNOTATIONS, PROBE_ANNOTATION, storage.SELECTED_NODE, "a")
        notes = {key: self._one(TEXTS + QUANTITIES) for key in self._random.sample(keys, 2)}
        notes |= self._maybe(**{storage.STORAGE_PROVISIONER: DRIVER})
        return {"labels": {"app": "odd", "a" * 63: ""}, "annotations": notes}

    def _managed_fields(self):
        return with_fields(self._one((*ODD_JSON.values(),)))

    def _template_metadata(self):
        """Return odd metadata: the API server checks neither times nor managedFields here."""
        times = self._maybe(creationTimestamp=self._time(), deletionTimestamp=self._time())
        return self.metadata() | times | (self._managed_fields() if self._coin() else {})

    def _time(self, fraction=""):
        return self._one(TIMES).format(fraction)

    def _selector(self):
        requirement = {"key": self._one(KEYS), "operator": "NotIn", "values": ["", "a" * 63]}
        return self._maybe(matchLabels={"app": "odd"}, matchExpressions=[requirement])

    def _container(self, name):
        names = ("cpu", "memory", "ephemeral-storage")
        requests = self._maybe(**{each: self._one(QUANTITIES) for each in names})
        flags = ("--configmap=", "--target=", "--nodelabels=", "--default-params=", "--nodes=")
        return {
            "name": name,
            "image": self._one(PROGRAMS),
            "args": [
                "--configmap=cpa",
                *(flag + self._one(TEXTS) for flag in flags if self._coin()),
            ],
            "resources": {"requests": requests},
        }

    def _coin(self):
        return self._random.random() < 0.5

    def _pod_spec(self):
        number = {"key": "a", "operator": "Gt", "values": [self._one(("0", "9" * 63, "x"))]}
        term = {"topologyKey": self._one(KEYS), "labelSelector": self._selector()}
        required = "requiredDuringSchedulingIgnoredDuringExecution"
        affinity = self._maybe(
            nodeAffinity={required: {"nodeSelectorTerms": [{}, {"matchExpressions": [number]}]}},
            podAffinity={required: [term]},
            podAntiAffinity={required: [term]},
        )
        spread = term | {"maxSkew": 2**31 - 1, "whenUnsatisfiable": "DoNotSchedule"}
        claim = {"claimName": self._one(("odd-0", "odd-1", "odd-2", "../x", "x" * 5000))}
        ephemeral = {"volumeClaimTemplate": {"spec": self._claim_spec()}}
        source = self._one((0, 1)) and {"ephemeral": ephemeral}
        return {"containers": [self._container("a")]} | self._maybe(
            initContainers=[self._container("b") | self._maybe(restartPolicy="Always")],
            affinity=affinity,
            topologySpreadConstraints=[spread | {"minDomains": 2**31 - 1}],
            volumes=[{"name": "v"} | (source or {"persistentVolumeClaim": claim})],
            terminationGracePeriodSeconds=2**63 - 1,
            tolerations=[{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": -1}],
        )

    def _claim_spec(self):
        size = self._one(tuple(each for each in QUANTITIES if each != "0"))
        snapshot = {"apiGroup": snapshots.SNAPSHOT_GROUP, "kind": "VolumeSnapshot", "name": "odd-0"}
        clone = {"kind": "PersistentVolumeClaim", "name": "odd-0"}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        spec |= {"storageClassName": "ssd"} | self._maybe(volumeMode="Block")
        more = ({}, {}, {"dataSourceRef": snapshot}, {"dataSource": clone}, {"volumeName": "../x"})
        return spec | self._random.choice(more)

    def _workload(self):
        template = {"metadata": self._template_metadata(), "spec": self._pod_spec()}
        return {"spec": {"selector": {"matchLabels": {"app": "odd"}}, "template": template}}

    def _deployment(self):
        # Paused, or the controller manager would make that many pods.
        return {"spec": self._workload()["spec"] | {"replicas": self._one(INT32), "paused": True}}

    def _config_map(self):
        keys = ("ipam", "cluster-pool-ipv4-cidr", "version", "2020-01-01", "linear")
        return {"data": {key: self._one(TEXTS) for key in keys}}

    def _lease(self):
        times = {key: self._time(".000000") for key in ("acquireTime", "renewTime")}
        spec = {"holderIdentity": self._one(TEXTS), "leaseDurationSeconds": 2**31 - 1}
        return {"spec": spec | times}

    def _budget(self):
        side = self._one(("minAvailable", "maxUnavailable"))
        return {"spec": {side: self._one((*INT32, "0%", "0100%")), "selector": self._selector()}}

    def _policy(self):
        peers = [{"ipBlock": {"cidr": self._one(CIDRS)}}, {"podSelector": {}}]
        return {"spec": {"podSelector": self._selector(), "egress": [{"to": peers}, {}]}}
