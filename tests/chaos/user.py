import asyncio

from tests.chaos.checker.api import PATHS, Unavailable


class User:
    """Repeats each request until it has landed."""

    def __init__(self, api):
        self._api = api

    async def create(self, kind, body):
        return await self.insist("POST", PATHS[kind], body, again=409)

    async def delete(self, kind, name):
        return await self.insist("DELETE", f"{PATHS[kind]}/{name}", again=404)

    async def patch(self, kind, name, spec):
        return await self.insist("PATCH", f"{PATHS[kind]}/{name}", {"spec": spec})

    async def insist(self, method, path, body=None, again=None):
        """The reply. `again` is the status for a request that has landed before."""
        while True:
            try:
                status, reply = await self._api.call(method, path, body)
            except Unavailable:
                status, reply = None, {}
            if status and (status < 300 or status == again):
                return reply
            # A move leaves its claim Lost for a moment, and only a Bound one can be expanded.
            not_bound = status == 422 and "for bound claims" in reply["message"]
            # A server that is starting refuses what it cannot judge yet.
            if status not in (None, 403, 404) and not not_bound:
                raise AssertionError(f"{method} {path}: {reply['message']}")
            await asyncio.sleep(0.3)
