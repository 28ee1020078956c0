"""Generates the page of metrics from the Prometheus registry."""

import contextlib
import importlib
import pkgutil

from prometheus_client import REGISTRY

import elbowroom
from elbowroom.cluster.snapshot import Snapshot
from elbowroom.headroom import metrics as headroom
from elbowroom.ipam import metrics as addresses
from elbowroom.ipam.model.cidr_allocator import CidrAllocator
from elbowroom.kube.meta import utc_now
from elbowroom.kube.metrics import collected
from elbowroom.nodegroups import metrics as nodes
from elbowroom.reports import metrics as walls
from elbowroom.reports.status.status_report import status
from elbowroom.storage import metrics as disks
from elbowroom.storage.model.cluster_capacity import ClusterCapacity
from tools.reference.markdown import code, codes, table

_OF_THE_LIBRARY = ("python_", "process_")


def blocks():
    yield "# Metrics"
    yield (
        "The [operator](operator.md#endpoints) serves these at `/metrics`, beside the client"
        " library's `process_*` and `python_*`. Only the leader reports the gauges of the parts."
        " What is not known has no sample."
    )
    yield table(("Metric", "Type", "Labels", "Meaning"), sorted(_rows()))


def _computed():
    """Yield the collectors that only a leader registers, each over an empty cluster."""
    yield addresses.published(CidrAllocator(), ())
    yield disks.published(ClusterCapacity(), ())
    yield headroom.published((), ())
    yield nodes.published(())
    yield collected(lambda: walls.families(status(Snapshot(utc_now())), utc_now()))


def _rows():
    for module in pkgutil.walk_packages(elbowroom.__path__, "elbowroom."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    with contextlib.ExitStack() as stack:
        for collector in _computed():
            stack.enter_context(collector)
        # The library has no public way to learn the labels of a metric without samples.
        for collector in list(REGISTRY._collector_to_names):
            for family in collector.collect():
                if not family.name.startswith(_OF_THE_LIBRARY):
                    labels = getattr(family, "_labelnames", getattr(collector, "_labelnames", ()))
                    name = family.name + ("_total" if family.type == "counter" else "")
                    yield code(name), family.type, codes(labels), family.documentation
