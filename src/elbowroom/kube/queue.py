"""The work queue of a controller, with delays and a backoff for each key."""

import asyncio

from elbowroom.kube.backoff import Backoff

DEFAULT_BACKOFF = Backoff(0.05, 30)


class WorkQueue:
    """First in, first out. A key is queued at most once, and goes to one worker at a time."""

    def __init__(self, backoff: Backoff = DEFAULT_BACKOFF) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self._backoff = backoff
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._dirty: set[str] = set()
        self._processing: set[str] = set()
        self._timers: dict[str, tuple[float, asyncio.Handle]] = {}
        self._failures: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._dirty)

    def add(self, key: str) -> None:
        if key not in self._dirty:
            self._dirty.add(key)
            self.idle.clear()
            if key not in self._processing:
                self._ready.put_nowait(key)

    def add_after(self, key: str, seconds: float) -> None:
        """Add the key after a delay. The earliest delay wins, and taking the key cancels it."""
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds
        if key not in self._timers or due < self._timers[key][0]:
            self._cancel_timer(key)
            self._timers[key] = due, loop.call_at(due, self.add, key)

    async def take(self) -> str:
        key = await self._ready.get()
        self._dirty.remove(key)
        self._processing.add(key)
        self._cancel_timer(key)
        return key

    def done(self, key: str) -> None:
        self._failures.pop(key, None)
        self._release(key)

    def failed(self, key: str) -> None:
        """Requeue the key after a delay that doubles with each consecutive failure."""
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add_after(key, self._backoff.delay(failures))
        self._release(key)

    def close(self) -> None:
        for key in list(self._timers):
            self._cancel_timer(key)

    def _release(self, key: str) -> None:
        self._processing.remove(key)
        if key in self._dirty:
            self._ready.put_nowait(key)
        elif not self._dirty and not self._processing:
            self.idle.set()

    def _cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer[1].cancel()
