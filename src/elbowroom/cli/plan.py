from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from elbowroom.cli import reading
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, TrustedNamespaces
from elbowroom.kube.errors import BadInput

_MOST = 10**9


def plan(
    *,
    add_nodes: int | None = None,
    like: str | None = None,
    lose_nodes: int | None = None,
    file: Annotated[
        Path | None, Parameter(name=("--filename", "-f"), allow_leading_hyphen=True)
    ] = None,
    replicas: int | None = None,
    namespace: Annotated[str, Parameter(alias="-n")] = "default",
    files: reading.Files = (),
    output: reading.Output = "text",
    trusted: TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Check whether a workload or more nodes fit, and print the cause and fix if not. Read-only.

    Exits 1 if it does not fit. Examples: `elbowroom plan --add-nodes 20`,
    `elbowroom plan -f web.yaml --replicas 50`, `elbowroom plan --lose-nodes 2`

    Parameters
    ----------
    add_nodes
        Can this many more nodes join?
    like
        With --add-nodes, an existing node to copy. Default: the most common kind of worker.
    lose_nodes
        If this many of the busiest nodes fail, do their pods fit on the others?
    file
        A manifest of workloads or Elbowroom objects. `-` is stdin.
    replicas
        With -f, how many replicas in all. Default: as in the file.
    namespace
        With -f, the namespace of the objects that name none.
    files
        Read a snapshot, or the output of `kubectl get`, in place of a cluster. May be repeated.
    """
    if [add_nodes, lose_nodes, file].count(None) != 2:
        raise BadInput("plan takes exactly one of --add-nodes N, --lose-nodes N and -f FILE")
    if like is not None and add_nodes is None:
        raise BadInput("--like goes with --add-nodes")
    if replicas is not None and file is None:
        raise BadInput("--replicas goes with -f")
    numbers = {"--add-nodes": add_nodes, "--lose-nodes": lose_nodes, "--replicas": replicas}
    for flag, number in numbers.items():
        if number is not None and not 0 <= number <= _MOST:
            raise BadInput(f"{flag} takes a number from 0 to {_MOST:,}, not {number}")
    if file == Path("-") and file in files:
        raise BadInput("-f and --from cannot both read stdin")

    from elbowroom.cli import plan_view
    from elbowroom.kube import documents, manifests
    from elbowroom.reports.plan import adding, node_failure, queries
    from elbowroom.reports.plan import files as planned_files

    wanted = queries.QUERIES if add_nodes is None else queries.FOR_ADDING_NODES
    if output == "html":
        from elbowroom.reports.html import render

        wanted = tuple(dict.fromkeys((*wanted, *render.QUERIES)))
    if file:
        with documents.naming_file(file):
            subjects = manifests.read(file)
            planned_files.check(subjects, replicas)
    snapshot = reading.read_snapshot(files, cluster, wanted, trusted)
    if add_nodes is not None:
        answer = adding.add_nodes(snapshot, add_nodes, like)
    elif lose_nodes is not None:
        answer = node_failure.lose_nodes(snapshot, lose_nodes)
    else:
        answer = planned_files.plan_file(snapshot.copy(), subjects, namespace, replicas)
    if output == "text":
        plan_view.show(answer)
    elif output == "html":
        print(render.plan_page(snapshot, answer))
    else:
        reading.emit(answer, output)
    return int(answer.fits is False)
