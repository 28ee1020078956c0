import contextlib
import json

from elbowroom.api.leadership import LEASE_NAME
from elbowroom.kube import errors
from elbowroom.kube.meta import Object
from elbowroom.kube.objects.cluster import EVENTS, LEASES
from elbowroom.kube.resource import Query
from tests.support import commands
from tests.support.forking import ForkedOperator
from tests.support.waiting import eventually


class Cluster:
    """One test's use of a real API server. Its objects are deleted before the next test."""

    def __init__(self, plane, client, folder):
        self.plane = plane
        self.client = client
        self.folder = folder
        self.operators = []
        self._made = []
        self._wiped = [Query(LEASES, name=LEASE_NAME), Query(EVENTS)]

    async def create(self, resource, body):
        made = await self.client.create(resource, body)
        self._made.append((resource, made))
        return made

    def wipe_afterwards(self, *queries):
        """Also delete these queries' objects, which the test does not make through `create`."""
        self._wiped += queries

    async def all(self, resource, namespace=""):
        return (await self.client.list(Query(resource, namespace))).items

    async def until(self, resource, name, holds, namespace="", seconds=60):
        """Wait until the object exists and `holds` accepts it, and return it."""
        seen = []

        async def accepted():
            seen[:] = [await self.client.find(resource, name, namespace)]
            return seen[0] if seen[0] and holds(seen[0]) else None

        try:
            return await eventually(accepted, f"{resource.kind} {name}", seconds)
        except errors.Failure as error:
            raise AssertionError(f"{error}; last seen: {seen}") from None

    async def until_gone(self, resource, name, namespace="", seconds=60):
        async def gone():
            return await self.client.find(resource, name, namespace) is None

        await eventually(gone, f"{resource.kind} {name} to go", seconds)

    async def event(self, name, reason, containing=""):
        """Wait for an Event on the object of that name, and return it."""

        async def found():
            for each in await self.all(EVENTS):
                about = (each.involved_object.name, each.reason)
                if about == (name, reason) and containing in each.message:
                    return each
            return None

        return await eventually(found, f"an Event {reason} on {name} that says {containing!r}")

    def start_operator(self, *flags, kubeconfig=None, waits=None):
        operator = ForkedOperator(
            kubeconfig or self.plane.kubeconfig, self.folder, *flags, waits=waits
        )
        self.operators.append(operator)
        operator.start()
        return operator

    async def kubectl(self, *arguments, stdin=""):
        return await commands.run(
            self.plane.binaries / "kubectl",
            f"--kubeconfig={self.plane.kubeconfig}",
            f"--cache-dir={self.folder / 'kubectl-cache'}",
            *arguments,
            stdin=stdin if isinstance(stdin, str) else json.dumps(stdin),
        )

    async def kubeconfig_of(self, service_account):
        token = await self.kubectl("create", "token", service_account, "-n", "kube-system")
        return self.plane.write_kubeconfig(
            self.folder / service_account, {"token": token.out.strip()}
        )

    async def elbowroom(self, *arguments, **options):
        env = {"KUBECONFIG": str(self.plane.kubeconfig)}
        return await commands.elbowroom(*arguments, env=env, **options)

    async def clear(self):
        for operator in self.operators:
            operator.kill()
            # pytest shows this only for a test that failed.
            print(f"--- {operator.name}\n{operator.log.read_text()[-6000:]}")
        for query in self._wiped:
            with contextlib.suppress(errors.NotFound):
                self._made += [(query.resource, x) for x in (await self.client.list(query)).items]
        for resource, item in reversed(self._made):
            await self._remove(resource.viewed_as(Object), item)
        crashes = [x for each in self.operators for x in each.log.read_text().splitlines()]
        tracebacks = [line for line in crashes if "Traceback" in line]
        assert not tracebacks, tracebacks[0]

    async def _remove(self, resource, item):
        await self.client.delete(resource, item, grace_seconds=0)
        with contextlib.suppress(errors.NotFound, errors.Conflict):
            await self.client.patch(resource, item, {"metadata": {"finalizers": None}})
