"""From evidence to action: nudge first, leave room to recover, then stop."""

from enum import IntEnum
from typing import NamedTuple

import msgspec

from loopfuse.loop_settings import Loops
from loopfuse.verdict import Action, Kind

#: Steps between one nudge and the next.
_NUDGE_GAP = 6
#: Steps without suspicion after which an agent has recovered, and a nudge is forgotten.
_RECOVERY = 8


class Rule(IntEnum):
    """What holds whatever the scorer says."""

    NONE = 0
    NUDGE = 1
    STOP_AFTER_NUDGE = 2
    STOP_NOW = 3


class Reading(NamedTuple):
    """What the layers made of one step. It does not depend on the thresholds that are tuned."""

    chance: float | None
    """That the step is redundant; ``None`` where it says nothing either way, as when waiting."""
    rule: Rule = Rule.NONE
    kind: Kind | None = None


class Standing(msgspec.Struct, array_like=True):
    """Where a session stands in the current turn."""

    evidence: float = 0.0
    nudged_for: Kind | None = None
    since_first_nudge: int = 0
    since_nudge: int = 0
    calm: int = 0


def decide(standing: Standing, reading: Reading, loops: Loops) -> Action:
    """Update the standing with one step, and say what to do."""
    chance, rule, kind = reading
    standing.since_nudge += 1
    standing.since_first_nudge += 1
    rising = chance is not None and chance > loops.drain
    if chance is not None:
        # The cap lets an agent that recovers get clear in a few steps.
        standing.evidence = min(max(standing.evidence + chance - loops.drain, 0), loops.stop_at + 1)
    if rule is Rule.NONE and not (rising and standing.evidence >= loops.nudge_at):
        standing.calm += 1
        if standing.calm >= _RECOVERY and standing.evidence < loops.nudge_at:
            standing.nudged_for = None
        return Action.CONTINUE

    standing.calm = 0
    # A word about drift is no warning about a loop, nor the other way round.
    warned = standing.nudged_for is not None and (standing.nudged_for is Kind.DRIFT) == (
        kind is Kind.DRIFT
    )
    due = rule is Rule.STOP_AFTER_NUDGE or (rising and standing.evidence >= loops.stop_at)
    if loops.stop and (
        rule is Rule.STOP_NOW or (due and warned and standing.since_first_nudge >= loops.patience)
    ):
        return Action.STOP
    if warned and standing.since_nudge < _NUDGE_GAP:
        return Action.CONTINUE
    if not warned:
        standing.since_first_nudge = 0
    standing.nudged_for, standing.since_nudge = kind, 0
    return Action.NUDGE
