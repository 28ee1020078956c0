"""A whole sandbox: the control plane, the simulated machines and the unchanged operator."""

import contextlib
import shlex
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from elbowroom.api.crds import all_crds
from elbowroom.sandbox.cloud import launch
from elbowroom.sandbox.control_plane import SERVICE_RANGE, ControlPlane
from elbowroom.sandbox.files import write_private
from elbowroom.sandbox.layout import SandboxLayout
from elbowroom.sandbox.processes import free_port, python_module


@dataclass(frozen=True)
class Sandbox:
    layout: SandboxLayout
    plane: ControlPlane
    operator_url: str
    # The simulated cloud's address and keys, as CLOUDSTACK_* variables.
    cloud: dict[str, str] = field(default_factory=dict)

    @property
    def kubectl(self) -> Path:
        return self.layout.state / "bin" / "kubectl"


@contextlib.asynccontextmanager
async def running(
    layout: SandboxLayout, binaries: Path, extender: bool = True, gates: Sequence[str] = ()
) -> AsyncIterator[Sandbox]:
    with layout.claimed():
        plane = ControlPlane(binaries, layout.state, layout.logs, gates)
        listen = f"127.0.0.1:{free_port()}"
        sandbox = Sandbox(layout, plane, f"http://{listen}")
        try:
            await plane.start(sandbox.operator_url if extender else None)
            plane.start_machines()
            async with plane.connect() as client:
                await plane.install(client, all_crds())
                flags = (
                    f"--kubeconfig={plane.kubeconfig}",
                    f"--listen={listen}",
                    # Before Kubernetes 1.33 no ServiceCIDR tells it.
                    f"--service-cidr={SERVICE_RANGE}",
                )
                plane.run("operator", *python_module("elbowroom", "operator", *flags))
                sandbox.cloud.update(await launch.start(plane, client, layout.state))
                await plane.until_controllers_run(client)
            await plane.until("the operator", lambda: is_leading(sandbox.operator_url))
            _write_user_files(sandbox)
            yield sandbox
        finally:
            plane.stop()


async def is_leading(operator_url: str) -> bool:
    try:
        async with aiohttp.request("GET", f"{operator_url}/metrics") as response:
            return "\nelbowroom_leader 1" in await response.text()
    except aiohttp.ClientError:
        return False


def _write_user_files(sandbox: Sandbox) -> None:
    layout = sandbox.layout
    # Only kubectl goes on the PATH: the download also holds a kubelet and kubeadm.
    sandbox.kubectl.parent.mkdir()
    sandbox.kubectl.symlink_to(sandbox.plane.binaries / "kubectl")
    exports = {
        "KUBECONFIG": shlex.quote(str(layout.kubeconfig)),
        "PATH": f'{shlex.quote(str(sandbox.kubectl.parent))}:"$PATH"',
        "ELBOWROOM_URL": sandbox.operator_url,
        **{name: shlex.quote(text) for name, text in sandbox.cloud.items()},
    }
    write_private(layout.env, "".join(f"export {name}={text}\n" for name, text in exports.items()))
    sandbox.plane.write_kubeconfig(layout.kubeconfig)
