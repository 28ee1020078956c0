import json
import signal

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from elbowroom.sandbox.cluster import is_leading
from elbowroom.sandbox.processes import Process, free_port, python_module
from tests.support.waiting import eventually


class Operator(Process):
    """`elbowroom operator`, as a process of its own."""

    def __init__(self, kubeconfig, logs, *flags, environment=None, port=None):
        port = self.port = port or free_port()
        self.url = f"http://127.0.0.1:{port}"
        flags = (f"--kubeconfig={kubeconfig}", f"--listen=127.0.0.1:{port}", *flags)
        command = python_module("elbowroom", "operator", *flags)
        super().__init__(f"operator-{port}", command, logs, environment)

    async def get(self, path):
        """Return the status and the text. The status is 0 while nothing listens."""
        try:
            async with aiohttp.request("GET", self.url + path) as response:
                return response.status, await response.text()
        except aiohttp.ClientConnectionError:
            self.check()
            return 0, ""

    async def metric(self, name, **labels):
        _, text = await self.get("/metrics")
        samples = (
            each for family in text_string_to_metric_families(text) for each in family.samples
        )
        matching = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return next((sample.value for sample in matching), None)

    async def until_ready(self):
        async def ready():
            return (await self.get("/readyz"))[0] == 200

        await eventually(ready)
        return self

    async def until_leading(self):
        await self.until_ready()
        await eventually(lambda: is_leading(self.url))
        return self

    async def stop(self):
        self.signal(signal.SIGTERM)
        await eventually(lambda: self.exit_code is not None)
        return self.exit_code

    def logged(self, message=None):
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]
        return [line for line in lines if message in (None, line["message"])]
