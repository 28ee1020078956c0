"""Manifests of clusters with something at every wall."""

import json
import random
from datetime import timedelta

from elbowroom.api.diskpool import DISK_POOLS, TOPOLOGY_LABEL
from elbowroom.api.headroom import DOMAIN_LABEL, OWNER_LABEL
from elbowroom.api.nodegroup import GROUP_LABEL, NODE_GROUPS
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube import meta
from elbowroom.kube.objects import storage
from elbowroom.reports import history
from elbowroom.reports.status import status_report
from tests.support.headroom import ZONE, headroom, machine, pod
from tests.support.ranges import config_map, manifest, pod_range
from tests.support.snapshots import snapshot_of

GIB = 2**30


def snapshot(*manifests, **options):
    return snapshot_of(status_report.QUERIES, *manifests, **options)


def status_of(*manifests, **options):
    return status_report.status(snapshot(*manifests, **options))


def machines(count, **fields):
    """Return Nodes n0, n1 and so on, whose podCIDRs are the first /24s of 10.0.0.0/8."""
    return [machine(number, **fields) for number in range(count)]


def history_of(series, ends=1):
    """Each series holds a figure for each day, up to `ends` days ago: used, or used and free."""
    today, data = meta.utc_now().date(), {}
    for key, figures in series.items():
        for age, figure in enumerate(reversed(list(figures)), ends):
            day = data.setdefault(str(today - timedelta(age)), {})
            day[key] = figure if isinstance(figure, tuple) else (figure, None)
    texts = {day: json.dumps(figures) for day, figures in data.items()}
    return config_map("kube-system", history.NAME, {"version": "1"} | texts)


def group(name, replicas, most=None, **state):
    cloud = dict.fromkeys(("credentialsSecret", "zone", "serviceOffering", "template"), "x")
    spec = {"replicas": replicas, "cloudstack": cloud | {"network": "k8s"}}
    members = [{"name": f"n{number}", "phase": "Joined"} for number in range(replicas)]
    ready = {"type": "Ready", "status": "True", "reason": "Ready"}
    state = {"replicas": replicas, "members": members, "conditions": [ready]} | state
    scaling = {} if most is None else {"scaling": {"max": most}}
    return manifest(NODE_GROUPS, name, spec=spec | scaling, status=state)


def refused(name, message, **fields):
    condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    return pod(name, **fields) | {"status": {"conditions": [condition]}}


def disk_pool(name, **spec):
    return manifest(DISK_POOLS, name, spec={"volumeGroups": [{"name": "vg"}]} | spec)


def disk(node, size, free, conditions=(), **more):
    report = {"name": "vg", "size": size * GIB, "free": free * GIB, "extentSize": 2**22} | more
    state = {"volumeGroups": [report], "conditions": conditions}
    return manifest(NODE_STORAGES, node, status=state) | {
        "metadata": {"name": node, "resourceVersion": "1"}
    }


def storage_class(name, driver):
    return manifest(storage.STORAGE_CLASSES, name, provisioner=driver)


def volume(name, class_name, size):
    spec = {
        "storageClassName": class_name,
        "capacity": {"storage": size},
        "claimRef": {"name": "c"},
    }
    return manifest(storage.PERSISTENT_VOLUMES, name, spec=spec)


def busy_cluster(nodes, *, spare_ranges=0):
    """Return a cluster with 30 days of history, and the smallest PodRange that holds it."""
    rng, bits = random.Random(nodes), nodes.bit_length()
    grouped = min(nodes, 1000)
    found = [
        pod_range("main", f"10.0.0.0/{24 - bits} by 24", "fd00:1::/48 by 64"),
        *(pod_range(f"rack-{x}", f"100.64.{x}.0/24 by 26") for x in range(spare_ranges)),
        disk_pool("ssd"),
        storage_class("bulk", "topolvm.io"),
        volume("old", "bulk", f"{nodes * 300}Gi"),
        group("workers", grouped, grouped * 2),
        headroom({"replicas": 2}, spreadBy=ZONE),
    ]
    used = 0
    for number in range(nodes):
        name, free = f"n{number}", int(rng.triangular(0, 500, 120))
        labels = {ZONE: "ab"[number % 2], TOPOLOGY_LABEL: name}
        labels |= {GROUP_LABEL: "workers"} if number < grouped else {}
        annotations = {"capacity.topolvm.io/00default": str(rng.randrange(200, 1000) * GIB)}
        node = machine(number, "8", labels, annotations)
        node["spec"]["podCIDRs"] = [node["spec"]["podCIDR"], f"fd00:1:0:{number:x}::/64"]
        app = pod(f"app-{number}", "5", name)
        app["spec"]["containers"][0]["resources"]["requests"]["memory"] = "7Gi"
        found += [node, disk(name, 500, free), app]
        used += (500 - free) * GIB
    for number in range(min(nodes, 4)):
        spare = pod(f"spare-{number}", "2", f"n{number}", image="pause", priority=-1)
        spare["metadata"]["labels"] = {OWNER_LABEL: "spare", DOMAIN_LABEL: "ab"[number % 2]}
        spare["metadata"]["namespace"] = "kube-system"
        found.append(spare)

    def rising(start, end, total, noise=0.02):
        steps = (start + (end - start) * day / 30 for day in range(30))
        amounts = (int(each * rng.uniform(1 - noise, 1 + noise)) for each in steps)
        return [(each, total - each) for each in amounts]

    series = {
        "addresses": rising(nodes * 0.4, nodes, 2**bits + 4 * spare_ranges, 0),
        "disk/ssd": rising(used * 0.7, used, nodes * 500 * GIB),
        "cpu": rising(nodes * 5000, nodes * 5000, nodes * 8000, 0.1),
    }
    return [*found, history_of(series)]
