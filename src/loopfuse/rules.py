"""The interface of rules: checks that nudge or stop an agent whatever the scorer says."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from loopfuse.step import Step
from loopfuse.verdict import Kind

__all__ = ["PastStep", "Rule", "RuleHit", "Severity", "StepContext"]


class Severity(IntEnum):
    NONE = 0
    NUDGE = 1
    STOP_AFTER_NUDGE = 2
    """Nudge, and stop if the rule still holds after ``patience`` more steps."""
    STOP = 3


@dataclass(frozen=True, slots=True)
class RuleHit:
    """A rule's objection to a step."""

    severity: Severity
    reason: str = ""
    """For ``Verdict.reason``, which is logged: leave transcript text out of it."""
    nudge: str = ""
    """What to tell the model, in place of the template for ``kind``."""
    kind: Kind | None = Kind.CUSTOM
    """``None`` takes the kind of loop that the step looks like."""
    count: int = 0
    """How many steps are involved."""


class PastStep(Protocol):
    """What a session remembers of a step."""

    number: int
    time: float | None
    action: int
    result: int
    """Hashes, which are equal for the same calls and for the same results."""
    said: str
    tried: str
    got: str
    """Short excerpts of the reply, the arguments and the results."""
    failed: bool
    empty: bool

    @property
    def tools(self) -> list[str]: ...


@dataclass(frozen=True, slots=True)
class StepContext:
    """What a rule is given."""

    step: Step
    history: Sequence[PastStep]
    """The latest steps of this turn, oldest first, ending with this one."""
    signals: Mapping[str, float]
    """As in ``Verdict.signals``."""
    excused: bool
    """The step waits, is a repeat that the user asked for, or calls only exempt tools."""


Rule = Callable[[StepContext], RuleHit | None]
