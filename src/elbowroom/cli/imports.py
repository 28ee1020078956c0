import sys
from typing import TYPE_CHECKING, Annotated, Literal

import cyclopts
from cyclopts import Parameter

from elbowroom.cli import options, reading
from elbowroom.cli.connecting import with_client
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags
from elbowroom.kube.errors import BadInput

if TYPE_CHECKING:
    from elbowroom.importers.result import ImportResult

app = cyclopts.App(
    name="import",
    help="Print Elbowroom's objects from the configuration of the tools that it replaces.",
)

Output = Annotated[Literal["json", "yaml"], reading.OUTPUT_FLAG]


@app.command
def controller_manager(
    *flags: Annotated[str, Parameter(allow_leading_hyphen=True)],
    name: str = "original",
    files: reading.Files = (),
    output: Output = "yaml",
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Print a PodRange that equals the built-in allocator's range.

    Example: `elbowroom import controller-manager --cluster-cidr=10.244.0.0/16`

    Parameters
    ----------
    flags
        kube-controller-manager's flags. Without them or --from, it reads the cluster.
    name
        The PodRange's name.
    files
        A command line, a static pod, kubeadm's configuration or a snapshot. May be repeated.
    """
    from elbowroom.importers import controller_manager as importer

    if flags and (files or not any("--" in word for word in flags)):
        raise BadInput(f"unexpected {flags[0]!r}: give either the flags, or files with --from")
    if flags:
        found = [importer.from_text(" ".join(flags))]
    elif files:
        found = importer.from_files(files)
    else:
        found = importer.from_cluster(reading.read_snapshot((), cluster, importer.QUERIES))
    _print(importer.pod_range(found, name), output)


@app.command(alias="cluster-proportional-autoscaler")
def cpa(
    *,
    files: reading.Files = (),
    target: str = "",
    requests: tuple[str, ...] = (),
    output: Output = "yaml",
    trusted: options.TrustedNamespaces = (),
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Print a Headroom or ProportionalScaler for each cluster-proportional-autoscaler.

    A Deployment of pause pods with no autoscaler becomes a Headroom of a fixed size.

    Example: `elbowroom import cpa --from configmap.yaml --target deployment/coredns`

    Parameters
    ----------
    files
        Files with its ConfigMap, Deployment and target, in place of a cluster. May be repeated.
    target
        The workload that it scales, as deployment/NAME. Needed if its Deployment is not given.
    requests
        Make a Headroom with placeholders of this size, such as cpu=2,memory=2Gi.
    """
    from elbowroom.importers import cpa as importer
    from elbowroom.importers import cpa_objects

    amounts = options.pairs("--requests", "NAME=AMOUNT", requests)
    choices = importer.CpaImportOptions(target, {**amounts})
    trust = options.trust_of(trusted)
    if files:
        found = cpa_objects.from_files(files)
    else:
        found = with_client(cluster, lambda client: cpa_objects.from_cluster(client, trust))
    _print(importer.convert(found, choices), output)


@app.command
def topolvm(*, files: reading.Files, output: Output = "yaml") -> None:
    """Print DiskPools and StorageClasses that equal TopoLVM's.

    Example: `kubectl get cm,ds,sc -n topolvm-system -o yaml | elbowroom import topolvm --from -`

    Parameters
    ----------
    files
        lvmd.yaml or its ConfigMap, with TopoLVM's StorageClasses; the chart's values; or an
        LVMCluster. May be repeated.
    """
    from elbowroom.importers import topolvm as importer

    _print(importer.convert(importer.from_files(files)), output)


@app.command(alias="capi")
def cluster_api(
    *,
    files: reading.Files = (),
    cluster_name: str = "",
    namespace: Annotated[str, Parameter(alias="-n")] = "",
    kubeconfig_secret: str = "",
    output: Output = "yaml",
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Print a NodeGroup for each MachineDeployment with cluster-autoscaler's annotations.

    Example: `elbowroom import cluster-api --context management --kubeconfig-secret management`

    Parameters
    ----------
    files
        Files with the MachineDeployments and their Cluster, in place of a cluster. May be repeated.
    cluster_name
        The Cluster whose MachineDeployments to import. Needed if there are several.
    namespace
        Read only this namespace. Manifests with no namespace get it.
    kubeconfig_secret
        The operator's Secret for the management cluster. Needed unless the cluster manages itself.
    """
    from elbowroom.importers import cluster_api as importer
    from elbowroom.importers import cluster_api_objects

    if files:
        found = cluster_api_objects.from_files(files, namespace)
    else:
        found = with_client(cluster, lambda x: cluster_api_objects.from_cluster(x, namespace))
    given = {"--kubeconfig": cluster.kubeconfig, "--context": cluster.context}
    flags = tuple(word for name, value in given.items() if value for word in (name, str(value)))
    choices = importer.ClusterApiImportOptions(namespace, cluster_name, kubeconfig_secret, flags)
    _print(importer.convert(found, choices), output)


def _print(imported: "ImportResult", output: str) -> None:
    from elbowroom.cluster.wording import printable
    from elbowroom.kube import yamltext

    if output == "json":
        reading.emit({"apiVersion": "v1", "kind": "List", "items": imported.manifests}, "json")
    else:
        print(yamltext.dump_all(imported.manifests), end="")
    for note in imported.notes:
        print("elbowroom:", printable(note), file=sys.stderr)
