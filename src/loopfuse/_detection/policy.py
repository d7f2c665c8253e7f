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


class StepScore(NamedTuple):
    """The policy's input for one step. It does not depend on the thresholds that are tuned."""

    chance: float | None
    """That the step is redundant; ``None`` where it says nothing either way, as when waiting."""
    severity: Severity = Severity.NONE
    """Of the most severe rule hit."""
    kind: Kind | None = None
    inputs: Inputs | None = None
    """What the scorer was given, if it was asked. Training reads this."""


class PolicyState(msgspec.Struct, array_like=True):
    """The evidence and the nudges of the current turn. The counts are steps."""

    evidence: float = 0.0
    nudged_for: Kind | None = None
    since_first_nudge: int = 0
    since_nudge: int = 0
    calm: int = 0


Policy = Callable[[PolicyState, StepScore, Loops], Action]


def decide(state: PolicyState, score: StepScore, loops: Loops) -> Action:
    """Update the state with one step, and say what to do."""
    chance, severity, kind, _ = score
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
