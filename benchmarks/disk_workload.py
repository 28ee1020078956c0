"""Bursts of pods with local volumes under the real scheduler, whichever driver makes them."""

import asyncio
import contextlib
import random
import ssl
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks import harness
from benchmarks.world import objects
from elbowroom.api.podrange import POD_RANGES
from elbowroom.kube import tasks
from elbowroom.kube.objects.node import ALL_NODES
from elbowroom.kube.objects.pod import PODS
from elbowroom.kube.objects.storage import CLAIMS
from elbowroom.kube.resource import Query
from elbowroom.sandbox import binaries, cluster, polling
from elbowroom.sandbox.layout import SandboxLayout
from elbowroom.sandbox.processes import free_port

GIB = 2**30
_QUIET_SECONDS = 30
# Beyond the target. The scheduler may leave a pod that did not fit alone for five minutes.
_GRACE_SECONDS = 600


def tight_burst():
    """Room for exactly 60 pods."""
    return [(10, 210), (10, 70)], [[20, 20]] * 60


def mixed_fill():
    """1,000 pods with one to three claims each, on disks that they fill to 90%."""
    dice = random.Random(1)
    pods = [dice.choices([1, 2, 5, 10, 20], k=dice.choice([1, 1, 2, 3])) for _ in range(1000)]
    unit = sum(map(sum, pods)) / 0.9 / (10 * 3 + 10 * 2 + 10)
    return [(10, round(3 * unit)), (10, round(2 * unit)), (10, round(unit))], pods


SCENARIOS = {"burst": (tight_burst, 60), "mixed": (mixed_fill, 600)}


@dataclass(frozen=True)
class Outcome:
    running: int
    waiting: int
    # Until the last pod that runs.
    seconds: float
    failed: float
    stranded: int
    retries: float
    # The time was up while a pod that waits still had room.
    cut_off: bool

    def __str__(self):
        total = f" of {self.running + self.waiting:,}" if self.waiting else ""
        return (
            f"{self.running:,}{total} run in {self.seconds:.1f} s; {self.failed:,.0f} failed"
            f" creates, {self.stranded} stranded, {self.retries:,.0f} retries"
            + ("; cut off at the time limit" if self.cut_off else "")
        )

    def ratio_to(self, other):
        """Times compare only for the same number of pods."""
        return self.seconds / other.seconds if self.running == other.running else None

    def is_faultless(self, limit):
        return self.seconds <= limit and not (self.waiting or self.failed or self.stranded)


async def scrape(url, **options):
    async with aiohttp.ClientSession() as session, session.get(url, **options) as response:
        return await response.text()


@contextlib.asynccontextmanager
async def empty_sandbox():
    with tempfile.TemporaryDirectory(prefix="elbowroom-bench-") as folder:
        async with (
            cluster.running(SandboxLayout(Path(folder)), await binaries.locate()) as sandbox,
            sandbox.plane.connect() as client,
        ):
            addresses = {"ipv4": {"cidr": "10.0.0.0/16"}}
            await client.create(POD_RANGES, {"metadata": {"name": "r"}, "spec": addresses})
            yield sandbox, client


def start_scheduler(plane, extenders):
    """Gives a function that counts its attempts."""
    port = free_port()
    plane.start_scheduler(
        extenders,
        "--bind-address=127.0.0.1",
        f"--secure-port={port}",
        f"--tls-cert-file={plane.serving.certificate}",
        f"--tls-private-key-file={plane.serving.key}",
        "--authorization-always-allow-paths=/metrics",
    )
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(plane.authority.pair.certificate)

    async def metrics():
        with contextlib.suppress(aiohttp.ClientConnectionError):
            return await scrape(f"https://127.0.0.1:{port}/metrics", ssl=trust)

    async def attempts():
        text = await polling.until("the scheduler", metrics)
        return harness.total(text, "scheduler_schedule_attempts_total")

    return attempts


async def until_untainted(client):
    async def untainted():
        return not any(node.spec.taints for node in (await client.list(ALL_NODES)).items)

    await polling.until("the nodes", untainted)


def claims_of(number, sizes):
    return {f"p{number}-{index}": gib for index, gib in enumerate(sizes)}


async def submit(client, pods, class_name="ssd"):
    """Makes the claims, and then the pods. Returns the time in between."""

    async def claims(numbered):
        for name, gib in claims_of(*numbered).items():
            await client.create(CLAIMS, objects.claim(name, "default", gib, class_name))

    async def pod(numbered):
        volumes = [
            {"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}}
            for index, name in enumerate(claims_of(*numbered))
        ]
        spec = {"containers": [{"name": "app", "image": "example.test/app:1"}], "volumes": volumes}
        names = {"name": f"p{numbered[0]}", "namespace": "default"}
        await client.create(PODS, {"metadata": names, "spec": spec})

    await tasks.for_each(enumerate(pods), claims, 32)
    began = time.monotonic()
    await tasks.for_each(enumerate(pods), pod, 32)
    return began


async def place(client, pods, limit, driver):
    """Until all pods run, or the time is up, or the driver has no room for any that waits."""
    query, seconds = Query(PODS, "default"), limit + _GRACE_SECONDS
    version, earlier = await client.latest_version(query), await driver.attempts()
    began = await submit(client, pods, driver.class_name)
    running, last = set(), time.monotonic()

    async def follow():
        nonlocal last
        async with contextlib.aclosing(harness.changes(client, query, version, seconds)) as changes:
            async for change in changes:
                if change.object.status.phase == "Running" and change.object.name not in running:
                    running.add(change.object.name)
                    last = time.monotonic()
                    if len(running) == len(pods):
                        return

    def waiting():
        return [claims_of(*each) for each in enumerate(pods) if f"p{each[0]}" not in running]

    async def stuck():
        while time.monotonic() - last < _QUIET_SECONDS or await driver.has_room(waiting()):
            await asyncio.sleep(5)

    await tasks.first(follow(), stuck())
    made = await driver.volumes()
    stranded = sum(name in made for claims in waiting() for name in claims)
    retries = await driver.attempts() - earlier - len(running)
    failed = await driver.failed_creates()
    cut_off = bool(waiting()) and await driver.has_room(waiting())
    return Outcome(len(running), len(waiting()), last - began, failed, stranded, retries, cut_off)
