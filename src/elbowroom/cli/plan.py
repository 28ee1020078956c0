from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from elbowroom.cli import reading
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, TrustedNamespaces
from elbowroom.kube.errors import BadInput

_MOST = 10**9


def plan(
    *,
    file: Annotated[
        tuple[Path, ...], Parameter(name=("--filename", "-f"), allow_leading_hyphen=True)
    ] = (),
    replicas: int | None = None,
    namespace: Annotated[str, Parameter(alias="-n")] = "default",
    peak: bool = False,
    strict: bool = False,
    add_nodes: int | None = None,
    like: str | None = None,
    drain: tuple[str, ...] = (),
    lose: tuple[str, ...] = (),
    lose_any: str | None = None,
    lose_nodes: int | None = None,
    consolidate: bool = False,
    files: reading.Files = (),
    output: reading.Output = "text",
    trusted: TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Check whether a release, more nodes, a drain or an outage fits, and why not. Read-only.

    Exits 1 if it does not fit. Examples: `elbowroom plan -f release/ --peak --strict`,
    `elbowroom plan --add-nodes 20`, `elbowroom plan -f web.yaml --lose-any node`

    Parameters
    ----------
    file
        A file or folder of workloads or Elbowroom objects. `-` is stdin. May be repeated.
    replicas
        With -f, how many replicas in all. Default: as in the file.
    namespace
        With -f, the namespace of the objects that name none.
    peak
        With -f, plan each HorizontalPodAutoscaler's maximum, and each rollout's surge.
    strict
        Exit 1 unless the answer is a sure yes, with nothing assumed or unread.
    add_nodes
        Can this many more nodes join? With -f, the release may use them.
    like
        With --add-nodes, an existing node to copy. Default: the most common kind of worker.
    drain
        Can this node be drained? May be repeated.
    lose
        If this node fails, or each node with this KEY=VALUE, do their pods fit? May be repeated.
    lose_any
        Try the loss of each node (`node`), or of each value of this label, such as the zone.
    lose_nodes
        If this many of the busiest nodes fail, do their pods fit on the others?
    consolidate
        Which nodes could go, and what keeps each of the others? With -f, after the release.
    files
        Read a snapshot, or the output of `kubectl get`, in place of a cluster. May be repeated.
    """
    about_nodes = {
        "--add-nodes": add_nodes is not None,
        "--drain": bool(drain),
        "--lose": bool(lose),
        "--lose-any": lose_any is not None,
        "--lose-nodes": lose_nodes is not None,
        "--consolidate": consolidate,
    }
    asked = [flag for flag, given in about_nodes.items() if given]
    if not (asked or file):
        raise BadInput(f"plan takes -f FILE, or one of {', '.join(about_nodes)}, or both")
    if add_nodes is not None and len(asked) > 1:
        raise BadInput(f"--add-nodes does not go with {asked[1]}")
    if consolidate and len(asked) > 1:
        raise BadInput(f"--consolidate does not go with {asked[0]}")
    if like is not None and add_nodes is None:
        raise BadInput("--like goes with --add-nodes")
    if (replicas is not None or peak) and not file:
        raise BadInput(f"{'--peak' if peak else '--replicas'} goes with -f")
    numbers = {"--add-nodes": add_nodes, "--lose-nodes": lose_nodes, "--replicas": replicas}
    for flag, number in numbers.items():
        if number is not None and not 0 <= number <= _MOST:
            raise BadInput(f"{flag} takes a number from 0 to {_MOST:,}, not {number}")
    if Path("-") in file and Path("-") in files:
        raise BadInput("-f and --from cannot both read stdin")

    from elbowroom.autoscaling.model.consolidation import planner
    from elbowroom.cli import plan_view
    from elbowroom.kube import documents, manifests
    from elbowroom.reports.plan import (
        adding,
        consolidation,
        node_failure,
        plan_report,
        queries,
        release,
    )
    from elbowroom.reports.plan import files as planned_files

    wanted = queries.FOR_OUTAGES if add_nodes is None else queries.FOR_ADDING_NODES
    wanted = queries.QUERIES if file else wanted
    wanted = tuple(dict.fromkeys((*wanted, *planner.QUERIES))) if consolidate else wanted
    if output == "html":
        from elbowroom.reports.html import render

        wanted = tuple(dict.fromkeys((*wanted, *render.QUERIES)))
    subjects = []
    for path in file:
        with documents.naming_file(path):
            subjects += (found := manifests.read(path))
            part = release.of(found, namespace)
            if len(file) == 1:
                release.check(part, replicas)
    snapshot = reading.read_snapshot(files, cluster, wanted, trusted)
    planned, answers = snapshot.copy(), []
    removes_nodes = bool(asked) and add_nodes is None
    if file:
        more = None if add_nodes is None else (add_nodes, like)
        answers.append(
            planned_files.plan_file(
                planned,
                subjects,
                namespace,
                replicas,
                peak=peak,
                more_nodes=more,
                settle=removes_nodes,
            )
        )
    elif add_nodes is not None:
        answers.append(adding.add_nodes(planned, add_nodes, like))
    if consolidate:
        answers.append(consolidation.plan_consolidation(planned))
    elif removes_nodes:
        answers.append(
            node_failure.plan_outage(
                planned, drain=drain, lose=lose, lose_busiest=lose_nodes, lose_any=lose_any
            )
        )
    answer = plan_report.finished(plan_report.merge(answers))
    if output == "text":
        plan_view.show(answer, strict=strict)
    elif output == "html":
        print(render.plan_page(snapshot, answer))
    else:
        reading.emit(answer, output)
    return int(not answer.sure if strict else answer.fits is False)
