"""Today's code reads the records of a consolidation, a released pod and a Cluster API group."""

import json

import msgspec

from elbowroom.api import consolidation
from elbowroom.api.nodegroup import NodeGroup
from elbowroom.kube.objects.pod import Pod
from elbowroom.nodegroups.model.releases import Release
from elbowroom.nodegroups.providers.clusterapi.objects import HOOK
from elbowroom.scheduling import surge
from tests.formats import stored
from tests.formats.test_formats import differences

pytestmark = stored.each_release("under-way")


def lost(written, read):
    return list(differences(written, json.loads(msgspec.json.encode(read))))


def test_a_consolidation_goes_on(release):
    group = msgspec.convert(stored.read(release, "under-way")["nodegroups"][0], NodeGroup)
    written = json.loads(group.metadata.annotations[consolidation.RECORD])
    assert lost(written, consolidation.record_of(group)) == []


def test_a_released_pod_is_known(release):
    [pod] = msgspec.convert(stored.read(release, "under-way")["pods"], list[Pod])
    assert surge.is_released(pod)
    assert lost(json.loads(pod.metadata.annotations[surge.RELEASED]), Release.of(pod)) == []


def test_a_cluster_api_group_knows_its_machines_and_their_hook(release):
    recorded = stored.read(release, "under-way")
    written, [machine] = recorded["nodegroups"][1], recorded["machines"]
    group = msgspec.convert(written, NodeGroup)
    assert machine["metadata"]["annotations"][HOOK] == group.name
    assert [each.machine for each in group.status.members] == [machine["metadata"]["name"]]
    assert lost(written["status"]["machineDeployment"], group.status.machine_deployment) == []
