"""An administrator who moves claims, and sometimes cancels a move."""

from tests.chaos import manifests
from tests.chaos.checker.world import DATABASE, at

_MOST_MOVES = 3


class Moves:
    """A step that is not possible returns False."""

    def __init__(self, user, storage, chance, numbers, done):
        # By move, until a look has shown its end: its app.
        self.apps = {}
        self._seen = set()
        self._ended = []
        self._user = user
        self._storage = storage
        self._chance = chance
        self._numbers = numbers
        self._done = done

    def note(self, world):
        for name in list(self.apps):
            move = world.api["moves"].get(name)
            phase = at(move, "status.phase") if move else "cancelled"
            if phase in ("Succeeded", "Failed") or (not move and name in self._seen):
                reason = f", {move['status']['conditions'][0]['reason']}" if move else ""
                self._done[f"move ended: {phase}{reason}"] += 1
                self._ended.append(name)
                del self.apps[name]
            elif move:
                self._seen.add(name)

    async def move_claim(self):
        while self._ended:
            await self._user.delete("moves", self._ended.pop())
        # The database is left to its group, or these moves would do the work of its rolls.
        written = (name for name in self._storage.claims if name in self._storage.written)
        claims = [name for name in written if not name.startswith(DATABASE)]
        if not claims or len(self.apps) >= _MOST_MOVES:
            return False
        claim, name = self._chance.choice(claims), f"move-{next(self._numbers)}"
        self.apps[name] = claim.rpartition("-")[0]
        body = manifests.ours("VolumeMove", name, namespace="default", claims=[claim])
        return await self._user.create("moves", body)

    async def cancel_move(self):
        names = [name for name in self.apps if name in self._seen]
        return bool(names) and await self._user.delete("moves", self._chance.choice(names))
