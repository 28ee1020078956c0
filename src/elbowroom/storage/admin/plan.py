"""What a `disks` command will do, as shown to the user before it asks for consent."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import ParamSpec

P = ParamSpec("P")


@dataclass(frozen=True)
class CommandStep:
    text: str
    run: Callable[[], Awaitable[None]]


@dataclass
class CommandPlan:
    # Completes "This will ...".
    summary: str
    steps: list[CommandStep] = field(default_factory=list)
    # What is left alone, and why.
    notes: list[str] = field(default_factory=list)
    # No step runs while there is a blocker.
    blockers: list[str] = field(default_factory=list)
    if_empty: str = "nothing to do"

    def add(
        self, text: str, run: Callable[P, Awaitable[None]], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self.steps.append(CommandStep(text, partial(run, *args, **kwargs)))
