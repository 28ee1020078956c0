"""Every kind that the read-only commands read. A snapshot and the read-only role cover these."""

from typing import Any

from elbowroom.kube.resource import Query
from elbowroom.reports.doctor import diagnosis
from elbowroom.reports.plan import queries as plan
from elbowroom.reports.status import status_report
from elbowroom.reports.why import why

QUERIES: tuple[Query[Any], ...] = tuple(
    dict.fromkeys((*status_report.QUERIES, *diagnosis.QUERIES, *plan.QUERIES, *why.QUERIES))
)
