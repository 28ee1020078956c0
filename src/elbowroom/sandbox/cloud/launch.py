"""Starts the simulated cloud, and readies the cluster for a NodeGroup."""

import secrets
import socket
from pathlib import Path

import msgspec

from elbowroom.kube import yamltext
from elbowroom.kube.client import Client
from elbowroom.kube.objects.cluster import CONFIG_MAPS, NAMESPACES
from elbowroom.kube.objects.secret import SECRETS
from elbowroom.sandbox.control_plane import ControlPlane
from elbowroom.sandbox.files import write_private
from elbowroom.sandbox.processes import free_port, python_module

SECRET_NAME = "cloudstack"
# The smallest `spec.cloudstack` with which a NodeGroup gets nodes from the seeded cloud.
GROUP_SETTINGS = {
    "credentialsSecret": SECRET_NAME,
    "zone": "zone-1",
    "network": "k8s",
    "serviceOffering": "medium",
    "template": "ubuntu-k8s",
}


class LaunchConfig(msgspec.Struct):
    port: int
    key: str
    secret: str
    kubeconfig: str
    api_server_port: int
    authority: str


async def start(plane: ControlPlane, client: Client, state_folder: Path) -> dict[str, str]:
    """Start the simulated cloud, and return the CLOUDSTACK_* variables that reach it."""
    key, secret = secrets.token_hex(32), secrets.token_hex(32)
    ca_file = str(plane.authority.pair.certificate)
    config = LaunchConfig(free_port(), key, secret, str(plane.kubeconfig), plane.port, ca_file)
    file = write_private(state_folder / "cloudstack.json", msgspec.json.encode(config))
    plane.run("cloudstack", *python_module("elbowroom.sandbox.cloud", file))
    url = f"http://127.0.0.1:{config.port}/client/api"
    await prepare(plane, client, url, key, secret)

    async def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", config.port)) == 0

    await plane.until("the simulated CloudStack", listens)
    return {"CLOUDSTACK_ENDPOINT": url, "CLOUDSTACK_KEY": key, "CLOUDSTACK_SECRET": secret}


async def prepare(plane: ControlPlane, client: Client, url: str, key: str, secret: str) -> None:
    """Store the credentials Secret, and the cluster-info ConfigMap that `kubeadm init` would."""
    for namespace in ("kube-system", "kube-public"):
        await client.apply(NAMESPACES, {"metadata": {"name": namespace}})
    keys = {"api-url": url, "api-key": key, "secret-key": secret}
    names = {"name": SECRET_NAME, "namespace": "kube-system"}
    data = {name: text.encode() for name, text in keys.items()}
    await client.apply(SECRETS, {"metadata": names, "data": data})
    cluster = plane.cluster_entry()
    config = {"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": cluster}]}
    names = {"name": "cluster-info", "namespace": "kube-public"}
    info = {"kubeconfig": yamltext.dump_all([config])}
    await client.apply(CONFIG_MAPS, {"metadata": names, "data": info})
