"""What the judge concluded about a step, before it is put into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from loopfuse.layers.chain import Chain
from loopfuse.layers.counters import Counters
from loopfuse.layers.fingerprint import Print
from loopfuse.layers.novelty import Overlaps
from loopfuse.verdict import Action, Kind, Match

_MOST_MATCHES = 6


@dataclass(slots=True)
class Finding:
    action: Action
    kind: Kind | None = None
    score: float = 0.0
    signals: dict[str, float] = field(default_factory=dict)
    evidence: tuple[Match, ...] = ()
    count: int = 0
    """How many steps are involved."""
    tool: str = ""
    tried: str = ""
    """An excerpt of the arguments, or of the reply where there was no call."""
    got: str = ""
    degraded: bool = False


def kind_of(step: Print, chain: Chain, counters: Counters, period: int) -> Kind:
    """The kind of loop that this step would be part of."""
    if not step.calls:
        return Kind.CHATTER
    if period > 1 and chain.cycle_length > 1:
        return Kind.CYCLE
    if period:
        return Kind.REPEAT
    return Kind.ERROR_STREAK if counters.error_streak > 2 else Kind.REWORDED


def matches(
    step: Print, window: Sequence[Print], overlaps: Overlaps, cosines: Mapping[int, float]
) -> tuple[Match, ...]:
    """The earlier steps most like this one, in order."""
    found = [
        Match(
            step=each.number,
            same_action=each.action == step.action,
            same_result=each.result == step.result,
            action_overlap=round(action, 3),
            result_overlap=round(result, 3),
            cosine=cosines.get(each.number),
        )
        for each, action, result in zip(window, overlaps.action, overlaps.result, strict=True)
        if bool(each.calls) == bool(step.calls)
    ]
    found.sort(key=lambda match: (_likeness(match), match.step), reverse=True)
    close = [match for match in found if _likeness(match) >= 0.6 * _likeness(found[0])]
    return tuple(sorted(close[:_MOST_MATCHES], key=lambda match: match.step))


def _likeness(match: Match) -> float:
    action = max(match.same_action, match.action_overlap, (match.cosine or 0.0) ** 3)
    return action + max(match.same_result, match.result_overlap)
