"""The controller loop: it calls a reconciler for each queued key, and logs, counts and retries."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable

import prometheus_client
import structlog

from elbowroom.kube import errors, tasks
from elbowroom.kube.queue import WorkQueue

# Reconciles one key. Returns the seconds after which to requeue the key, or None. Raises to retry.
Reconcile = Callable[[str], Awaitable[float | None]]

_RUNS = prometheus_client.Counter(
    "controller_reconciles", "Reconciles, by result.", ["controller", "result"]
)
_DEPTH = prometheus_client.Gauge("controller_queue_depth", "Keys that await work.", ["controller"])

_BACKLOG_KEYS = 50
_BUSY_SHARE = 0.5
_RUNNING: set["Controller"] = set()

log = structlog.get_logger()


async def until_calm(every: float, longest: float) -> None:
    """Wait, for at most `longest` seconds, until no queue has a backlog and the CPU is not busy.

    This keeps background work from delaying podCIDRs, for the `blocks` and `new-node` benchmarks.
    """
    deadline = time.monotonic() + longest
    while time.monotonic() < deadline:
        used = time.process_time()
        await asyncio.sleep(every)
        busy = time.process_time() - used > every * _BUSY_SHARE
        if not busy and all(len(each.queue) < _BACKLOG_KEYS for each in _RUNNING):
            return


class Controller:
    def __init__(self, name: str, reconcile: Reconcile, *, workers: int = 1) -> None:
        self.queue = WorkQueue()
        self._name = name
        self._reconcile = reconcile
        self._workers = workers
        self._yielder = tasks.LoopYielder()
        self._runs = itertools.count(1)
        self._results = {each: _RUNS.labels(name, each) for each in ("done", "conflict", "error")}

    async def run(self) -> None:
        _DEPTH.labels(self._name).set_function(self.queue.__len__)
        _RUNNING.add(self)
        try:
            await tasks.first(*(self._work() for _ in range(self._workers)))
        finally:
            _RUNNING.remove(self)
            self.queue.close()
            _DEPTH.labels(self._name).set_function(lambda: 0)

    async def _work(self) -> None:
        while True:
            key = await self.queue.take()
            await self._yielder.wait()
            run = next(self._runs)
            # Each worker is a task, with a context of its own.
            structlog.contextvars.bind_contextvars(controller=self._name, key=key, run=run)
            result = await self._attempt(key)
            self._results[result].inc()
            if result == "done":
                self.queue.done(key)
            else:
                self.queue.failed(key)

    async def _attempt(self, key: str) -> str:
        try:
            if (requeue_after := await self._reconcile(key)) is not None:
                self.queue.add_after(key, requeue_after)
        except (errors.Conflict, errors.NotLeader) as error:
            log.debug("will try again", error=str(error))
            return "conflict"
        except errors.Failure as error:
            log.warning("reconcile failed", error=str(error))
            return "error"
        except Exception:
            log.exception("reconcile crashed")
            return "error"
        return "done"
