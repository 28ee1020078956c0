"""The commands, on Cluster API's objects in a real API server."""

import json

from elbowroom.nodegroups.providers.clusterapi.objects import HOOK, MAX_SIZE, MIN_SIZE
from tests.support import commands
from tests.support.cluster_api.fixtures import capi, core, core_api

__all__ = ["capi", "core", "core_api"]


async def test_imported_groups_are_accepted_and_equal_those_from_a_dump(capi, cluster):
    await capi.add("md-0", annotations={MIN_SIZE: "0", MAX_SIZE: "7"})
    await capi.add("fixed")
    live = await cluster.elbowroom("import", "cluster-api", "-o", "json")
    [group] = json.loads(live.out)["items"]
    assert group["spec"] == {"scaling": {"max": 7}, "clusterAPI": capi.reference("md-0")}
    applied = await cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=live.out)
    assert (applied.code, applied.err) == (0, "")
    older = "machinedeployments.v1beta1.cluster.x-k8s.io"
    dump = await cluster.kubectl("get", older, "-A", "-o", "yaml")
    from_dump = await commands.elbowroom("import", "capi", "--from=-", "-o", "json", stdin=dump.out)
    assert from_dump == live


async def test_an_orphaned_hook_is_found_in_the_cluster_and_in_its_snapshot(capi, cluster):
    capi.infrastructure.assigns_pod_cidrs = True
    await capi.add("md-0", replicas=1)
    [machine] = (await capi.running(1, "md-0")).values()
    await capi.annotate(machine, {HOOK: "gone"})
    snapshot = await cluster.elbowroom("snapshot")
    live = await cluster.elbowroom("doctor", "--before-uninstall", "-o", "json")
    [finding] = json.loads(live.out)["findings"]
    assert (finding["id"], finding["object"]) == ("uninstall-hook", f"Machine/{machine.key}")
    words = "doctor", "--before-uninstall", "--from=-", "-o", "json"
    assert await commands.elbowroom(*words, stdin=snapshot.out) == live
