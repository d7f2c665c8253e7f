"""All that the layers measured on one step, and the list of signals that the scorer reads.

To add a signal, give a layer's tuple a field, typed ``Raises`` or ``Lowers``, and refit.
"""

import functools
from dataclasses import dataclass, field
from typing import get_type_hints

import msgspec

from loopfuse._detection.counters import Counters
from loopfuse._detection.dialogue import Dialogue
from loopfuse._detection.fingerprint import Fingerprint, ParsedStep
from loopfuse._detection.novelty import Novelty, Overlaps
from loopfuse._detection.policy import StepScore
from loopfuse._detection.repeats import Repeats
from loopfuse._detection.scorer import SCORER_FILE, Forest, Inputs, Scorer, compile_forest
from loopfuse._detection.semantic import Semantic
from loopfuse.rules import RuleHit, Severity
from loopfuse.verdict import Kind

HASH_SIGNALS = Repeats._fields + Counters._fields
CHEAP_SIGNALS = HASH_SIGNALS + Novelty._fields + Dialogue._fields
ALL_SIGNALS = CHEAP_SIGNALS + Semantic._fields
SIGNAL_NAMES = " ".join(ALL_SIGNALS)
_NO_HIT = RuleHit(Severity.NONE, kind=None)


def directions() -> dict[str, int]:
    """For each signal, 1 if it may only raise the chance of a loop, -1 if only lower it, or 0."""
    return {
        name: hint.__metadata__[0]
        for layer in (Repeats, Counters, Novelty, Dialogue, Semantic)
        for name, hint in get_type_hints(layer, include_extras=True).items()
    }


@functools.cache
def shipped_scorer() -> Scorer:
    forests = msgspec.json.decode(SCORER_FILE.read_bytes(), type=dict[str, Forest])
    return {
        name: compile_forest(forest, ALL_SIGNALS if name.endswith("+") else CHEAP_SIGNALS)
        for name, forest in forests.items()
    }


@dataclass(slots=True)
class Measurement:
    parsed: ParsedStep
    step: Fingerprint
    repeats: Repeats
    period: int
    """Steps since this action last gave this result; 0 if it never has."""
    counters: Counters
    novelty: Novelty
    overlaps: Overlaps
    dialogue: Dialogue
    semantic: Semantic | None = None
    cosines: dict[int, float] = field(default_factory=dict)
    """With each earlier step that has been embedded, by its number."""
    inputs: tuple[str, Inputs] | None = None
    may_stop: bool = True
    excuse: str = ""
    """Why the scorer was not asked."""
    chance: float | None = None
    hit: RuleHit = _NO_HIT
    faults: list[str] = field(default_factory=list)

    @property
    def values(self) -> tuple[float, ...]:
        return (
            *self.repeats,
            *self.counters,
            *self.novelty,
            *self.dialogue,
            *(self.semantic or ()),
        )

    @property
    def signals(self) -> dict[str, float]:
        """The signals by name, without those that are NaN because they were not measured."""
        pairs = zip(ALL_SIGNALS, self.values, strict=False)
        signals = {name: float(value) for name, value in pairs if value == value}
        if self.cosines:
            signals["cosine"] = max(self.cosines.values())
        if self.chance is not None:
            signals["chance"] = self.chance
        return signals

    @property
    def score(self) -> StepScore:
        return StepScore(
            self.chance,
            self.hit.severity,
            self.kind,
            self.may_stop,
            self.dialogue.new_message,
            self.inputs,
            self.excuse,
        )

    @property
    def kind(self) -> Kind:
        """The kind of loop that this step would be part of."""
        if self.hit.kind:
            return self.hit.kind
        if not self.step.calls:
            return Kind.CHATTER
        if self.period:
            return Kind.CYCLE if self.period > 1 and self.repeats.cycle_length > 1 else Kind.REPEAT
        return Kind.ERROR_STREAK if self.counters.error_streak > 2 else Kind.REWORDED

    def add(self, hit: RuleHit | None, *, users_own: bool = False) -> None:
        """Keep the most severe rule hit, and of equally severe ones the first.

        A rule that the user has set may stop any step.
        """
        self.may_stop |= users_own and hit is not None and hit.severity > Severity.NUDGE
        if hit and hit.severity > self.hit.severity:
            self.hit = hit
