"""A blank machine runs the user data that a NodeGroup gave to the cloud."""

import json
import sys

from elbowroom.api.nodegroup import NODE_GROUPS
from elbowroom.kube import yamltext
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.sandbox.cloud.launch import GROUP_SETTINGS
from tests.lab import cloud
from tests.lab.lab import HUB
from tests.support.ranges import manifest
from tests.support.waiting import eventually

MACHINE = 3
TAINT = {"key": "example.com/joined", "value": "late", "effect": "NoSchedule"}
# The lab shares the host's kernel, whose modules and cgroup version are not ours to choose.
KUBEADM = """#!/bin/sh
exec "$LAB_BIN/kubeadm" "$@" --ignore-preflight-errors=SystemVerification
"""


async def write(lab, path, text, mode="0600"):
    await lab.on_node(MACHINE, "install", "-D", "-m", mode, "/dev/stdin", path, stdin=text)


async def do_what_kubeadm_init_would(lab):
    version = json.loads(await lab.kubectl("get", "--raw", "/version"))["gitVersion"]
    settings = {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": version,
        "controlPlaneEndpoint": f"{HUB}:6443",
    }
    await write(lab, "/run/init.yaml", yamltext.dump_all([settings]))
    flags = ("--config=/run/init.yaml", f"--kubeconfig={lab.state}/admin.kubeconfig")
    for phase in (("upload-config", "all"), ("bootstrap-token",)):
        await lab.on_node(MACHINE, "kubeadm", "init", "phase", *phase, *flags)
    await lab.kubectl(
        "delete", "secrets", "-n=kube-system", "--field-selector=type=bootstrap.kubernetes.io/token"
    )


async def order_a_vm(lab):
    lab.start("cloud", sys.executable, "-P", cloud.__file__, HUB, lab.folder)
    url = f"http://{HUB}:{cloud.PORT}/client/api"
    keys = {"api-url": url, "api-key": cloud.KEY, "secret-key": cloud.SECRET}
    labels = {"example.com/tier": "web", "node-role.kubernetes.io/worker": ""}
    spec = {
        "replicas": 1,
        "nodeTemplate": {"labels": labels, "taints": [TAINT], "maxPods": 42},
        "cloudstack": GROUP_SETTINGS,
    }

    async def listens():
        return (await lab.attempt("exec", "--", "busybox", "nc", HUB, cloud.PORT)).code == 0

    await eventually(listens)
    await lab.apply(
        manifest(SECRETS, "cloudstack", "kube-system", stringData=keys),
        manifest(NODE_GROUPS, "workers", spec=spec),
    )
    [file] = await eventually(lambda: list(lab.folder.glob("vm-*.json")), seconds=120)
    return json.loads(file.read_text())


async def boot(lab, vm):
    """Does cloud-init's share. The script, its `cloud-init query` and kubeadm are the real ones."""
    [config] = yamltext.load_all(vm["userData"])
    await lab.on_node(MACHINE, "hostname", vm["name"])
    facts = json.dumps({"v1": {"instance_id": vm["id"]}})
    await write(lab, "/run/cloud-init/instance-data-sensitive.json", facts)
    for path in ("user-data.txt", "vendor-data.txt"):
        await write(lab, f"/var/lib/cloud/instance/{path}", "")
    await write(lab, "/run/bin/kubeadm", KUBEADM, "0755")
    for file in config["write_files"]:
        await write(lab, file["path"], file["content"], file["permissions"])
    for command in config["runcmd"]:
        await lab.on_node(MACHINE, *command)


async def a_machine_joins_by_kubeadm(lab):
    """Gives the name of its Node."""
    await do_what_kubeadm_init_would(lab)
    vm = await order_a_vm(lab)
    await boot(lab, vm)
    await lab.wait("jsonpath={.status.readyReplicas}=1", "nodegroup/workers")
    await lab.wait("condition=Ready", "nodegroup/workers")
    node = await lab.get("node", vm["name"])
    assert node["spec"]["providerID"].endswith(f"/{vm['id']}")
    assert TAINT in node["spec"]["taints"]
    assert node["status"]["capacity"]["pods"] == "42"
    assert node["metadata"]["labels"]["example.com/tier"] == "web"
    assert "node-role.kubernetes.io/worker" in node["metadata"]["labels"]

    async def token_is_revoked():
        return "bootstrap-token" not in await lab.kubectl("get", "secrets", "-n=kube-system")

    await eventually(token_is_revoked)
    return vm["name"]
