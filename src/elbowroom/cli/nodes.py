import os
import shlex
import sys
from typing import Annotated

from cyclopts import App, Parameter, validators

from elbowroom.cli.connecting import with_client
from elbowroom.cli.consent import ASK_FIRST, Consent, tell
from elbowroom.cli.options import CURRENT_CLUSTER, ClusterFlags
from elbowroom.cluster import wording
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

    On CloudStack, `localVolumes: Move` replaces the node, unless you lower `replicas` at once.

    Example: `elbowroom nodes mark workers-x7k2pq`

    Parameters
    ----------
    node
        The node's name.
    destroy_local_volumes
        Give up the local volumes that it has now. They and their claims go with it.
    """
    from elbowroom.kube.objects.node import NODES
    from elbowroom.nodegroups import marking, node_commands

    group, member = with_client(
        cluster, lambda client: node_commands.find_removable_member(client, node)
    )
    found = with_client(cluster, lambda client: client.get(NODES, member.name))
    when, loss = marking.when(group, member, found), None
    if destroy_local_volumes:
        loss = with_client(cluster, lambda client: marking.loss_of(client, found))
        for line in () if consent.is_refused else loss.lines(member.name):
            (print if consent.dry_run else tell)(wording.printable(line))
    if consent.dry_run:
        print(f"node/{member.name} would be marked")
        print(wording.sentence(when))
        return
    if loss is not None:
        consent.require(f"let {loss.summary} be destroyed with {member.name}: {when}")
    with_client(cluster, lambda client: marking.mark(client, found, loss))
    print(f"node/{member.name} marked")
    tell(wording.sentence(when))
    if loss is None and not group.moves_volumes:
        tell("A node with local volumes stays until they are moved or given up.")
