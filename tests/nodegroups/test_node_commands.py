import msgspec
import pytest

from elbowroom.api.nodegroup import NodeGroup
from elbowroom.api.nodegroup_status import Member
from elbowroom.kube.errors import BadInput
from elbowroom.nodegroups import node_commands
from tests.support.fleet import manifest


def test_ssh_goes_to_a_nodes_own_address_only_once_its_vm_has_started():
    group = msgspec.convert(manifest(), NodeGroup)
    with pytest.raises(BadInput, match="w-a is still being deployed"):
        node_commands.ssh_command(group, Member("w-a", "Deploying", address="10.1.1.5"), None)
    command = node_commands.ssh_command(group, Member("w-a", "Joining", address="10.1.1.5"), None)
    assert command == ["ssh", "-p", "22", "-o", "HostKeyAlias=w-a", "10.1.1.5"]
