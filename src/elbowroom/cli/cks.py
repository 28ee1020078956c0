from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, validators

from elbowroom.cli.consent import ASK_FIRST, Consent
from elbowroom.cli.options import comma_separated
from elbowroom.cli.reading import OUTPUT_FLAG
from elbowroom.kube.errors import BadInput

app = App(
    name="cks",
    help="Audit, repair and scale a cluster of the CloudStack Kubernetes Service."
    " Needs CLOUDSTACK_ENDPOINT, CLOUDSTACK_KEY and CLOUDSTACK_SECRET.",
)

ClusterName = Annotated[str, Parameter(help="The cluster's name or id.")]
Sources = Annotated[
    tuple[str, ...],
    Parameter(help="A CIDR that may reach SSH, in place of the current ones. May be repeated."),
]
SetAside = Annotated[
    bool, Parameter(help="Remove other rules that CKS would take over, and restore them later.")
]


@Parameter(name="*")
@dataclass(frozen=True)
class InstallationFlags:
    project: Annotated[str, Parameter(help="The name or id of the cluster's project.")] = ""
    etcd_start_port: Annotated[
        int,
        Parameter(
            help="CloudStack's setting cloud.kubernetes.etcd.node.start.port.",
            validator=validators.Number(gt=2222, lte=65535),
        ),
    ] = 50000
    management_cidr: Annotated[
        tuple[str, ...],
        Parameter(
            help="Where CloudStack's management server connects from. It is admitted to SSH during"
            " a call that needs it. Needed only if SSH is not open to everyone. May be repeated."
        ),
    ] = ()
    ca_file: Annotated[
        Path | None,
        Parameter(help="The CA of CloudStack's certificate, as PEM.", env_var="CLOUDSTACK_CA"),
    ] = None


_DEFAULTS = InstallationFlags()


@app.command
def audit(
    cluster: ClusterName,
    /,
    *,
    output: Annotated[Literal["text", "json"], OUTPUT_FLAG] = "text",
    installation: InstallationFlags = _DEFAULTS,
) -> int:
    """Compare each SSH port's rules with the expected ones. Read-only. Exits 1 on a fault.

    Example: `elbowroom cks audit prod`
    """
    from elbowroom.cli.cks_session import CksSession

    return CksSession(cluster, installation).audit(as_json=output == "json")


@app.command
def repair(
    cluster: ClusterName,
    /,
    *,
    remove_strays: bool = False,
    assume_idle: bool = False,
    source_cidr: Sources = (),
    set_aside: SetAside = False,
    consent: Consent = ASK_FIRST,
    installation: InstallationFlags = _DEFAULTS,
) -> int:
    """Restore each node's SSH port, finish an interrupted command, and clear the Alert state.

    Example: `elbowroom cks repair prod --dry-run`

    Parameters
    ----------
    remove_strays
        Also destroy the workers that are not Kubernetes nodes, and correct the cluster's size.
    assume_idle
        Proceed in the state Scaling, Importing or RemovingNodes. Safe only if no job is running.
    """
    from elbowroom.cli.cks_session import CksSession

    session = CksSession(cluster, installation, consent, source_cidr, set_aside, assume_idle)
    return session.repair(remove_strays=remove_strays)


@app.command
def scale(
    cluster: ClusterName,
    /,
    *,
    workers: Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=5000))] = None,
    remove: tuple[str, ...] = (),
    source_cidr: Sources = (),
    set_aside: SetAside = False,
    consent: Consent = ASK_FIRST,
    installation: InstallationFlags = _DEFAULTS,
) -> int:
    """Add or destroy workers, and keep SSH working on every node.

    Example: `elbowroom cks scale prod --workers 3`

    Parameters
    ----------
    workers
        How many workers to have. External nodes are not counted.
    remove
        A worker to destroy, by name or id. May be repeated.
    """
    from elbowroom.cli.cks_session import CksSession

    names = comma_separated(*remove)
    if (workers is None) == (not names):
        raise BadInput("give either --workers or --remove")
    return CksSession(cluster, installation, consent, source_cidr, set_aside).scale(workers, names)


@app.command
def add_node(
    cluster: ClusterName,
    vm: Annotated[str, Parameter(help="The VM's name or id.")],
    /,
    *,
    source_cidr: Sources = (),
    set_aside: SetAside = False,
    consent: Consent = ASK_FIRST,
    installation: InstallationFlags = _DEFAULTS,
) -> int:
    """Add an existing VM as an external node. CKS reboots it and replaces its user data.

    Example: `elbowroom cks add-node prod gpu-box`
    """
    from elbowroom.cli.cks_session import CksSession

    return CksSession(cluster, installation, consent, source_cidr, set_aside).add_node(vm)


@app.command
def remove_node(
    cluster: ClusterName,
    node: Annotated[str, Parameter(help="The node's name or id.")],
    /,
    *,
    source_cidr: Sources = (),
    set_aside: SetAside = False,
    consent: Consent = ASK_FIRST,
    installation: InstallationFlags = _DEFAULTS,
) -> int:
    """Remove an external node from the cluster. Drain it first. Its VM keeps running.

    Example: `elbowroom cks remove-node prod gpu-box`
    """
    from elbowroom.cli.cks_session import CksSession

    return CksSession(cluster, installation, consent, source_cidr, set_aside).remove_node(node)
