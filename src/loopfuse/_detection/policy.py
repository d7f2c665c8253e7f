"""From step scores to actions: nudge first, leave room to recover, then stop.

The evidence is a one-sided CUSUM of each step's chance of being redundant. ``drain`` is its
reference value, and ``nudge_at`` and ``stop_at`` are its decision thresholds.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from loopfuse._detection.scorer import Inputs
from loopfuse.config import Loops
from loopfuse.rules import Severity
from loopfuse.verdict import Action, Kind

#: Steps between one nudge and the next.
_NUDGE_GAP = 6
#: Steps without suspicion after which an agent has recovered, and a nudge is forgotten.
_RECOVERY = 8
#: The share of the evidence that a wholly new user message drains.
_MESSAGE_DRAIN = 0.5


class StepScore(NamedTuple):
    """The policy's input for one step. It does not depend on the thresholds that are tuned."""

    chance: float | None
    """That the step is redundant; ``None`` where it says nothing either way, as when waiting."""
    severity: Severity = Severity.NONE
    """Of the most severe rule hit."""
    kind: Kind | None = None
    may_stop: bool = True
    """False where the step could be healthy work, whatever the evidence, so it is only nudged."""
    new_message: float = 0.0
    """How new the user message before the step is."""
    inputs: tuple[str, Inputs] | None = None
    """The forest that scored it, and what that was given. Training reads this."""
    excuse: str = ""
    """Why the scorer was not asked."""


class PolicyState(msgspec.Struct, array_like=True):
    """The evidence and the nudges of the current turn. The counts are steps."""

    evidence: float = 0.0
    nudged_for: Kind | None = None
    since_first_nudge: int = 0
    since_nudge: int = 0
    calm: int = 0
    lifted: bool = False
    """A user message has lifted a stop, which returns at once if the next step repeats the loop."""

    def lift(self, stopped_for: Kind | None, loops: Loops) -> None:
        self.lifted = stopped_for not in (Kind.BUDGET, Kind.CHANT)
        self.evidence = min(self.evidence, loops.nudge_at)


Policy = Callable[[PolicyState, StepScore, Loops], Action]


def decide(state: PolicyState, score: StepScore, loops: Loops) -> Action:
    """Update the state with one step, and say what to do."""
    chance, severity, kind, may_stop, new_message = score[:5]
    state.evidence *= 1 - _MESSAGE_DRAIN * new_message
    lifted, state.lifted = state.lifted, False
    state.since_nudge += 1
    state.since_first_nudge += 1
    rising = chance is not None and chance > loops.drain
    if chance is not None:
        # The cap lets an agent that recovers fall below the thresholds in a few steps.
        state.evidence = min(max(state.evidence + chance - loops.drain, 0), loops.stop_at + 1)
    if not severity and not (rising and state.evidence >= loops.nudge_at):
        state.calm += 1
        if state.calm >= _RECOVERY and state.evidence < loops.nudge_at:
            state.nudged_for = None
        return Action.CONTINUE

    state.calm = 0
    # A nudge about drift does not count as a warning about a loop, nor the other way round.
    warned = state.nudged_for is not None and (state.nudged_for is Kind.DRIFT) == (
        kind is Kind.DRIFT
    )
    due = severity == Severity.STOP_AFTER_NUDGE or (rising and state.evidence >= loops.stop_at)
    due = may_stop and (due or lifted)
    if loops.stop and (
        severity == Severity.STOP or (due and warned and state.since_first_nudge >= loops.patience)
    ):
        return Action.STOP
    if warned and state.since_nudge < _NUDGE_GAP:
        return Action.CONTINUE
    if not warned:
        state.since_first_nudge = 0
    state.nudged_for, state.since_nudge = kind, 0
    return Action.NUDGE
