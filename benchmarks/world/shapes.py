"""Records pods from a real API server at each stage of their life, as templates for many more.

Each value that differs between pods or workloads is a marker in what is sent, and becomes a
`%(name)b` field in what is recorded. Defaults and managed fields are the server's own.
"""

import random
import re

import msgspec

from elbowroom.kube.credentials import Credentials
from elbowroom.kube.transport import ApiRequest, Transport

KINDS = {"ReplicaSet": 24, "DaemonSet": 3, "StatefulSet": 4, "Job": 4, "": 4}
PENDING, BOUND, CREATING, RUNNING, TERMINATING, FINISHED = range(6)

_MARKERS = {
    "name": "zzname",
    "app": "zzapp",
    "namespace": "zzns",
    "hash": "zzhash",
    "node": "zznode",
    "ordinal": "zzordinal",
    "cpu": "777m",
    "memory": "777Mi",
    "ip": "10.77.77.77",
    "host_ip": "172.27.77.77",
    "container": "c" * 63,
    "digest": "d" * 63,
    "owner": "77777777-7777-7777-7777-777777777777",
}
_TIME = "2026-01-01T00:00:00Z"
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")


def _container(dice, name, main):
    requests = {"cpu": "777m", "memory": "777Mi"} if main else {"cpu": "50m", "memory": "64Mi"}
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    settings = range(dice.randint(1, 10) if main else 2)
    return {
        "name": name,
        "image": f"images.example.test/zzns/{name}:" + ("zzhash" if main else "1.24.2"),
        "env": [{"name": f"SETTING_{n}", "value": f"zzapp-value-{n}"} for n in settings],
        "resources": {"requests": requests, "limits": {"memory": requests["memory"]}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/config"}],
    } | ({"ports": [{"containerPort": 8080}], "readinessProbe": probe} if main else {})


def _manifest(dice, kind):
    labels = {"app.kubernetes.io/name": "zzapp", "app.kubernetes.io/part-of": "zzns"}
    own = {"matchLabels": dict(labels)}
    spec = {
        "containers": [_container(dice, "zzapp", True)],
        "volumes": [{"name": "config", "configMap": {"name": "zzapp"}}],
    }
    meta = {"name": "zzname", "namespace": "zzns", "labels": labels}
    if dice.random() < 0.3:
        spec["containers"].append(_container(dice, "proxy", False))
    if dice.random() < 0.25:
        spec["initContainers"] = [_container(dice, "prepare", False)]
    if dice.random() < 0.5:
        meta["annotations"] = {"prometheus.io/scrape": "true", "checksum/config": "d" * 64}
    if kind == "DaemonSet":
        field = {"key": "metadata.name", "operator": "In", "values": ["zznode"]}
        required = {"nodeSelectorTerms": [{"matchFields": [field]}]}
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
        }
        spec["tolerations"] = [
            {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoSchedule"}
            for taint in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
        ]
    elif dice.random() < 0.2:
        zone = {"topologyKey": "topology.kubernetes.io/zone", "labelSelector": own, "maxSkew": 1}
        spec["topologySpreadConstraints"] = [zone | {"whenUnsatisfiable": "ScheduleAnyway"}]
    elif dice.random() < 0.15:
        terms = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": own}]
        spec["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        }
    if kind == "StatefulSet":
        labels["statefulset.kubernetes.io/pod-name"] = "zzname"
        labels["apps.kubernetes.io/pod-index"] = "zzordinal"
        claim = {"claimName": "data-zzname"}
        spec["volumes"].append({"name": "data", "persistentVolumeClaim": claim})
    if kind:
        labels["pod-template-hash"] = "zzhash"
        version = "batch/v1" if kind == "Job" else "apps/v1"
        owner = {"apiVersion": version, "kind": kind, "name": "zzapp-zzhash", "controller": True}
        meta["ownerReferences"] = [owner | {"uid": _MARKERS["owner"], "blockOwnerDeletion": True}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def _status(spec, phase):
    """As a kubelet of Kubernetes 1.34 reports it."""
    running, started = phase == "Running", phase != "Pending"
    ended = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": _TIME}}
    state = {
        "Pending": {"waiting": {"reason": "ContainerCreating"}},
        "Running": {"running": {"startedAt": _TIME}},
        "Succeeded": ended,
    }[phase]

    def container(number, each, state):
        ran = {
            "containerID": f"containerd://{'c' * 63}{number}",
            "imageID": f"images.example.test/zzns/{each['name']}@sha256:{'d' * 63}{number}",
            "allocatedResources": each["resources"]["requests"],
            "resources": each["resources"],
            "user": {"linux": {"uid": 1000, "gid": 1000, "supplementalGroups": [1000]}},
        }
        seen = {key: each[key] for key in ("name", "image", "volumeMounts")}
        flags = {"state": state, "ready": running, "started": running, "restartCount": 0}
        return seen | flags | (ran if started else {})

    addresses = {"podIP": _MARKERS["ip"], "podIPs": [{"ip": _MARKERS["ip"]}]}
    return (addresses if started else {}) | {
        "phase": phase,
        "hostIP": _MARKERS["host_ip"],
        "hostIPs": [{"ip": _MARKERS["host_ip"]}],
        "startTime": _TIME,
        "conditions": [
            {"type": x, "status": str(running), "lastTransitionTime": _TIME} for x in _CONDITIONS
        ],
        "containerStatuses": [container(n, x, state) for n, x in enumerate(spec["containers"])],
        "initContainerStatuses": [container(9, x, ended) for x in spec.get("initContainers", [])],
    }


def _template(recorded):
    uid = msgspec.json.decode(recorded)["metadata"]["uid"]
    text = recorded.decode().strip().replace("%", "%%").replace(uid, "%(uid)b")
    for name, marker in _MARKERS.items():
        text = text.replace(marker, f"%({name})b")
    text = re.sub(r'"resourceVersion":"\d+"', '"resourceVersion":"%(version)d"', text)
    text = re.sub(r"kube-api-access-\w{5}", "kube-api-access-%(token)b", text)
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]{8}Z", "%(time)b", text)


async def _life(send, manifest):
    pods = "/api/v1/namespaces/zzns/pods"
    pod = f"{pods}/zzname"

    async def report(phase):
        status = {"status": _status(spec, phase)}
        return await send("PATCH", f"{pod}/status", status, "kubelet")

    stages = [await send("POST", pods, manifest, "kube-controller-manager")]
    spec = msgspec.json.decode(stages[0])["spec"]
    binding = {"metadata": {"name": "zzname"}, "target": {"name": "zznode"}}
    await send("POST", f"{pod}/binding", binding, "kube-scheduler")
    stages += [await send("GET", pod), await report("Pending")]
    notes = {"containerID": "c" * 64, "podIP": "10.77.77.77/32", "podIPs": "10.77.77.77/32"}
    notes = {f"cni.projectcalico.org/{key}": text for key, text in notes.items()}
    await send("PATCH", f"{pod}/status", {"metadata": {"annotations": notes}}, "calico")
    stages += [await report("Running"), await send("DELETE", pod), await report("Succeeded")]
    await send("DELETE", pod, {"gracePeriodSeconds": 0})
    return list(map(_template, stages))


async def record(kubeconfig):
    """By the owner's kind: several shapes of pod, each with a template for every stage."""
    transport, dice = Transport(Credentials(kubeconfig), "benchmark"), random.Random(1)

    async def send(method, path, body=None, manager=None):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        parameters = {"fieldManager": manager} if manager else {}
        encoded = body and msgspec.json.encode(body)
        return await transport.call(
            ApiRequest(method, path, parameters, encoded, f"application/{kind}")
        )

    try:
        await send("POST", "/api/v1/namespaces", {"metadata": {"name": "zzns"}})
        account = {"metadata": {"name": "default"}}
        await send("POST", "/api/v1/namespaces/zzns/serviceaccounts", account)
        return {
            kind: [await _life(send, _manifest(dice, kind)) for _ in range(count)]
            for kind, count in KINDS.items()
        }
    finally:
        await transport.close()
