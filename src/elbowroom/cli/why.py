from dataclasses import replace
from typing import Annotated, Literal

from cyclopts import Parameter

from elbowroom.cli import reading
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags, TrustedNamespaces, namespace_name
from elbowroom.kube.errors import BadInput


def why(
    *name: str,
    namespace: Annotated[str | None, Parameter(alias="-n")] = None,
    files: reading.Files = (),
    output: Annotated[Literal["text", "json", "yaml"], reading.OUTPUT_FLAG] = "text",
    trusted: TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> int:
    """Say why a pod, claim, workload, node or NodeGroup waits, and print the fix. Read-only.

    Exits 1 if it waits, and 0 if not. Examples: `elbowroom why web-1 -n shop`,
    `elbowroom why deploy/web`, `elbowroom why pvc data-pg-0`, `elbowroom why nodegroup/workers`

    Parameters
    ----------
    name
        A pod's NAME, or KIND/NAME with the kind spelt as for kubectl.
    namespace
        The object's namespace. Default: that of the kubeconfig's context, or `default`.
    files
        Read a snapshot, or the output of `kubectl get`, in place of a cluster. May be repeated.
    """
    from elbowroom.cli import why_view
    from elbowroom.reports.why import kinds
    from elbowroom.reports.why import why as reports

    target = kinds.parse(name)
    if namespace and target.namespace not in ("", namespace):
        if target.ambiguous:
            raise BadInput(kinds.unknown_kind(target.namespace))
        raise BadInput(f"-n {namespace} differs from the namespace in {'/'.join(name)}")
    credentials = None if files else cluster.credentials()
    if target.query.resource.namespaced:
        given = (
            target.namespace or namespace or (credentials.namespace if credentials else "default")
        )
        target = replace(target, namespace=namespace_name("the namespace", given))
    snapshot = reading.read_snapshot(
        files, cluster, reports.queries_for(target), trusted, credentials
    )
    report = reports.why(snapshot, target)
    if output == "text":
        why_view.show(report)
    else:
        reading.emit(report, output)
    return 2 if report.waiting is None else int(report.waiting)
