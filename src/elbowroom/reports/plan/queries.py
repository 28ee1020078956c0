"""The kinds that `plan` reads."""

from typing import Any

from elbowroom.autoscaling.model import scale_up, scale_up_limits
from elbowroom.ipam.model import services
from elbowroom.kube.objects.storage import (
    ALL_ATTRIBUTES_CLASSES,
    ALL_CSI_NODES,
    ALL_VOLUME_ATTACHMENTS,
)
from elbowroom.kube.objects.templates import ALL_DEPLOYMENTS, ALL_STATEFUL_SETS
from elbowroom.kube.objects.workloads import ALL_AUTOSCALERS, ALL_RUNTIME_CLASSES
from elbowroom.kube.resource import Query
from elbowroom.reports.doctor import range_steps
from elbowroom.reports.status import headrooms
from elbowroom.scheduling import quota
from elbowroom.scheduling.budgets import BUDGETS

# Adding nodes depends on no pod, and pods are most of a cluster.
FOR_ADDING_NODES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*scale_up_limits.QUERIES, *range_steps.QUERIES))
)
FOR_OUTAGES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*FOR_ADDING_NODES, *scale_up.QUERIES, BUDGETS))
)
# If one of these cannot be read, only a workload that depends on it says so.
ONLY_WHERE_NAMED: tuple[Query[Any], ...] = (
    *(ALL_AUTOSCALERS, ALL_DEPLOYMENTS, ALL_RUNTIME_CLASSES, ALL_STATEFUL_SETS),
    *(ALL_ATTRIBUTES_CLASSES, ALL_CSI_NODES, ALL_VOLUME_ATTACHMENTS),
)
QUERIES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys(
        (*FOR_OUTAGES, *headrooms.QUERIES, *quota.QUERIES, *services.QUERIES, *ONLY_WHERE_NAMED)
    )
)
