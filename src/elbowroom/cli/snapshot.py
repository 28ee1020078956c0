import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from elbowroom.cli import reading
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, TrustedNamespaces


def snapshot(
    *,
    files: reading.Files = (),
    output: Annotated[Literal["json", "yaml"], Parameter(alias="-o")] = "json",
    trusted: TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Print what status, plan and doctor read, and no secret, for their --from. Only reads.

    Example: `elbowroom snapshot > cluster.json`

    Parameters
    ----------
    files
        Reduce these manifests, or this output of `kubectl get`, in place of a cluster.
    output
        The form of the result.
    """
    from elbowroom.reports.queries import QUERIES
    from elbowroom.reports.snapshot import writing

    taken = reading.take(files, cluster, QUERIES, trusted)
    write = writing.as_json if output == "json" else writing.as_yaml
    sys.stdout.writelines(write(writing.items_of(taken, QUERIES)))
    if unread := sorted({str(query) for query in taken.unknown}):
        print(f"elbowroom: recorded as unknown: {', '.join(unread)}", file=sys.stderr)
