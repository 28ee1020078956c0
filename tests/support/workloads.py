"""Manifests of nodes, pods and workloads, for plans."""

from tests.support.snapshots import thing

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def node(name, cpu="4", memory="16Gi", pods=110, labels=None, ready=True, more=None, **spec):
    resources = {"cpu": cpu, "memory": memory, "pods": str(pods)} | (more or {})
    conditions = [{"type": "Ready", "status": str(ready)}]
    status = {"capacity": resources, "allocatable": resources, "conditions": conditions}
    names = {"labels": {HOST: name} | (labels or {})}
    return thing("v1", "Node", name, metadata=names, spec=spec, status=status)


def pod_spec(cpu="1", memory="0", image="example.test/app:1", ports=(), **spec):
    requests = {"cpu": cpu, "memory": memory}
    container = {"name": "app", "image": image, "resources": {"requests": requests}}
    return {"containers": [container | {"ports": list(ports)}], **spec}


def pod(key, on="", labels=None, owner=None, **spec):
    names = {"labels": labels or {}}
    if owner:
        kind, name = owner.split("/")
        names["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    key = key if "/" in key else f"default/{key}"
    return thing("v1", "Pod", key, metadata=names, spec=pod_spec(nodeName=on, **spec))


def placeholder(key, on, **spec):
    return pod(key, on, image="registry.k8s.io/pause:3.10", priority=-1, **spec)


def workload(kind, key, replicas, template, **spec):
    labels = {"app": key.rpartition("/")[2]}
    spec["template"] = {"metadata": {"labels": labels}, "spec": template}
    if kind == "Job":
        template["restartPolicy"] = "Never"
        return thing("batch/v1", kind, key, spec=spec | {"parallelism": replicas})
    spec["selector"] = {"matchLabels": labels}
    return thing("apps/v1", kind, key, spec=spec | ({"replicas": replicas} if replicas else {}))


def deployment(replicas=100, name="web", **template):
    return workload("Deployment", name, replicas, pod_spec(**template))


def claim_template(name, size, storage_class):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"metadata": {"name": name}, "spec": spec | {"storageClassName": storage_class}}


def stateful_set(*sizes, replicas=100, storage_class="ssd", cpu="10m"):
    claims = [claim_template(f"v{i}", size, storage_class) for i, size in enumerate(sizes)]
    return workload("StatefulSet", "db", replicas, pod_spec(cpu), volumeClaimTemplates=claims)


def pod_rule(kind, app, key, **term):
    term |= {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def spread(key, app="web", skew=1, **fields):
    rule = {"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}
    return [rule | {"labelSelector": {"matchLabels": {"app": app}}} | fields]
