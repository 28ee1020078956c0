"""The operator, on a real control plane and the simulated cloud."""

import json
import random
from pathlib import Path

import pytest

from elbowroom.api.crds import all_crds
from elbowroom.api.diskpool import DISK_POOLS
from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.api.nodegroup_status import NewNode
from elbowroom.api.nodestorage import NODE_STORAGES
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.cluster import CRDS, EVENTS
from elbowroom.kube.objects.node import NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.kube.objects.storage import PERSISTENT_VOLUMES
from elbowroom.kube.resource import Resource
from elbowroom.sandbox.cloud import compute, guest, seed
from elbowroom.sandbox.machines.registration import VOLUME_GROUPS
from tests.support import commands
from tests.support.cloud import KEY, OFFICE, SECRET
from tests.support.commands import assert_could_not_run
from tests.support.groups import Groups, force_reconcile
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e

EXAMPLES = Path(__file__).parents[2] / "examples"
BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", Object, True)
PARTS = "--parts=addresses,nodes"


@pytest.mark.api
async def test_the_example_scales_with_kubectl_and_leaves_nothing(cluster, cloud, groups, operator):
    assert (await cluster.kubectl("apply", "-f", EXAMPLES / "node-group.yaml")).code == 0
    names = await groups.ready("workers")
    node = await cluster.until(
        NODES, names[0], lambda x: "elbowroom.dev/vm-id" in x.metadata.annotations
    )
    assert node.spec.provider_id == f"external-cloudstack://{cloud.vm(node.name)['id']}"
    assert node.metadata.labels["node-role.kubernetes.io/worker"] == ""
    assert json.loads(node.metadata.annotations[VOLUME_GROUPS]) == {"ssd": 200 * 2**30}
    [entry] = (await cluster.client.get(DISK_POOLS, "ssd")).spec.volume_groups
    assert entry.name == "ssd" and entry.node_selector.matches(node.metadata.labels)
    assert sorted(cloud.ssh_targets(OFFICE).values()) == ["gpu-box", *sorted(names)]
    assert cloud.ssh_targets("203.0.113.0/24") == {}
    assert await groups.tokens() == []
    assert await operator.metric("elbowroom_node_group_ready_nodes", group="workers") == 3

    report = json.loads((await cluster.elbowroom("status", "-o", "json")).out)["nodeGroups"]
    assert [(x["name"], x["replicas"], x["readyReplicas"]) for x in report] == [("workers", 3, 3)]
    token = guest.from_user_data(cloud.vm(names[0])["_userdata"], "id").token
    attached = compute.attach(cloud.state, cloud.vm(names[0]), "pvc-1234", 10)

    assert (await cluster.kubectl("scale", "nodegroup", "workers", "--replicas=0")).code == 0
    assert await groups.ready("workers") == []
    assert (cloud.vm_names("workers"), await groups.node_names()) == (set(), set())
    assert cloud.data_disks() == [attached]
    assert (cloud.forwards(), cloud.firewalls()) == ([(2222, "gpu-box")], [(2222, 2222, OFFICE)])
    told = operator.log.read_text() + str(await cluster.all(EVENTS))
    assert not [secret for secret in (KEY, SECRET, token[7:]) if secret in told]


async def test_the_template_reaches_the_vm_and_the_node(cluster, cloud, groups, operator):
    project = cloud.state.add("project", name="team")
    seed.add_network(cloud.state, "own", "172.29.9.0/24", "203.0.113.20", projectid=project["id"])
    theirs = {"volumeGroups": [{"name": "their-vg"}]}
    pool = await cluster.client.create(DISK_POOLS, {"metadata": {"name": "b"}, "spec": theirs})
    template = {
        "taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}],
        "maxPods": 30,
        "disks": [
            {"pool": "a", "size": "1500Mi", "diskOffering": "local-ssd"},
            {"pool": "b", "size": "100Gi", "diskOffering": "fixed-100"},
        ],
    }
    await groups.add(
        "1.odd",
        spec={"nodeTemplate": template},
        network="own",
        project="team",
        template="shared-k8s",
        affinityGroups=["spread"],
        rootDiskSize="40Gi",
        providerIDPrefix="cloudstack:///",
        userData="#cloud-config\npackages: [é]\n",
    )
    [name] = await groups.ready("1.odd")
    node, vm = await cluster.client.get(NODES, name), cloud.vm(name)
    assert (node.pod_capacity, node.spec.provider_id) == (30, f"cloudstack:///{vm['id']}")
    assert ("gpu", "yes") in [(taint.key, taint.value) for taint in node.spec.taints]
    sizes = json.loads(node.metadata.annotations[VOLUME_GROUPS])
    assert sizes == {"a": 2 * 2**30, "their-vg": 100 * 2**30}
    assert (await cluster.client.get(DISK_POOLS, "b")).version == pool.version
    assert [group["name"] for group in vm["affinitygroup"]] == ["spread"]
    assert cloud.state.where("volume", virtualmachineid=vm["id"])[0]["size"] == 40 * 2**30
    assert cloud.ssh_targets(OFFICE, "203.0.113.20") == {2222: name}
    status = (await cluster.client.get(NODE_GROUPS, "1.odd")).status
    assert status.new_node.measured and status.new_node.allocatable == node.status.allocatable
    assert status.free_addresses == 252
    await groups.scale(0, "1.odd")
    assert (await cluster.client.get(NODE_GROUPS, "1.odd")).status.new_node == status.new_node
    await groups.change("1.odd", cloudstack={"serviceOffering": "small"})
    group = await groups.says("Ready", name="1.odd")
    estimate = {"cpu": "2", "memory": "3873Mi", "pods": "30", "ephemeral-storage": "34816Mi"}
    labels = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    assert group.status.new_node == NewNode(estimate, labels)
    # The destroyed VM keeps its address until CloudStack expunges it.
    assert group.status.free_addresses == 252
    assert not cloud.data_disks()


async def test_a_vm_that_never_joins_is_replaced_but_not_one_without_a_block(cluster, cloud):
    groups = Groups(cluster)
    cluster.start_operator(PARTS)
    await groups.add("bad", template="no-kubeadm", joinTimeoutSeconds=1)
    await groups.add("waits", joinTimeoutSeconds=5)
    waiting = await groups.says("AwaitingPodBlock", name="waits")
    first = await groups.says("NeverJoined", "did not join within 1 s", name="bad")
    second = await groups.says("NeverJoined", "attempt 2 failed", name="bad")
    assert (second.status.setback.time - first.status.setback.time).total_seconds() > 5
    await eventually(lambda: not cloud.vm_names("bad-"))
    assert await groups.tokens() == []
    await groups.give_addresses()
    assert await groups.ready("waits") == [waiting.status.members[0].name]


async def test_scale_down_takes_the_marked_then_the_emptiest_within_budgets(
    cluster, cloud, groups, operator
):
    await groups.add(replicas=3)
    light, heavy, marked = await groups.ready()
    await groups.run_pod("light", light, labels={"app": "guarded"})
    await groups.run_pod("heavy", heavy, cpu="2")
    await groups.run_pod("marked", marked, cpu="3")
    assert (await cluster.elbowroom("nodes", "mark", marked)).code == 0
    assert await groups.scale(2) == [light, heavy]

    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    names = {"name": "guard", "namespace": "default"}
    budget = await cluster.create(BUDGETS, {"metadata": names, "spec": spec})
    await groups.change(replicas=1)
    await groups.says("DrainBlocked", light, "default/light", "disruption budget")
    assert (await cluster.client.get(NODES, light)).spec.unschedulable
    assert light in cloud.ssh_targets(OFFICE).values()

    assert await groups.scale(2) == [light, heavy]
    await cluster.until(NODES, light, lambda node: not node.spec.unschedulable)
    await groups.change(replicas=1)
    await cluster.client.delete(BUDGETS, budget)
    assert await groups.ready() == [heavy]
    assert [pod.name for pod in await cluster.all(PODS)] == ["heavy"]


async def test_a_node_with_local_volumes_goes_only_on_the_users_word(
    cluster, cloud, groups, operator
):
    await groups.add(replicas=4, spec={"deletionPolicy": "Delete"}, externalNodes=["gpu-box"])
    bare, ours, topolvm, local = await groups.ready()
    await groups.pin_volume("pv-ours", ours)
    await groups.pin_volume("pv-topolvm", topolvm, "topology.topolvm.io/node")
    last = await groups.pin_volume(
        "pv-local", local, "kubernetes.io/hostname", {"local": {"path": "/d"}}
    )
    assert await groups.scale(3) == [ours, topolvm, local]

    await cluster.kubectl("delete", "nodegroup", "w", "--wait=false")
    await groups.says("LocalVolumes", "pv-ours", "pv-topolvm", "pv-local")
    assert not any(node.spec.unschedulable for node in await cluster.all(NODES))
    mark = ("nodes", "mark", ours, "--destroy-local-volumes")
    assert_could_not_run(await cluster.elbowroom(*mark), "--yes")
    assert (await cluster.elbowroom(*mark, "--yes")).code == 0
    await eventually(lambda: cloud.vm_names("w-") == {topolvm, local})
    await groups.annotate(topolvm, "destroy-local-volumes")
    await cluster.client.delete(PERSISTENT_VOLUMES, last)
    await cluster.until_gone(NODE_GROUPS, "w")
    assert (cloud.vm_names("w-"), cloud.forwards(), cloud.firewalls()) == (set(), [], [])
    assert cloud.vm("gpu-box")["state"] == "Running" and bare not in await groups.node_names()


async def test_a_logical_volume_that_outlived_its_persistent_volume_keeps_its_node(
    cluster, groups, operator
):
    await groups.add(replicas=1)
    [name] = await groups.ready()
    storage = await cluster.create(NODE_STORAGES, {"metadata": {"name": name}})
    group = {"name": "vg", "size": 8, "free": 4, "extentSize": 4, "volumes": {"pvc-retained": 4}}
    status = {"status": {"volumeGroups": [group]}}
    await cluster.client.patch(NODE_STORAGES, storage, status, subresource="status")
    await cluster.kubectl("scale", "nodegroup", "w", "--replicas=0")
    await groups.says("LocalVolumes", "pvc-retained")


async def test_deletion_keeps_the_vms_and_a_new_group_takes_them_back(
    cluster, cloud, groups, operator
):
    await groups.add(replicas=2)
    names, rules = await groups.ready(), cloud.rules()
    assert (await cluster.kubectl("delete", "nodegroup", "w")).code == 0
    await groups.add(replicas=1)
    assert await groups.ready() == [min(names)]
    await groups.says("Orphans", max(names), type="Warning")
    assert (cloud.vm_names("w-"), cloud.rules()) == (set(names), rules)


async def test_an_external_node_joins_by_the_printed_command_and_is_never_removed(
    cluster, cloud, groups, operator, tmp_path
):
    await groups.add(externalNodes=["gpu-box"])
    await groups.says("ExternalNodeNotJoined", "nodes join-command gpu-box", type="Warning")
    [own] = await groups.ready()
    line = (await cluster.elbowroom("nodes", "join-command", "gpu-box")).out
    await cloud.cloud.read("simulateShell", name="gpu-box", line=line)
    await cluster.until(NODES, "gpu-box", lambda node: node.ready)
    assert_could_not_run(await cluster.elbowroom("nodes", "mark", "gpu-box"), "external node")

    stand_in = tmp_path / "ssh"
    stand_in.write_text('#!/bin/sh\nprintf "%s|" "$@"\nexit 7\n')
    stand_in.chmod(0o700)
    env = {"KUBECONFIG": str(cluster.plane.kubeconfig), "PATH": str(tmp_path)}
    result = await commands.elbowroom("ssh", f"me@{own}", "--", "-v", "a b", env=env)
    [port] = [port for port, name in cloud.forwards() if name == own]
    assert (result.code, result.out) == (
        7,
        f"-p|{port}|-o|HostKeyAlias={own}|-l|me|203.0.113.7|-v|a b|",
    )
    assert_could_not_run(await commands.elbowroom("ssh", "nobody", env=env), "'nobody'")

    await groups.annotate("gpu-box", "scale-down")
    await groups.says("ExternalNodeMarked", type="Warning")
    writes = cloud.simulator.writes.total()
    await groups.change(replicas=0)
    await groups.says("ExternalNodeMarked", "gpu-box")
    assert cloud.simulator.writes.total() == writes
    await groups.change(replicas=1, cloudstack={"externalNodes": None})
    await groups.ready()
    assert cloud.forwards() == [(port, own)]
    assert await groups.node_names() == {own, "gpu-box"} and cloud.vm("gpu-box")["_boots"] == 1


async def test_drift_is_repaired_and_a_lost_vm_replaced(cloud, groups, operator):
    await groups.add(replicas=2)
    kept, lost = await groups.ready()
    ssh_targets = cloud.ssh_targets(OFFICE)
    cloud.state.tables["firewallrule"].clear()
    cloud.state.tables["portforwardingrule"].clear()
    await force_reconcile(groups)
    await eventually(lambda: cloud.ssh_targets(OFFICE) == ssh_targets)
    compute.expunge(cloud.state, cloud.vm(lost))
    await groups.cluster.until_gone(NODES, lost)
    first, new = await groups.ready()
    assert first == kept and sorted(cloud.ssh_targets(OFFICE).values()) == sorted([kept, new])
    assert len(cloud.firewalls()) == 2


async def test_each_fault_is_a_condition_and_stops_no_other_group(cluster, cloud, groups, operator):
    keys = {"api-url": cloud.url, "api-key": KEY, "secret-key": "wrong"}
    names = {"name": "wrong", "namespace": "kube-system"}
    secret = await cluster.create(SECRETS, {"metadata": names, "stringData": keys})
    hostile = {"nodeTemplate": {"labels": {"a": "$(reboot)"}}}
    two_disks = [{"pool": x, "size": "1Gi", "diskOffering": "local-ssd"} for x in "ab"]
    cloud.set(version="4.20.3.0")
    cases = {
        "disks": ({"spec": {"nodeTemplate": {"disks": two_disks}}}, "Unsupported", "is 4.20.3.0"),
        "keys": ({"credentialsSecret": "wrong"}, "BadCredentials", "unable to verify user"),
        "secret": ({"credentialsSecret": "none"}, "NoCredentials", "kube-system/none"),
        "offering": ({"serviceOffering": "mediun"}, "NotFound", "are: large, medium, small"),
        "subnet": ({"network": "tiny", "replicas": 6}, "NoCapacity", "no free address"),
        "label": ({"spec": hostile}, "InvalidSpec", "spec.nodeTemplate.labels"),
        "cks": ({"network": "prod-network"}, "NetworkUsedByCks", "prod"),
        "external": ({"externalNodes": ["gpu"], "replicas": 0}, "NotFound", "no VM gpu"),
        "w": ({"network": "shared"}, "Ready", "1 node"),
    }
    for name, (options, _, _) in cases.items():
        await groups.add(name, **options)
    for name, (_, reason, text) in cases.items():
        await groups.says(reason, text, name=name)
    await cluster.event("keys", "BadCredentials")
    await cluster.client.patch(SECRETS, secret, {"stringData": {"secret-key": SECRET + "\n"}})
    await force_reconcile(groups, "keys")
    await groups.ready("keys")

    [name] = await groups.ready()
    printed = (await cluster.elbowroom("ssh", name, "--print")).out.split()
    assert (printed[2], printed[-1]) == ("22", cloud.vm(name)["nic"][0]["ipaddress"])
    cloud.set(vm_limit=1)
    await groups.change(replicas=2)
    await groups.says("QuotaExceeded", "Maximum amount of resources of Type = 'user_vm'")


async def test_a_hundred_nodes_deploy_in_parallel_and_one_more_costs_the_same(
    cluster, cloud, groups, proxy
):
    cluster.start_operator(PARTS, kubeconfig=proxy.kubeconfig)
    await groups.add(replicas=1)
    await groups.ready()

    async def cost_of(replicas):
        cloud.simulator.writes.clear()
        proxy.requests.clear()
        await groups.scale(replicas)
        writes = proxy.sent("POST|PATCH|DELETE", "/secrets|/nodes/")
        writes = [each for each in writes if b"podCIDR" not in each.body]
        return dict(cloud.simulator.writes), len(writes)

    small = await cost_of(2)
    await groups.scale(0)
    cloud.set(deploy_seconds=3600)
    await groups.change(replicas=100)
    await eventually(lambda: len(cloud.state.where("virtualmachine", state="Starting")) == 100)
    cloud.set(deploy_seconds=0)
    cloud.simulator.run_due_jobs(all=True)
    assert len(await groups.ready()) == len(cloud.ssh_targets(OFFICE)) == 100
    assert await cost_of(101) == small


@pytest.mark.parametrize("seed", range(5))
async def test_a_random_history_with_kills(cluster, cloud, groups, proxy, seed):
    dice, reached, broken = random.Random(seed), {}, []
    theirs = [cloud.forward(2223, cloud.vm("gpu-box"), private=80), cloud.firewall(2225)]
    before = [dict(rule, tags=[]) for rule in theirs]

    def watch():
        ssh_targets = cloud.ssh_targets(OFFICE)
        for port, name in ssh_targets.items():
            if reached.setdefault(name, port) != port and name != "gpu-box":
                broken.append(f"{name} moved")
        closed.update(reached.keys() - ssh_targets.values())

    closed = set()
    cloud.simulator.observers.append(watch)
    flags = (PARTS, "--no-leader-elect")
    operator = cluster.start_operator(*flags, kubeconfig=proxy.kubeconfig)
    await groups.add(replicas=0)
    replicas, external = 0, []
    for _ in range(3):
        replicas = dice.choice([n for n in range(5) if n != replicas])
        external = dice.choice([[], ["gpu-box"]])
        command = dice.choice(["deployVirtualMachine", "createTags", "createFirewallRule", "*"])
        cloud.fault(command, dice.choice(["lose-reply", "lose-request", "fail-job"]))
        proxy.lose_reply("PATCH|POST", dice.choice(["/nodegroups/w/status", "/secrets"]))
        await groups.change(replicas=replicas, cloudstack={"externalNodes": external})
        moment = cloud.simulator.calls.total() + dice.randrange(10, 60)
        await eventually(lambda: cloud.simulator.calls.total() >= moment or force_reconcile(groups))  # noqa: B023
        operator.kill()
        operator.start()
    names = await groups.ready()
    assert len(names) == replicas and cloud.vm_names("w-") == await groups.node_names() == set(
        names
    )
    assert sorted(cloud.ssh_targets(OFFICE).values()) == sorted(names + external)
    assert len(cloud.forwards()) == len(cloud.firewalls()) == len(names + external) + 1
    assert [cloud.rules().get(rule["id"]) for rule in theirs] == before
    assert (broken, closed & set(names), await groups.tokens()) == ([], set(), [])


async def test_the_example_role_is_enough(cluster, cloud, groups):
    assert (await cluster.kubectl("apply", "-f", EXAMPLES / "node-group-rbac.yaml")).code == 0
    token = (await cluster.kubectl("create", "token", "elbowroom", "-n", "kube-system")).out.strip()
    kubeconfig = cluster.plane.write_kubeconfig(cluster.folder / "limited", {"token": token})
    cluster.start_operator("--parts=addresses", "--no-leader-elect")
    operator = cluster.start_operator("--parts=nodes", kubeconfig=kubeconfig)
    disks = [{"pool": "ssd", "size": "1Gi", "diskOffering": "local-ssd"}]
    await groups.add(spec={"deletionPolicy": "Delete", "nodeTemplate": {"disks": disks}})
    await groups.run_pod("evicted", *await groups.ready())
    assert (await cluster.kubectl("delete", "nodegroup", "w", "--timeout=60s")).code == 0
    assert not cloud.vm_names("w-")
    assert await operator.stop() == 0
    assert "forbidden" not in operator.log.read_text()


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [({"network": "typo"}, "NotFound"), ({"credentialsSecret": "typo"}, "NoCredentials")],
)
async def test_a_group_that_never_reached_its_cloud_can_be_deleted(
    cluster, groups, operator, mistake, reason
):
    await groups.add(spec={"deletionPolicy": "Delete"}, **mistake)
    await groups.says(reason, "typo")
    await cluster.client.delete(NODE_GROUPS, await cluster.client.get(NODE_GROUPS, "w"))
    await cluster.until_gone(NODE_GROUPS, "w")


async def test_a_deletion_that_waits_for_the_cloud_names_the_way_out(
    cluster, cloud, groups, operator
):
    await groups.add(spec={"deletionPolicy": "Delete"})
    names = await groups.ready()
    await groups.change(cloudstack={"credentialsSecret": "typo"})
    await cluster.client.delete(NODE_GROUPS, await cluster.client.get(NODE_GROUPS, "w"))
    await groups.says("NoCredentials", "set deletionPolicy to Retain")
    await groups.change(deletionPolicy="Retain")
    await cluster.until_gone(NODE_GROUPS, "w")
    assert cloud.vm_names("w-") == set(names)


async def test_deleting_the_crd_destroys_no_vm(cluster, cloud, groups, operator):
    await groups.add(spec={"deletionPolicy": "Delete"})
    names = await groups.ready()
    crd = await cluster.client.get(CRDS, "nodegroups.elbowroom.dev")
    await cluster.client.delete(CRDS, crd)
    await cluster.until_gone(CRDS, crd.name)
    await cluster.plane.install(cluster.client, all_crds())
    assert cloud.vm_names("w-") == await groups.node_names() == set(names)
