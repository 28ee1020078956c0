"""Reports objects that the API server holds, but that Elbowroom cannot decode."""

from elbowroom.kube.objects.templates import ALL_DAEMON_SETS, ALL_LIMIT_RANGES
from elbowroom.reports.doctor.check import CheckContext, Results, check
from elbowroom.reports.doctor.finding import error, named


# No other check reads these two kinds, but `plan` and the autoscaler do.
@check("for unreadable objects", ALL_DAEMON_SETS, ALL_LIMIT_RANGES)
def unreadable(ctx: CheckContext) -> Results:
    for query, items in ctx.snapshot.unreadable.items():
        for item in items:
            message = f"Elbowroom cannot read it: {item.problem}"
            fix = "correct that field or delete the object; if a newer release wrote it, upgrade"
            yield error("object-unreadable", named(query.resource.kind, item), message, fix)
