"""The kinds that `plan` reads."""

from typing import Any

from elbowroom.autoscaling.model import scale_up, scale_up_limits
from elbowroom.kube.resource import Query
from elbowroom.reports.doctor import range_steps
from elbowroom.reports.status import headrooms
from elbowroom.scheduling import quota

# Adding nodes depends on no pod, and pods are most of a cluster.
FOR_ADDING_NODES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*scale_up_limits.QUERIES, *range_steps.QUERIES))
)
QUERIES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*FOR_ADDING_NODES, *scale_up.QUERIES, *headrooms.QUERIES, *quota.QUERIES))
)
