"""The steps in docs/how-to/csi-sidecars.md suit the chart."""

import json

from tests.support import chart, sidecars


async def test_the_sidecars_join_the_operators_pod_and_share_its_socket(cluster):
    objects = await chart.render("disks.enabled=true", values=sidecars.VALUES, namespace="default")
    patch = ("patch", "--local", "-f-", "-ojson", "--patch", json.dumps(sidecars.PATCH))
    patched = (await cluster.kubectl(*patch, stdin=objects["Deployment/elbowroom"])).out
    tried = await cluster.kubectl("create", "--dry-run=server", "-f-", stdin=patched)
    assert (tried.code, tried.err) == (0, "")

    deployment = json.loads(patched)
    containers = chart.pod_of(deployment)["containers"]
    assert deployment["spec"]["replicas"] == 1
    assert {each["name"] for each in containers} == sidecars.ARGUMENTS.keys()
    assert sidecars.SOCKET.startswith("/tmp/")
    for each in containers:
        assert {"name": "tmp", "mountPath": "/tmp"} in each["volumeMounts"]
        assert any(word.endswith(f"={sidecars.SOCKET}") for word in each["args"])
