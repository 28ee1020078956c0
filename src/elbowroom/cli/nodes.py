import os
import shlex
import sys
from typing import Annotated

from cyclopts import App, Parameter, validators

from elbowroom.cli.connecting import with_client
from elbowroom.cli.consent import ASK_FIRST, Consent, tell
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags
from elbowroom.kube.errors import Failure

app = App(name="nodes", help="Act on one node of a NodeGroup.")


def register(root: App) -> None:
    root.command(app)
    root.command(ssh)


def ssh(
    node: str,
    /,
    *arguments: str,
    user: Annotated[str | None, Parameter(alias="-l")] = None,
    show: Annotated[bool, Parameter(name="--print")] = False,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Open SSH to a node of a NodeGroup, through its forwarded port.

    Example: `elbowroom ssh ubuntu@workers-x7k2pq -- -i key.pem uptime`

    Parameters
    ----------
    node
        NODE or USER@NODE.
    arguments
        After `--`: options for ssh, and a command to run.
    user
        The login name.
    show
        Print the command, and do not run it.
    """
    from elbowroom.nodegroups import node_commands

    login, _, name = node.rpartition("@")
    group, member = with_client(cluster, lambda client: node_commands.find_member(client, name))
    command = [*node_commands.ssh_command(group, member, user or login), *arguments]
    if show:
        print(shlex.join(command))
        return
    sys.stdout.flush()
    try:
        os.execvp(command[0], command)
    except FileNotFoundError:
        raise Failure("there is no ssh on the PATH") from None


@app.command
def join_command(
    node: str,
    /,
    *,
    minutes: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1440))] = 15,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Print the command that joins an external node. Any earlier one stops working.

    Example: `elbowroom nodes join-command gpu-box`

    Parameters
    ----------
    node
        A name in a group's externalNodes.
    minutes
        How long its token lasts.
    """
    from datetime import timedelta

    from elbowroom.nodegroups import node_commands

    life = timedelta(minutes=minutes)
    command = with_client(cluster, lambda client: node_commands.join_command(client, node, life))
    tell(f"Run this on {node} within {minutes} min. It contains a secret token.")
    print(command)


@app.command
def mark(
    node: str,
    /,
    *,
    destroy_local_volumes: bool = False,
    consent: Consent = ASK_FIRST,
    cluster: ClusterFlags = CURRENT_CLUSTER,
) -> None:
    """Mark a node to be removed first when its NodeGroup scales down. Not for external nodes.

    Example: `elbowroom nodes mark workers-x7k2pq`

    Parameters
    ----------
    node
        The node's name.
    destroy_local_volumes
        Allow its removal even if it has local volumes. Their data is then lost.
    """
    from elbowroom.nodegroups import node_commands

    group, member = with_client(
        cluster, lambda client: node_commands.find_removable_member(client, node)
    )
    if consent.dry_run:
        print(f"node/{member.name} would be marked")
        return
    if destroy_local_volumes:
        consent.require(f"let the local volumes of {member.name} be destroyed with it")
    with_client(
        cluster,
        lambda client: node_commands.mark_for_deletion(client, member, destroy_local_volumes),
    )
    print(f"node/{member.name} marked")
    tell(f"NodeGroup {group.name} removes it first when it scales down or rolls its nodes.")
