"""Runs a kubeconfig's credential plugin as client-go does."""

import asyncio
import math
import os
import shutil
from asyncio.subprocess import DEVNULL, PIPE
from datetime import UTC, datetime

import msgspec

from elbowroom.kube import documents, meta
from elbowroom.kube.errors import BadInput
from elbowroom.kube.kubeconfig import ExecConfig, KubeconfigCluster
from elbowroom.kube.meta import Json

_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"
_GO_ZERO_TIME = datetime.min.replace(tzinfo=UTC)


class ExecCredentialStatus(meta.Struct):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None

    @property
    def expires_at(self) -> float:
        expiry = self.expiration_timestamp
        return math.inf if expiry is None or expiry == _GO_ZERO_TIME else expiry.timestamp()


class _ExecCredential(meta.Struct):
    api_version: str = ""
    status: ExecCredentialStatus = msgspec.field(default_factory=ExecCredentialStatus)


async def run(
    plugin: ExecConfig, cluster: KubeconfigCluster, authorities: bytes | None
) -> ExecCredentialStatus:
    """Run the plugin and return its credentials. It shares our stderr, so the user sees prompts."""
    name = f"the credential plugin {plugin.command}"
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise BadInput(f"{name} has interactiveMode Always, and standard input is not a terminal")
    spec: Json = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authorities)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    environment = os.environ | {each.name: each.value for each in plugin.env}
    environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    # Look the command up on our own PATH, not on one that the plugin's `env` sets.
    program = plugin.command if os.sep in plugin.command else shutil.which(plugin.command)
    if not program or not os.path.lexists(program):
        hint = "".join(filter(str.isprintable, " ".join(plugin.install_hint.split())))
        raise BadInput(f"{name} is not installed" + (f". {hint}" if hint else ""))
    stdin = None if interactive else DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            program, *plugin.args, stdin=stdin, stdout=PIPE, env=environment
        )
    except (OSError, ValueError) as error:
        raise BadInput(f"{name} cannot start: {error}") from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise BadInput(f"{name} failed with exit code {process.returncode}")
    return _parse_status(output, plugin.api_version, name)


def _cluster_info(cluster: KubeconfigCluster, authorities: bytes | None) -> Json:
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": authorities,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {each.name: each.extension for each in cluster.extensions}
    given = {key: value for key, value in fields.items() if value}
    return given | {"config": extensions.get(_CLUSTER_EXTENSION)}


def _parse_status(output: bytes, api_version: str, name: str) -> ExecCredentialStatus:
    """Parse and check the plugin's output. No error quotes the output, which may hold a token."""
    try:
        reply = meta.convert(documents.parse(output)[0], _ExecCredential)
    except (BadInput, IndexError, msgspec.ValidationError):
        raise BadInput(f"{name} did not print an ExecCredential") from None
    if reply.api_version != api_version:
        printed = f"{name} printed apiVersion {reply.api_version!r}"
        raise BadInput(f"{printed}, and the kubeconfig asks for {api_version!r}")
    status = reply.status
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise BadInput(f"{name} printed only one of a client certificate and its key")
    if not (status.token or status.client_certificate_data):
        raise BadInput(f"{name} printed neither a token nor a client certificate")
    return status
