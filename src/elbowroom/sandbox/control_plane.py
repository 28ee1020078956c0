"""The real etcd, API server, controller manager and scheduler, on loopback."""

import base64
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from elbowroom.kube import meta, yamltext
from elbowroom.kube.client import Client, connect
from elbowroom.kube.credentials import Credentials
from elbowroom.kube.meta import Json
from elbowroom.kube.objects.cluster import CRDS, NAMESPACES, SERVICE_ACCOUNTS
from elbowroom.sandbox import pki, polling
from elbowroom.sandbox.errors import SandboxError
from elbowroom.sandbox.files import write_private
from elbowroom.sandbox.processes import Process, free_port, python_module

SERVICE_RANGE = "10.96.0.0/16"
MANAGER = "elbowroom-sandbox"

_UNTHROTTLED = 100_000
# Simulated machines send no heartbeats, which at thousands of nodes would use up the host.
_NEVER = "87600h"


def extender(operator_url: str) -> Json:
    return {
        "urlPrefix": f"{operator_url}/scheduler",
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "weight": 1,
        "nodeCacheCapable": True,
        "httpTimeout": "5s",
        "ignorable": True,
    }


class ControlPlane:
    """Keeps its data and credentials in `state`, and what the programs print in `logs`."""

    def __init__(self, binaries: Path, state: Path, logs: Path, gates: Sequence[str] = ()) -> None:
        """`gates` are feature gates to turn on in all three Kubernetes programs."""
        self.binaries = binaries
        self._gates = [f"--feature-gates={each}=true" for each in gates]
        self.logs = logs
        self.kubeconfig = state / "admin.kubeconfig"
        self.port = 0
        self.processes: dict[str, Process] = {}
        self._state = state
        for folder in (state, logs):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.authority = pki.Authority(state, "cluster-ca")
        self.serving = self.authority.issue("kube-apiserver")
        self._token = secrets.token_urlsafe(32)
        self._signing_key = pki.write_signing_key(state / "service-accounts.key")

    async def start(self, extender_url: str | None = None) -> None:
        await self.start_api_server()
        self.start_controller_manager()
        self.start_scheduler([extender(extender_url)] if extender_url else [])

    async def start_api_server(self, *flags: str) -> None:
        for attempts_left in (2, 1, 0):
            try:
                await self._start_api_server(flags)
                return
            except SandboxError:
                # Another program can take a port between our probe and our bind.
                logs = (each.log.read_text(errors="replace") for each in self.processes.values())
                clash = any("address already in use" in text for text in logs)
                self.stop()
                if not (clash and attempts_left):
                    raise

    def start_controller_manager(self, *flags: str) -> Process:
        return self.run(
            "kube-controller-manager",
            self.binaries / "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--kube-api-qps={_UNTHROTTLED}",
            f"--kube-api-burst={_UNTHROTTLED}",
            f"--node-monitor-grace-period={_NEVER}",
            f"--node-startup-grace-period={_NEVER}",
            f"--service-account-private-key-file={self._signing_key}",
            f"--root-ca-file={self.authority.pair.certificate}",
            f"--flex-volume-plugin-dir={self._state / 'flexvolume'}",
            *self._gates,
            *flags,
        )

    def start_scheduler(
        self, extenders: Sequence[Json] = (), *flags: str, throttled: bool = False
    ) -> Process:
        limits = {} if throttled else {"qps": _UNTHROTTLED, "burst": _UNTHROTTLED}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "extenders": list(extenders),
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), **limits},
        }
        file = write_private(self._state / "scheduler.yaml", yamltext.dump_all([config]))
        program = self.binaries / "kube-scheduler"
        flags = (f"--config={file}", "--secure-port=0", *self._gates, *flags)
        return self.run("kube-scheduler", program, *flags)

    def start_machines(self) -> Process:
        return self.run("machines", *python_module("elbowroom.sandbox.machines", self._state))

    def run(self, name: str, *command: str | Path) -> Process:
        """Start a process that stops with the control plane, in place of any of that name."""
        if name in self.processes:
            self.processes[name].kill()
        process = self.processes[name] = Process(name, command, self.logs)
        process.start()
        return process

    def stop(self) -> None:
        """Kill all processes. The data is thrown away, and a graceful stop takes a minute."""
        while self.processes:
            self.processes.popitem()[1].kill()

    def connect(self) -> AbstractAsyncContextManager[Client]:
        return connect(Credentials(self.kubeconfig), MANAGER)

    def cluster_entry(self, port: int = 0) -> Json:
        """Return the `cluster` section of a kubeconfig."""
        ca = base64.b64encode(self.authority.pair.certificate.read_bytes()).decode()
        server = f"https://127.0.0.1:{port or self.port}"
        return {"server": server, "certificate-authority-data": ca}

    def write_kubeconfig(self, path: Path, user: Json | None = None, port: int = 0) -> Path:
        """Write a kubeconfig, by default for the administrator and the API server's own port."""
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": MANAGER,
            "clusters": [{"name": MANAGER, "cluster": self.cluster_entry(port)}],
            "users": [{"name": MANAGER, "user": {"token": self._token} | (user or {})}],
            "contexts": [{"name": MANAGER, "context": {"cluster": MANAGER, "user": MANAGER}}],
        }
        return write_private(path, yamltext.dump_all([config]))

    async def until(self, what: str, probe: Callable[[], Awaitable[object]]) -> None:
        """Wait for the probe, and fail at once if one of the processes has exited."""

        async def checked() -> object:
            for process in self.processes.values():
                process.check()
            return await probe()

        await polling.until(what, checked, seconds=120, every=0.1, slowest=0.25)

    async def until_serving(self, client: Client) -> None:
        async def serving() -> object:
            return await client.is_ready() and await client.find(NAMESPACES, "default")

        await self.until("the API server", serving)

    async def until_controllers_run(self, client: Client) -> None:
        """Wait for the default ServiceAccount, without which the API server refuses pods."""
        account = partial(client.find, SERVICE_ACCOUNTS, "default", "default")
        await self.until("the controller manager", account)

    async def install(self, client: Client, crds: Iterable[Json]) -> None:
        names = [(await client.apply(CRDS, crd)).name for crd in crds]

        async def established() -> bool:
            found = [await client.get(CRDS, name) for name in names]
            states = [meta.find_condition(each.status.conditions, "Established") for each in found]
            return all(state and state.status == "True" for state in states)

        await self.until("the CRDs", established)

    async def _start_api_server(self, flags: Sequence[str]) -> None:
        self.port = free_port()
        self.write_kubeconfig(self.kubeconfig)
        tokens = f"{self._token},admin,admin,system:masters\n"
        # etcd trusts a CA of its own, so that no user's certificate opens it.
        etcd_authority = pki.Authority(self._state, "etcd-ca")
        etcd_pair = etcd_authority.issue("etcd")
        etcd_url = self._start_etcd(etcd_authority, etcd_pair)
        self.run(
            "kube-apiserver",
            self.binaries / "kube-apiserver",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--etcd-servers={etcd_url}",
            f"--etcd-cafile={etcd_authority.pair.certificate}",
            f"--etcd-certfile={etcd_pair.certificate}",
            f"--etcd-keyfile={etcd_pair.key}",
            f"--tls-cert-file={self.serving.certificate}",
            f"--tls-private-key-file={self.serving.key}",
            f"--client-ca-file={self.authority.pair.certificate}",
            f"--token-auth-file={write_private(self._state / 'tokens.csv', tokens)}",
            "--authorization-mode=Node,RBAC",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--kubelet-preferred-address-types=InternalIP",
            "--allow-privileged",
            "--enable-bootstrap-token-auth",
            *self._gates,
            *flags,
        )
        async with self.connect() as client:
            await self.until_serving(client)

    def _start_etcd(self, authority: pki.Authority, pair: pki.KeyPairFiles) -> str:
        url, peer_url = (f"https://127.0.0.1:{free_port()}" for _ in range(2))
        tls = {
            "cert-file": pair.certificate,
            "key-file": pair.key,
            "trusted-ca-file": authority.pair.certificate,
            "client-cert-auth": "true",
        }
        self.run(
            "etcd",
            self.binaries / "etcd",
            f"--data-dir={self._state / f'etcd-{self.port}'}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            *(f"--{side}{flag}={value}" for side in ("", "peer-") for flag, value in tls.items()),
            "--logger=zap",
            "--unsafe-no-fsync",
        )
        return url
