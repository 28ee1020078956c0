from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class CommandStep:
    text: str
    act: Callable[[], Awaitable[None]]


@dataclass
class CommandPlan:
    # Completes "This will ...".
    question: str
    steps: list[CommandStep] = field(default_factory=list)
    # What is left alone, and why.
    notes: list[str] = field(default_factory=list)
    # While there is one of these, nothing is done.
    blockers: list[str] = field(default_factory=list)
