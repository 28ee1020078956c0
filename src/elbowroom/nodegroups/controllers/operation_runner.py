"""Runs a group's steps beside its reconciler, so that a slow one holds up no other."""

import asyncio
import time
from collections.abc import Callable, Collection

import structlog

from elbowroom.kube.backoff import Backoff
from elbowroom.kube.errors import Failure
from elbowroom.nodegroups.model.state import Progress, Step, StepResult

_RETRY = Backoff(0.5, 30)

log = structlog.get_logger()

_Key = tuple[str, bool]


class OperationRunner:
    def __init__(
        self, ended: Callable[[], None], monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._ended = ended
        self._monotonic = monotonic
        self._tasks: dict[_Key, asyncio.Task[None]] = {}
        self._outcomes: dict[_Key, StepResult] = {}
        # How often the step has failed in a row, and when it may run again.
        self._rests: dict[_Key, tuple[int, float]] = {}

    @property
    def progress(self) -> Progress:
        return Progress(frozenset(self._tasks), dict(self._outcomes))

    def dispatch(self, steps: Collection[Step], seen: Progress) -> float | None:
        """Starts the steps of a plan that knew of `seen`. Gives the wait of any that must rest."""
        wanted = {step.key: step.action for step in steps}
        for key, outcome in seen.outcomes.items():
            still_failing = outcome.error and wanted.get(key) == outcome.action
            if key not in seen.running and not still_failing:
                self._outcomes.pop(key, None)
                self._rests.pop(key, None)
        waits = []
        for step in steps:
            wait = self._rests.get(step.key, (0, 0.0))[1] - self._monotonic()
            if wait > 0:
                waits.append(wait)
            else:
                self._tasks[step.key] = asyncio.create_task(self._run(step))
        return min(waits, default=None)

    async def cancel(self) -> None:
        running = list(self._tasks.values())
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        self._tasks.clear()

    async def _run(self, step: Step) -> None:
        structlog.contextvars.bind_contextvars(step=step.action, node=step.node)
        error = None
        try:
            assert step.run
            await step.run()
            log.info("step done")
        except Failure as failure:
            log.warning("step failed", error=str(failure))
            error = failure
        except Exception as crash:
            log.exception("step crashed")
            error = Failure(f"{type(crash).__name__} in the operator: see its log")
        if error:
            failures = self._rests.get(step.key, (0, 0.0))[0] + 1
            self._rests[step.key] = failures, self._monotonic() + _RETRY.delay(failures)
        self._outcomes[step.key] = StepResult(step.action, error, step.targets)
        del self._tasks[step.key]
        self._ended()
