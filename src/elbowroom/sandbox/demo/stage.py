"""What a chapter works with: a sandbox, commands that are echoed, and checks that can fail."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from elbowroom.cloudstack import transport
from elbowroom.cloudstack.client import CloudStackClient
from elbowroom.kube import yamltext
from elbowroom.kube.client import Client
from elbowroom.kube.meta import Json, Object
from elbowroom.kube.objects.cluster import EVENTS, Event
from elbowroom.kube.resource import Query, Resource
from elbowroom.sandbox import polling
from elbowroom.sandbox.cluster import Sandbox
from elbowroom.sandbox.errors import SandboxError
from elbowroom.sandbox.processes import python_module

T = TypeVar("T")
K = TypeVar("K", bound=Object)


class CheckFailed(Exception):
    pass


class Stage:
    def __init__(self, sandbox: Sandbox, client: Client, console: Console) -> None:
        self.sandbox = sandbox
        self.client = client
        self._console = console
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        self._console.print(Text(f"\n{self._steps}. {title}", style="bold"))

    def check(self, holds: object, text: str) -> None:
        if not holds:
            raise CheckFailed(text)
        self._console.print(Text.assemble(("   ok  ", "green"), text), soft_wrap=True)

    async def until(
        self, what: str, probe: Callable[[], Awaitable[T | None]], every: float = 0.05
    ) -> T:
        try:
            return await polling.until(what, probe, seconds=60, every=every)
        except polling.TimedOut as error:
            raise CheckFailed(str(error)) from error

    async def wait_for(
        self, resource: Resource[K], name: str, what: str, holds: Callable[[K], object]
    ) -> K:
        """Wait until `holds` is true of an object that is cluster-scoped or in `default`."""

        async def probe() -> K | None:
            found = await self.client.get(resource, name, "default" if resource.namespaced else "")
            return found if holds(found) else None

        return await self.until(f"{name} to {what}", probe)

    async def event(self, what: str, reason: str, about: str | None = None) -> Event:
        """Wait for an Event with this reason, on the object named `about` or on any object."""

        async def recorded() -> Event | None:
            events = (await self.client.list(Query(EVENTS, "default"))).items
            alike = (each for each in events if each.reason == reason)
            return next((x for x in alike if about in (None, x.involved_object.name)), None)

        return await self.until(what, recorded)

    @contextlib.asynccontextmanager
    async def cloud(self) -> AsyncIterator[CloudStackClient]:
        account = transport.Account.from_environment(self.sandbox.cloud, None)
        async with transport.connected(account) as send:
            yield CloudStackClient(account, send)

    def echo(self, *words: str) -> None:
        self._print(f"$ {shlex.join(words)}", "cyan")

    def show_apply(self, manifest: Json) -> None:
        self.echo("kubectl", "apply", "-f", "-")
        self._print(yamltext.dump_all([manifest]), "dim")

    async def apply(self, *manifests: Json, show: bool = True) -> None:
        if show:
            await self.kubectl("apply", "-f", "-", stdin=yamltext.dump_all(manifests))
        else:
            file = self.sandbox.layout.state / "manifests.yaml"
            file.write_text(yamltext.dump_all(manifests))
            await self.kubectl("apply", "-f", str(file))

    def save(self, name: str, manifest: Json) -> None:
        """Write a manifest to the folder in which the commands run."""
        (self.sandbox.layout.state / name).write_text(yamltext.dump_all([manifest]))

    async def kubectl(self, *arguments: str, stdin: str = "") -> None:
        self.echo("kubectl", *arguments)
        cache = f"--cache-dir={self.sandbox.layout.state / 'kubectl-cache'}"
        await self._run([str(self.sandbox.kubectl), cache, *arguments], stdin)

    async def elbowroom(self, *arguments: str, exits: int = 0, quiet: bool = False) -> str:
        if not quiet:
            self.echo("elbowroom", *arguments)
        return await self._run(python_module("elbowroom", *arguments), "", exits, quiet)

    async def _run(
        self, command: Sequence[str], stdin: str, exits: int = 0, quiet: bool = False
    ) -> str:
        self._print(stdin, "dim")
        layout = self.sandbox.layout
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=layout.state,
            env=os.environ | self.sandbox.cloud | {"KUBECONFIG": str(layout.kubeconfig)},
        )
        try:
            output = (await process.communicate(stdin.encode()))[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode != exits:
            raise SandboxError(f"{shlex.join(command)} failed: {output}")
        self._print("" if quiet else output, "")
        return output

    def _print(self, text: str, style: str) -> None:
        for line in text.splitlines():
            self._console.print(Text(f"   {line}".rstrip(), style=style), soft_wrap=True)
