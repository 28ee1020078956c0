from typing import Annotated

from cyclopts import Parameter

from elbowroom.cli import reading
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, TrustedNamespaces, trust_of
from elbowroom.kube.errors import BadInput


def status(
    *,
    files: reading.Files = (),
    output: reading.Output = "text",
    by: str | None = None,
    watch: Annotated[bool, Parameter(alias="-w")] = False,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    trusted: TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Show how much capacity the cluster has left, and which wall comes next. Read-only.

    Example: `elbowroom status --by topology.kubernetes.io/zone`

    Parameters
    ----------
    files
        Read manifests or the output of `kubectl get` in place of a cluster. May be repeated.
    by
        Also show CPU, memory and pod slots for each value of this node label.
    watch
        Keep updating until Ctrl-C. With -o json, print one line for each change.
    everything
        Show every row, even if that takes more than one screen.
    """
    if watch:
        if files:
            raise BadInput("--watch follows a cluster, so it does not go with --from")
        if output == "html":
            raise BadInput("--watch does not go with -o html: use text, json or yaml")
        from elbowroom.cli import status_watch

        status_watch.run(
            cluster.credentials(), trust_of(trusted), output, by, everything=everything
        )
    elif output == "html":
        from elbowroom.reports.html import render

        snapshot = reading.read_snapshot(files, cluster, render.QUERIES, trusted)
        print(render.status_page(snapshot, by))
    else:
        from elbowroom.cli import screen, status_view
        from elbowroom.reports.status import notices, status_report

        snapshot = reading.read_snapshot(files, cluster, status_report.QUERIES, trusted)
        report = status_report.status(snapshot, by)
        if output != "text":
            reading.emit(report, output)
            return
        console, found = screen.console(), notices.of(report, snapshot)
        for line in status_view.lines(report, found, console, everything=everything):
            console.print(line)
