"""A tenant with the role `edit` writes odd objects, and another namespace is still served."""

import asyncio
import contextlib
import os
import signal
from collections import Counter

import pytest

from elbowroom.api.headroom import HEADROOMS
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import errors
from elbowroom.kube.client import connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.objects.cluster import NAMESPACES, SERVICE_ACCOUNTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.storage import STORAGE_CLASSES
from elbowroom.sandbox import cluster as sandbox_cluster
from elbowroom.sandbox.layout import SandboxLayout
from tests.support import disks, fleet, foreign_kinds, ranges
from tests.support.cluster import Cluster
from tests.support.odd_objects import RESERVED, OddObjects
from tests.support.operator import Operator
from tests.support.waiting import eventually

SEED = int(os.environ.get("ODD_OBJECTS_SEED", "1"))
OF_EACH_KIND = int(os.environ.get("ODD_OBJECTS_OF_EACH_KIND", "7"))
TENANT = "tenant"


@pytest.fixture
async def sandbox(kube_bin, tmp_path):
    async with (
        sandbox_cluster.running(SandboxLayout(tmp_path / "box"), kube_bin) as running,
        running.plane.connect() as client,
    ):
        cluster = Cluster(running.plane, client, tmp_path)
        await foreign_kinds.install(cluster)
        # Its successors listen where the scheduler calls the extender.
        original = running.plane.processes.pop("operator")
        original.signal(signal.SIGTERM)
        await eventually(lambda: original.exit_code is not None)
        for _ in range(2):
            operator = Operator(running.plane.kubeconfig, tmp_path)
            # Deep managed fields keep the API server busy for seconds.
            operator.command = [*original.command, "--lease-seconds=60"]
            operator.url = running.operator_url
            cluster.operators.append(operator)
        yield cluster
        for operator in cluster.operators:
            operator.kill()
            print(operator.log.exists() and operator.log.read_text()[-6000:])


async def set_up(sandbox):
    """Return the tenant's kubeconfig, and add a node that the tenant may use."""
    await sandbox.create(POD_RANGES, ranges.pod_range("pods", "10.64.0.0/16 by 24"))
    template = {"disks": [{"pool": "ssd", "size": "20Gi", "diskOffering": "local-ssd"}]}
    shared = {"scaling": {"min": 1, "max": 2}, "nodeTemplate": template}
    reserved = {"scaling": {"max": 2}, "nodeTemplate": template | {"taints": [RESERVED]}}
    await sandbox.create(NODE_GROUPS, fleet.manifest("shared", None, shared, ssh=None))
    await sandbox.create(NODE_GROUPS, fleet.manifest("reserved", None, reserved, ssh=None))
    spec = {"placeholder": {"requests": {"cpu": "100m"}}, "size": {"percentOfRequests": 10}}
    await sandbox.create(HEADROOMS, ranges.manifest(HEADROOMS, "spare", spec=spec))
    await sandbox.create(STORAGE_CLASSES, disks.storage_class("ssd"))
    await sandbox.create(NAMESPACES, {"metadata": {"name": TENANT}})
    account = f"--serviceaccount=kube-system:{TENANT}"
    snapshots = ("--verb=create,patch,delete", "--resource=volumesnapshots")
    for words in (
        ("serviceaccount", TENANT, "-n", "kube-system"),
        ("role", "snapshots", "-n", TENANT, *snapshots),
        ("rolebinding", "snapshots", "-n", TENANT, "--role=snapshots", account),
        ("rolebinding", "edit", "-n", TENANT, "--clusterrole=edit", account),
    ):
        made = await sandbox.kubectl("create", *words)
        assert made.code == 0, made
    await sandbox.until(SERVICE_ACCOUNTS, "default", bool, TENANT)
    group = await sandbox.until(NODE_GROUPS, "shared", lambda it: it.status.ready_replicas)
    return await sandbox.kubeconfig_of(TENANT), group.status.members[0].name


async def write_odd_objects(tenant, node):
    sent, made = Counter(), []
    for resource, body in OddObjects(SEED, TENANT, [node, "none"]).of_each_kind(OF_EACH_KIND):
        sent[resource] += 1
        try:
            made.append((resource, await tenant.create(resource, body)))
        except errors.Failure as error:
            # On a few of them the API server's handler panics, and drops the connection.
            print(f"refused: {resource.kind}: {error!s:.200}")
    accepted = Counter(resource for resource, _ in made)
    assert all(accepted[resource] * 2 >= count for resource, count in sent.items()), accepted
    return made


async def change_odd_objects(tenant, made):
    """Update and delete each kind. A pod's deletion gets the longest grace period."""
    odd = OddObjects(SEED, TENANT, ())
    for resource, item in made:
        if item.name in ("odd-1", "odd-2"):
            # The API server cannot patch an object with a year that it writes and does not read.
            # The controller manager deletes a pod whose node does not exist.
            with contextlib.suppress(errors.Invalid, errors.NotFound):
                await tenant.patch(resource, item, {"metadata": odd.metadata()})
            if item.name == "odd-2":
                await tenant.delete(resource, item, grace_seconds=2**63 - 1)


async def is_served(sandbox, operator, name):
    """Run a pod that needs a new node, a podCIDR and a volume."""
    selector = {"elbowroom.dev/node-group": "reserved"}
    await disks.submit(sandbox, name, "5Gi", cpu="3", tolerations=[RESERVED], nodeSelector=selector)
    node = await sandbox.client.get(NODES, await disks.node_running(sandbox, name))
    assert node.pod_cidrs
    assert await disks.bound(sandbox, f"{name}-0") in disks.volumes_on(sandbox, node.name)
    await eventually(lambda: operator.metric("elbowroom_wall_used", wall="cpu"), "the walls", 120)
    assert operator.exit_code is None
    assert not [x for x in operator.logged() if "exception" in x or "an object" in x["message"]]


async def commands_answer(sandbox):
    """These commands together list every kind. The other plans are tried on snapshots."""
    (pod := sandbox.folder / "pod.yaml").write_text(str(disks.pod("new")))
    for words, codes in (
        (("snapshot",), (0,)),
        (("doctor", "-o", "html"), (0, 1)),
        (("plan", "-f", pod), (0, 1)),
        (("import", "cpa"), (0, 2)),
    ):
        result = await sandbox.elbowroom(*words)
        assert result.code in codes, (words, result.err)
        for sign in ("Traceback", "unexpected", "cannot read"):
            assert sign not in result.err + result.out, (words, result.err)


@pytest.mark.e2e
@pytest.mark.timeout(600)
async def test_odd_objects_of_a_tenant_stop_nobody_else(sandbox):
    watching, listing = sandbox.operators
    watching.start()
    kubeconfig, node = await set_up(sandbox)
    async with connect(Credentials(kubeconfig), TENANT) as tenant:
        await change_odd_objects(tenant, await write_odd_objects(tenant, node))
    await is_served(sandbox, watching, "first")
    assert await watching.stop() == 0
    listing.start()
    await asyncio.gather(is_served(sandbox, listing, "second"), commands_answer(sandbox))
