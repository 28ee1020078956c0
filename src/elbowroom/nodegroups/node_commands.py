"""The work behind `elbowroom nodes`: ssh and join-command, and finding a node's group."""

import ipaddress
import shlex
from datetime import timedelta

from elbowroom.api.nodegroup import ALL_NODE_GROUPS, NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.kube import meta
from elbowroom.kube.client import Client
from elbowroom.kube.errors import BadInput, NotFound
from elbowroom.kube.replies import Listing
from elbowroom.nodegroups.bootstrap import discovery, tokens
from elbowroom.nodegroups.providers.traits import traits_of


async def find_member(client: Client, name: str) -> tuple[NodeGroup, Member]:
    name = name.removeprefix("node/").lower()
    try:
        groups = await client.list(ALL_NODE_GROUPS)
    except NotFound:
        groups = Listing()
    for group in groups.items:
        for member in group.status.members:
            if member.name == name:
                return group, member
    # An unreadable group may have the node.
    groups.complete()
    raise BadInput(f"no NodeGroup has a node {name!r}: see `elbowroom status`")


def ssh_command(group: NodeGroup, member: Member, user: str | None) -> list[str]:
    # A new isolated network has no public address yet, and would pass for a shared one.
    if member.phase == "Deploying":
        raise BadInput(f"{member.name} is still being deployed: see `elbowroom status`")
    if group.status.ssh is None:
        host, port = member.address, 22
    elif member.forwarded and member.ssh_port:
        host, port = group.status.ssh.address, member.ssh_port
    else:
        raise BadInput(f"{member.name} has no SSH port yet: see `kubectl get nodegroups -o wide`")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        raise BadInput(f"{member.name} has no address yet") from None
    # A port outlives its node, so the host key is filed under the node's name.
    options = ["-p", str(port), "-o", f"HostKeyAlias={member.name}"]
    return ["ssh", *options, *(["-l", user] if user else []), str(address)]


async def join_command(client: Client, name: str, life: timedelta) -> str:
    group, member = await find_member(client, name)
    if command := traits_of(group).add_node_command:
        raise BadInput(f"the provider of NodeGroup {group.name} joins its nodes: use `{command}`")
    if not member.external:
        raise BadInput(f"{member.name} is not an external node: it joins by itself")
    found = await discovery.discover(client)
    await tokens.revoke(client, member.name)
    token = await tokens.issue(client, member.name, meta.utc_now() + life)
    words = ["sudo", "kubeadm", "join", found.endpoint, "--token", token]
    for digest in found.ca_hashes:
        words += ["--discovery-token-ca-cert-hash", digest]
    return shlex.join([*words, "--node-name", member.name])


async def find_removable_member(client: Client, name: str) -> tuple[NodeGroup, Member]:
    group, member = await find_member(client, name)
    if member.external:
        remedy = f"take it out of the externalNodes of NodeGroup {group.name}"
        if command := traits_of(group).remove_node_command:
            remedy = f"use `{command} {member.name}`"
        raise BadInput(f"{member.name} is an external node, which scaling never removes: {remedy}")
    return group, member
