"""All four parts together, in a sandbox of each version."""

import json

from rich.console import Console

from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.sandbox import cluster
from elbowroom.sandbox.demo import runway
from elbowroom.sandbox.demo.stage import Stage
from elbowroom.sandbox.layout import SandboxLayout
from tests.support import commands, disks, versions
from tests.support.waiting import eventually

pytestmark = versions.on(*versions.OLDER, versions.LATER)


async def test_a_cluster_grows_and_then_a_volume(version, kube_bin, tmp_path):
    # The later gates change what the scheduler does on its own, which the extender would hide.
    extender = not version.gates
    async with (
        cluster.running(SandboxLayout(tmp_path), kube_bin, extender, version.gates) as sandbox,
        sandbox.plane.connect() as client,
    ):
        asked = await commands.run(
            sandbox.kubectl, f"--kubeconfig={sandbox.layout.kubeconfig}", "get", "--raw=/version"
        )
        assert json.loads(asked.out)["gitVersion"].startswith(f"v{version.number}.")
        stage = Stage(sandbox, client, Console())
        await runway.play(stage)

        async def grown():
            return (await client.get(CLAIMS, "data-db-0", "default")).capacity == 60 * disks.GIB

        claim = await client.get(CLAIMS, "data-db-0", "default")
        await client.patch(CLAIMS, claim, disks.request("60Gi"))
        await eventually(grown)
        report = json.loads(await stage.elbowroom("doctor", "-o", "json", exits=1))
        assert [each["id"] for each in report["findings"]] == ["group-beyond-addresses"]
        assert not [each for each in report["unknown"] if "Services" in each]
    assert "Traceback" not in (sandbox.layout.logs / "operator.log").read_text()
