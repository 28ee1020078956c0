"""Objects that the API server holds, and that Elbowroom cannot read."""

from elbowroom.kube.objects.templates import ALL_DAEMON_SETS, ALL_LIMIT_RANGES
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import error, named


# Beside the kinds of the other checks, those that only `plan` and growth read.
@check("for unreadable objects", ALL_DAEMON_SETS, ALL_LIMIT_RANGES)
def unreadable(facts: CheckContext) -> Results:
    for query, items in facts.snapshot.unreadable.items():
        for item in items:
            yield error(
                "object-unreadable",
                named(query.resource.kind, item),
                f"Elbowroom cannot read it: {item.problem}",
                "correct that field or delete the object; if a newer release wrote it, upgrade",
            )


CHECKS = (unreadable,)
