"""Drift from the goal.

Distance from the goal is not enough, since necessary detours and batch work are as far from it. A
detour is forced by failures and batch work keeps to one pattern, while drift succeeds at every step
and keeps doing something new.
"""

import msgspec
import numpy as np

from loopfuse._detection.fingerprint import ParsedStep
from loopfuse._detection.novelty import Novelty
from loopfuse._detection.shingles import ACTION, HASH, REPLY, Shingles, among
from loopfuse.rules import RuleHit, Severity
from loopfuse.verdict import Kind

#: Every nth step of a stretch is embedded.
_SAMPLE_EVERY = 2
#: Closeness to the goal (0 unrelated, 1 a paraphrase) of a step that serves it.
_ON_GOAL = 0.5
_MOST_MENTIONS = 2
_FEW_WORDS = 3


class DriftState(msgspec.Struct, array_like=True):
    """A stretch of steps in which nothing failed and the goal was hardly mentioned.

    ``strict`` is the setting ``drift = "stop"``, for tasks that are too short to need detours.
    """

    steps: int = 0
    mentions: int = 0
    new_action: float = 0.0
    """Summed over the steps."""
    samples: int = 0
    closeness: float = 0.0
    """To the goal, summed over the samples."""

    def wants_sample(self, strict: bool) -> bool:
        wanders = self.new_action > (0.3 if strict else 0.5) * self.steps
        return wanders and self.steps > 1 and self.steps % _SAMPLE_EVERY == 0

    def hit(self, strict: bool) -> RuleHit | None:
        far = self.closeness < (0.2 if strict else 0.14) * self.samples
        if not (far and self.steps >= (8 if strict else 10) and self.samples >= 3):
            return None
        severity = Severity.STOP_AFTER_NUDGE if strict else Severity.NUDGE
        return RuleHit(severity, kind=Kind.DRIFT, count=self.steps)


def follow(stretch: DriftState, step: ParsedStep, new: Novelty, topic: Shingles) -> DriftState:
    """Extend the stretch by a step, or end it."""
    words = step.shingles[: step.sizes[ACTION] + step.sizes[REPLY] * bool(step.calls)] & HASH
    stretch.mentions += int(np.count_nonzero(among(words, topic)))
    if step.failed or stretch.mentions > _MOST_MENTIONS:
        return DriftState()
    stretch.steps += 1
    # An action of only a tool and one name is an item of a batch, however new the name.
    stretch.new_action += new.new_action * (step.sizes[ACTION] > _FEW_WORDS)
    return stretch


def add_sample(stretch: DriftState, closeness: float) -> DriftState:
    if closeness > _ON_GOAL:
        return DriftState()
    stretch.samples += 1
    stretch.closeness += closeness
    return stretch
