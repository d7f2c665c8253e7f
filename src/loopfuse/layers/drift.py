"""Wandering from the goal.

Distance from the goal is not enough: necessary detours and batch work are as far from it. A detour
is forced by failures, and batch work keeps to its pattern, while drift is easy and always new.
"""

import msgspec
import numpy as np

from loopfuse.layers.fingerprint import Seen
from loopfuse.layers.marks import ACTION, HASH, REPLY, Marks, among

#: How often a step of a stretch is embedded.
_SAMPLE_EVERY = 2
#: Closeness to the goal (0 unrelated, 1 a paraphrase) of a step that serves it.
_ON_GOAL = 0.5
_MOST_MENTIONS = 2
_FEW_WORDS = 3


class Stray(msgspec.Struct, array_like=True):
    """A stretch of steps in which nothing failed and the goal was hardly mentioned."""

    steps: int = 0
    mentions: int = 0
    new_action: float = 0.0
    samples: int = 0
    closeness: float = 0.0
    """Like ``new_action``, a sum."""

    def wants_sample(self, *, keen: bool) -> bool:
        wanders = self.new_action > (0.3 if keen else 0.5) * self.steps
        return wanders and self.steps > 1 and self.steps % _SAMPLE_EVERY == 0

    def is_drift(self, *, keen: bool) -> bool:
        """``keen`` is for agents whose tasks are too short to need detours."""
        far = self.closeness < (0.2 if keen else 0.14) * self.samples
        return far and self.steps >= (8 if keen else 10) and self.samples >= 3


def follow(stray: Stray, seen: Seen, new_action: float, topic: Marks) -> Stray:
    """Extend the stretch by a step, or end it."""
    if seen.print.failed:
        return Stray()
    words = seen.marks[: seen.sizes[ACTION] + seen.sizes[REPLY] * bool(seen.print.calls)] & HASH
    mentions = stray.mentions + int(np.count_nonzero(among(words, topic)))
    if mentions > _MOST_MENTIONS:
        return Stray()
    stray.steps += 1
    stray.mentions = mentions
    # A tool and one name is an item of a batch, however new the name.
    stray.new_action += new_action * (seen.sizes[ACTION] > _FEW_WORDS)
    return stray


def sample(stray: Stray, closeness: float) -> Stray:
    if closeness > _ON_GOAL:
        return Stray()
    stray.samples += 1
    stray.closeness += closeness
    return stray
