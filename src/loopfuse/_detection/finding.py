"""What detection concluded about a step: the action, the reason, and the steps that match."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from loopfuse._detection.chant import ChantWatch
from loopfuse._detection.fingerprint import EXCERPT, Call, Fingerprint
from loopfuse._detection.measurement import Measurement
from loopfuse._detection.text import excerpt
from loopfuse._values import clean_name, printable
from loopfuse.verdict import Action, Kind, Match

_MOST_MATCHES = 6
_REASONS = {
    Kind.REPEAT: "The same call{to} gave the same result {count} times.",
    Kind.CYCLE: "The agent went round the same steps and learned nothing new in {count} of them.",
    Kind.REWORDED: "{count} similar attempts{with_} brought nothing new.",
    Kind.ERROR_STREAK: "{count} calls{to} failed without progress.",
    Kind.CHATTER: "{count} replies said much the same thing.",
    Kind.CHANT: "A reply repeated one phrase {count} times.",
    Kind.STALLED_POLL: "{count} checks{with_} showed no change.",
    Kind.DRIFT: "The agent's recent steps have moved away from its goal.",
}
_SAME_ARGUMENTS = "The same call{to} was made {count} times."
_BROKE_A_RULE = "A step broke a rule of the application."
#: Up to three words, as in "Python REPL". A confused model puts arguments or prose in a name.
_PLAIN_NAME = re.compile(r"[\w.:/-]{1,64}(?: [\w.:/-]{1,20}){0,2}")


@dataclass(slots=True)
class Finding:
    action: Action
    kind: Kind | None = None
    score: float = 0.0
    signals: dict[str, float] = field(default_factory=dict)
    evidence: tuple[Match, ...] = ()
    reason: str = ""
    template: str = ""
    """The key of the message's template, which the next four fields fill."""
    count: int = 0
    tool: str = ""
    tried: str = ""
    """An excerpt of the arguments, or of the reply where there was no call."""
    got: str = ""
    message: str = ""
    """A rule's own words for the model, in place of the template."""
    faults: Sequence[str] = ()
    """What failed while the step was judged."""


def _plain_names(tools: Iterable[str]) -> str:
    """The tools' names for a reason or a message; nothing if one of them may be transcript text."""
    names = clean_name(", ".join(dict.fromkeys(tools)))
    return names if all(map(_PLAIN_NAME.fullmatch, names.split(", "))) else ""


def reason_for(template: str, count: int, tools: Iterable[str]) -> str:
    names = _plain_names(tools)
    return template.format(
        count=count, to=names and f" to {names}", with_=names and f" with {names}"
    )


def describe(
    action: Action, score: float, measured: Measurement, window: Sequence[Fingerprint]
) -> Finding:
    finding = Finding(action, None, score, measured.signals, faults=measured.faults)
    if action is Action.CONTINUE:
        return finding
    step, hit, kind = measured.step, measured.hit, measured.kind
    finding.kind, finding.template = kind, f"{action}_{kind}"
    finding.evidence = () if kind is Kind.DRIFT else _matches(measured, window)
    finding.tool = _plain_names(step.tools)
    finding.tried, finding.got = step.tried if step.calls else step.said, step.got
    finding.count = hit.count or len(finding.evidence) + 1
    reason, overuse = _REASONS.get(kind, _BROKE_A_RULE), False
    if kind is Kind.CYCLE:
        finding.count = int(measured.repeats.cycle_length)
    elif kind is Kind.REPEAT and (hit.reason or not measured.repeats.same_step):
        reason, overuse = _SAME_ARGUMENTS, True  # A limit on use was hit, and the results differ.
    elif kind is Kind.REPEAT:  # The evidence also holds steps that are merely alike.
        finding.count = min(finding.count, int(measured.repeats.same_step) + 1)
    finding.reason = printable(hit.reason) or reason_for(reason, finding.count, step.tools)
    if action is Action.NUDGE:
        finding.message = hit.nudge
        if not step.calls and kind not in (Kind.DRIFT, Kind.CUSTOM):
            finding.template = "nudge_chatter"  # The other templates name a call.
        elif overuse:
            finding.template = "nudge_overuse"
    return finding


def chant_finding(action: Action, watch: ChantWatch) -> Finding:
    return Finding(
        action,
        Kind.CHANT,
        reason=reason_for(_REASONS[Kind.CHANT], watch.repeats, ()),
        template=f"{action}_{Kind.CHANT}",
        count=watch.repeats,
        tried=watch.phrase,
    )


def known_result_finding(
    tool: str, arguments: str, uses: Sequence[tuple[int, Call]], score: float
) -> Finding:
    """For a call that should be skipped. ``uses`` are its earlier runs, with their step numbers."""
    return Finding(
        Action.NUDGE,
        Kind.REPEAT,
        score,
        evidence=tuple(Match(step=at, same_action=True, same_result=True) for at, _ in uses),
        reason=reason_for(_REASONS[Kind.REPEAT], len(uses), [tool]),
        template="blocked",
        count=len(uses),
        tool=_plain_names([tool]),
        tried=excerpt(arguments, EXCERPT),
        got=uses[-1][1].got,
    )


def _matches(measured: Measurement, window: Sequence[Fingerprint]) -> tuple[Match, ...]:
    """The earlier steps most like this one, in order."""
    step, overlaps = measured.step, measured.overlaps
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
    found.sort(key=lambda match: (_similarity(match), match.step), reverse=True)
    close = [match for match in found if _similarity(match) >= 0.6 * _similarity(found[0])]
    return tuple(sorted(close[:_MOST_MATCHES], key=lambda match: match.step))


def _similarity(match: Match) -> float:
    action = max(match.same_action, match.action_overlap, (match.cosine or 0.0) ** 3)
    return action + max(match.same_result, match.result_overlap)
