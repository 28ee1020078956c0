"""Manifests of PVs that are made by hand, of PVCs for them, and of attach limits."""

from tests.support.snapshots import thing
from tests.support.workloads import HOST, claim_template


def volume(name, size="5Gi", on=None, metadata=None, **fields):
    spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
    spec["storageClassName"] = "local"
    if on:
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [on]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    if "csi" not in fields:
        spec["local" if on else "hostPath"] = {"path": "/data"}
    return thing("v1", "PersistentVolume", name, metadata=metadata or {}, spec=spec | fields)


def claim(key="data", size="1Gi", metadata=None, **fields):
    spec = claim_template("", size, "local")["spec"] | fields
    key = key if "/" in key else f"default/{key}"
    return thing("v1", "PersistentVolumeClaim", key, metadata=metadata or {}, spec=spec)


def mounts(*names):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in names]


def csi_node(name, driver, count):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": count}}]
    return thing("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def attachment(pv, driver, node):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": pv}}
    return thing("storage.k8s.io/v1", "VolumeAttachment", f"{pv}-{node}", spec=spec)
