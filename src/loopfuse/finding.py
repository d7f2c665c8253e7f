"""What the judge concluded about a step, before it is put into words."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from loopfuse.layers.fingerprint import Print
from loopfuse.measure import Measured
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
    too_fast: bool = False
    """It is the rate of calls that is wrong, whatever they returned."""


def describe(action: Action, score: float, found: Measured, window: Sequence[Print]) -> Finding:
    finding = Finding(action, None, score, found.signals, degraded=found.degraded)
    if action is not Action.CONTINUE:
        step = found.seen.print
        finding.kind = found.reading.kind
        finding.evidence = () if finding.kind is Kind.DRIFT else _matches(found, window)
        finding.count = found.breach.times or len(finding.evidence) + 1
        if finding.kind is Kind.CYCLE:
            finding.count = int(found.links.cycle_length)
        finding.too_fast = found.breach.too_fast
        finding.tool = ", ".join(dict.fromkeys(call.tool for call in step.calls))
        finding.tried, finding.got = step.tried if step.calls else step.said, step.got
    return finding


def _matches(measured: Measured, window: Sequence[Print]) -> tuple[Match, ...]:
    """The earlier steps most like this one, in order."""
    step, overlaps = measured.seen.print, measured.overlaps
    found = [
        Match(
            step=each.number,
            same_action=each.action == step.action,
            same_result=each.result == step.result,
            action_overlap=round(action, 3),
            result_overlap=round(result, 3),
            cosine=measured.cosines.get(each.number),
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
