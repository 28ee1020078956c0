import asyncio
from datetime import timedelta

import structlog.testing

from elbowroom.kube import meta
from elbowroom.kube.objects.node import NODES
from elbowroom.nodegroups.bootstrap import discovery, tokens, userdata
from elbowroom.sandbox.cloud import seed
from tests.support.commands import elbowroom
from tests.support.groups import cloud_for
from tests.support.waiting import eventually


async def test_only_a_live_token_and_the_right_authority_join(cluster):
    async with cloud_for(cluster) as cloud:
        found = await discovery.discover(cluster.client)
        soon, past = (meta.utc_now() + timedelta(minutes=n) for n in (5, -5))
        good, expired = await asyncio.gather(
            tokens.issue(cluster.client, "good", soon), tokens.issue(cluster.client, "old", past)
        )
        assert await tokens.issue(cluster.client, "good", soon) == good
        impostor = discovery.JoinDiscovery(found.endpoint, ("sha256:" + "0" * 64,))
        with structlog.testing.capture_logs() as logs:
            for name, where, token in (
                ("good", found, good),
                ("expired", found, expired),
                ("guessed", found, good[:7] + "a" * 16),
                ("impostor", impostor, good),
            ):
                vm = seed.add_vm(cloud.state, name, cloud.state.named("network", "k8s"))
                vm["_userdata"] = userdata.user_data(
                    userdata.BootstrapConfig(where, "x://"), name, token
                )
            await cluster.until(NODES, "good", bool)
            await eventually(
                lambda: {x.get("vm") for x in logs} >= {"expired", "guessed", "impostor"}
            )
        assert [node.name for node in await cluster.all(NODES)] == ["good"]


async def test_the_nodes_chapter_holds(kube_bin, tmp_path):
    result = await elbowroom("demo", "nodes", env={"TMPDIR": str(tmp_path)})
    assert result.code == 0, result.out + result.err
    assert "unable to update network rules" in result.out and "--token" not in result.out
