"""A released pod is deleted, with the real ReplicaSet controller and admission webhooks."""

import base64

import pytest
from aiohttp import web

from elbowroom.kube.objects.pod import PODS
from elbowroom.nodegroups.model import releases
from elbowroom.nodegroups.model.releases import SURGING_DEPLOYMENTS, Release
from elbowroom.scheduling import surge
from tests.nodegroups.test_surge import drain, serving_on_loopback
from tests.support.snapshots import thing
from tests.support.waiting import eventually

__all__ = ["drain"]
pytestmark = pytest.mark.e2e

ADMISSION = "admissionregistration.k8s.io/v1"


def webhook_on(operation, drain, port):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    authority = base64.b64encode(
        drain.cluster.plane.authority.pair.certificate.read_bytes()
    ).decode()
    webhook = {
        "name": "pods.example.test",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": authority},
        "rules": [rule | {"operations": [operation]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": drain.name}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 30,
    }
    return thing(ADMISSION, "ValidatingWebhookConfiguration", drain.name, webhooks=[webhook])


async def test_the_replica_set_goes_on_creating_pods(drain):
    # Without a grace period, only a finalizer keeps a deleted pod until it is given back.
    await drain.start(2, terminationGracePeriodSeconds=0)
    deployment = await drain.client.get(SURGING_DEPLOYMENTS, "web", drain.name)
    dry_runs, released = [], []

    async def release_first(request):
        review = await request.json()
        asked = review.pop("request")
        if asked["dryRun"]:
            dry_runs.append(asked)
        elif not released:
            pod = await drain.client.get(PODS, asked["name"], drain.name)
            patch = releases.releasing(pod, deployment, Release(drain.now, 2))
            released.append(await drain.client.patch(PODS, pod, patch, strategic=True))
        return web.json_response(review | {"response": {"uid": asked["uid"], "allowed": True}})

    async def is_called():
        pod = ("pod", drain.old[0].name, "-n", drain.name)
        await drain.cluster.kubectl("delete", *pod, "--dry-run=server")
        return dry_runs

    async with serving_on_loopback(drain, web.post("/", release_first)) as port:
        await drain.apply(webhook_on("DELETE", drain, port))
        await eventually(is_called)
        await drain.change(replicas=1)
        await eventually(lambda: released and released[0].uid not in {x.uid for x in drain.pods})
        assert surge.is_released(released[0])
        await drain.change(replicas=2)
        await eventually(lambda: sum(pod.is_live for pod in drain.pods) == 2)
        await drain.cluster.kubectl("delete", "validatingwebhookconfiguration", drain.name)


async def test_a_deleted_pod_goes_though_a_webhook_refuses_to_give_it_back(drain):
    await drain.start()
    await drain.release()
    pod, denied = ("pod", drain.old[0].name, "-n", drain.name), []

    async def deny_changes_to_annotations(request):
        review = await request.json()
        asked = review.pop("request")
        old, new = (asked[x]["metadata"].get("annotations") for x in ("oldObject", "object"))
        if old != new:
            denied.append(asked["dryRun"])
        # Without a code, the API server answers 400.
        return web.json_response(
            review | {"response": {"uid": asked["uid"], "allowed": old == new}}
        )

    async def refuses():
        return (await drain.cluster.kubectl("annotate", *pod, "a=b", "--dry-run=server")).code != 0

    async with serving_on_loopback(drain, web.post("/", deny_changes_to_annotations)) as port:
        await drain.apply(webhook_on("UPDATE", drain, port))
        await eventually(refuses)
        await drain.cluster.kubectl("delete", *pod, "--wait=false")
        await drain.old_is_gone()
        assert False in denied
        await drain.cluster.kubectl("delete", "validatingwebhookconfiguration", drain.name)
