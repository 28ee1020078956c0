"""How much the extender slows the scheduling of pods that have no volume."""

import asyncio
import base64
import contextlib
import random
import shutil
import statistics
import sys
import time

from benchmarks import empty_handler, harness
from benchmarks.table import REAL, Row
from benchmarks.world import objects, restore
from elbowroom.kube import tasks
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.cluster import SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import ALL_PODS, PODS
from elbowroom.kube.resource import Resource
from elbowroom.sandbox import control_plane
from elbowroom.sandbox.processes import free_port
from elbowroom.storage.scheduler.webhook import MARK
from tests.support.headroom import pod

_NODES = 500
_PODS = 600
_ROUNDS = 5
_WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    Object,
)


def registration(plane, port):
    """As docs/how-to/scheduler-extender.md has it."""
    authority = base64.b64encode(plane.authority.pair.certificate.read_bytes()).decode()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    has_claims = (
        "has(object.spec.volumes) &&"
        " object.spec.volumes.exists(v, has(v.persistentVolumeClaim) || has(v.ephemeral))"
    )
    webhook = {
        "name": "pods.elbowroom.dev",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/webhook/pods", "caBundle": authority},
        "rules": [rule | {"resources": ["pods"]}],
        "matchConditions": [{"name": "has-claims", "expression": has_claims}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    return {"metadata": {"name": "elbowroom"}, "webhooks": [webhook]}


async def rate(plane, client, extenders, throttled):
    """Pods a second, from the first binding to the last, of a scheduler that starts late."""
    made, bound = [], {}

    async def create(number):
        made.append(await client.create(PODS, pod(f"p{number}", "100m")))

    await tasks.for_each(range(_PODS), create, 16)
    watch = harness.changes(client, ALL_PODS, await client.latest_version(ALL_PODS))
    plane.start_scheduler(extenders, throttled=throttled)
    async with contextlib.aclosing(watch) as changes:
        async for change in changes:
            if change.object.spec.node_name:
                bound.setdefault(change.object.uid, time.monotonic())
                if len(bound) == _PODS:
                    break
    assert len(bound) == _PODS, f"only {len(bound)} pods were bound"
    plane.processes.pop("kube-scheduler").kill()
    await tasks.for_each(made, lambda each: client.delete(PODS, each), 16)
    await asyncio.sleep(0.5)
    return (_PODS - 1) / (max(bound.values()) - min(bound.values()))


def row(work, ours, theirs, least=None, baseline=" without the extender"):
    cells = f"{ours:.0f} a second", f"{theirs:.0f}{baseline}", ours / theirs
    verdict = (f"at least {least}", ours >= least * theirs) if least else ()
    return Row(f"Scheduling pods without volumes, {work}", REAL, *cells, *verdict)


async def rows():
    async with harness.fresh_api_server() as (plane, client):
        dice, port, folder = random.Random(1), free_port(), plane.kubeconfig.parent
        nodes = (restore.entry(NODES, objects.node(number, dice)) for number in range(_NODES))
        await restore.restore(plane, nodes)
        account = {"metadata": {"name": "default", "namespace": "default"}}
        await client.create(SERVICE_ACCOUNTS, account)
        shutil.copy(plane.serving.certificate, folder / "tls.crt")
        shutil.copy(plane.serving.key, folder / "tls.key")
        flags = (f"--webhook-listen=127.0.0.1:{port}", f"--webhook-cert-dir={folder}")
        empty_port = free_port()
        plane.run("empty", sys.executable, "-m", empty_handler.__name__, empty_port)
        # It is not ignorable, so that no pod is bound unless it answers.
        empty = control_plane.extender(f"http://127.0.0.1:{empty_port}/empty")
        empty["ignorable"] = False
        async with harness.operator(plane, *flags) as operator:
            await operator.until_settled()
            for_all = control_plane.extender(operator.url)
            theirs = await rate(plane, client, [], throttled=True)
            yield row("default throttle", await rate(plane, client, [for_all], True), theirs, 0.95)
            calls = await operator.metric("elbowroom_disk_extender_pods_total")
            assert calls >= _PODS, "the scheduler did not call the extender"
            stock, emptied, called, marked = [], [], [], []
            for _ in range(_ROUNDS):
                stock.append(await rate(plane, client, [], throttled=False))
                emptied.append(await rate(plane, client, [empty], throttled=False))
                called.append(await rate(plane, client, [for_all], throttled=False))
                webhook = await client.create(_WEBHOOKS, registration(plane, port))
                for_marked = for_all | {"managedResources": [{"name": MARK}]}
                marked.append(await rate(plane, client, [for_marked], throttled=False))
                await client.delete(_WEBHOOKS, webhook)
            calls = await operator.metric("elbowroom_disk_extender_pods_total") - calls
            assert calls >= _ROUNDS * _PODS, "the unthrottled scheduler skipped the extender"
    theirs = statistics.median(stock)
    ours, least = statistics.median(called), statistics.median(emptied)
    yield row("unthrottled", ours, theirs)
    yield row("unthrottled, beside an empty extender", ours, least, 0.9, " with an empty extender")
    yield row("unthrottled, with the webhook", statistics.median(marked), theirs)
