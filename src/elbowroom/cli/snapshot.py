import sys
from typing import Annotated, Literal

from elbowroom.cli import reading
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, TrustedNamespaces


def snapshot(
    *,
    files: reading.Files = (),
    output: Annotated[Literal["json", "yaml"], reading.OUTPUT_FLAG] = "json",
    trusted: TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Print a snapshot for the --from of status, plan and doctor. It has no secrets. Read-only.

    Example: `elbowroom snapshot > cluster.json`

    Parameters
    ----------
    files
        Read manifests or the output of `kubectl get` in place of a cluster.
    """
    from elbowroom.reports.queries import QUERIES
    from elbowroom.reports.snapshot import writing

    taken = reading.read_snapshot(files, cluster, QUERIES, trusted)
    write = writing.as_json if output == "json" else writing.as_yaml
    sys.stdout.writelines(write(writing.items_of(taken, QUERIES)))
    if unread := sorted({str(query) for query in taken.unknown}):
        print(f"elbowroom: recorded as unknown: {', '.join(unread)}", file=sys.stderr)
