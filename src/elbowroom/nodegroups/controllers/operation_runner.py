"""Runs a group's steps in the background, with backoff, so that a slow one delays no other."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection

import structlog

from elbowroom.kube.backoff import Backoff
from elbowroom.kube.errors import Failure
from elbowroom.nodegroups.model.state import InProgress
from elbowroom.nodegroups.providers.base import Progress, Step, StepKey, StepResult

_RETRY = Backoff(0.5, 30)

log = structlog.get_logger()

Execute = Callable[[Step], Awaitable[None]]


class OperationRunner:
    def __init__(
        self, on_step_end: Callable[[], None], monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_step_end = on_step_end
        self._monotonic = monotonic
        self._tasks: dict[StepKey, asyncio.Task[None]] = {}
        self._results: dict[StepKey, StepResult] = {}
        # How many times in a row each step has failed, and when it may run again.
        self._backoffs: dict[StepKey, tuple[int, float]] = {}

    @property
    def progress(self) -> Progress:
        return Progress(frozenset(self._tasks), dict(self._results))

    def dispatch(self, steps: Collection[Step], seen: Progress, execute: Execute) -> float | None:
        """Start each step that is not in backoff, and drop the results that the plan has `seen`.

        Return the seconds until the first backoff ends.
        """
        wanted = {step.key: step.action for step in steps}
        for key, result in seen.results.items():
            still_failing = result.error and wanted.get(key) == result.action
            if key not in seen.running and not still_failing:
                self._results.pop(key, None)
                self._backoffs.pop(key, None)
        waits = []
        for step in steps:
            wait = self._backoffs.get(step.key, (0, 0.0))[1] - self._monotonic()
            if wait > 0:
                waits.append(wait)
            else:
                self._tasks[step.key] = asyncio.create_task(self._run(step, execute))
        return min(waits, default=None)

    def end_backoff(self, action: str) -> None:
        """Let the failed steps with this action run again at once."""
        for key, result in self._results.items():
            if result.action == action:
                self._backoffs.pop(key, None)

    async def cancel(self) -> None:
        running = list(self._tasks.values())
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        self._tasks.clear()

    async def _run(self, step: Step, execute: Execute) -> None:
        structlog.contextvars.bind_contextvars(step=step.action, node=step.node)
        error: Failure | None = None
        try:
            await execute(step)
            log.info("step done")
        except InProgress as wait:
            error = wait
        except Failure as failure:
            log.warning("step failed", error=str(failure))
            error = failure
        except Exception as crash:
            log.exception("step crashed")
            error = Failure(f"{type(crash).__name__} in the operator: see its log")
        if error:
            failures = self._backoffs.get(step.key, (0, 0.0))[0] + 1
            self._backoffs[step.key] = failures, self._monotonic() + _RETRY.delay(failures)
        self._results[step.key] = StepResult(step.action, error, step.targets)
        del self._tasks[step.key]
        self._on_step_end()
