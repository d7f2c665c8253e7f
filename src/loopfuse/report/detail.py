"""What is worth showing of one run, at a size that does not depend on the run's."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from loopfuse._detection.text import bounded, excerpt
from loopfuse._values import printable
from loopfuse._values.calls import arguments_of, outcome_of
from loopfuse._values.placeholders import without_digests
from loopfuse._values.reader import Reader
from loopfuse.scan import Scanned
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts import Prompt
from loopfuse.verdict import Action, Kind, Match, Verdict

_NEARBY = 32
_SIDE_BY_SIDE = 4
_MOST_ALARMS = 12
_MOST_POINTS = 300
_MOST_CALLS = 8
_LINE = 160


class StepLine(NamedTuple):
    """A step in brief: one line for its action, and one for its result."""

    number: int
    action: str
    result: str
    score: float | None
    """``None`` while a stop holds: such steps are not judged."""
    alarm: Action | None


class StepDetail(NamedTuple):
    """A longer excerpt of a step, for comparing steps side by side."""

    line: StepLine
    said: str
    calls: str
    results: str
    match: Match | None


@dataclass(frozen=True, slots=True)
class RunDetail:
    goal: str
    curve: list[tuple[int, float]]
    """Pairs of step and score. A long run is downsampled, keeping the maximum of each bucket."""
    held: list[tuple[int, int]]
    """The first and last steps of each stretch that a stop would have prevented."""
    labelled: tuple[tuple[int, int], ...]
    """The same for the stretches that are labelled as loops, if labels were read."""
    alarms: list[Verdict]
    """The first nudges and stops."""
    nearby: list[StepLine]
    compared: list[StepDetail]
    """The steps that the verdict matched, or else those before it, and then its own step."""


def run_detail(scanned: Scanned) -> RunDetail:
    """The steps around a run's stop, or else its first nudge, or else its highest score."""
    steps, verdicts, label = scanned.run.steps, scanned.verdicts, scanned.run.label
    judged = {n: verdict for n, verdict in enumerate(verdicts, 1) if not scanned.is_held(n)}
    focus = scanned.stop_step or scanned.nudge_step
    focus = focus or max(judged, key=lambda n: (judged[n].score, n))

    def line(n: int) -> StepLine:
        verdict = judged.get(n)
        score = verdict.score if verdict else None
        alarm = verdict.action if verdict and verdict.action is not Action.CONTINUE else None
        step = steps[n - 1]
        return StepLine(n, _action(step), excerpt(_results(step), _LINE), score, alarm)

    def step_detail(n: int) -> StepDetail:
        step = steps[n - 1]
        calls = _joined([_call(call) for call in step.calls])
        said = _clip(step.text, 200 if step.calls else 600)
        return StepDetail(line(n), said, calls, _results(step), matches.get(n))

    verdict = verdicts[focus - 1]
    matches = {match.step: match for match in verdict.evidence if 0 < match.step < focus}
    earlier = [] if verdict.kind is Kind.CHANT else list(matches) or range(1, focus)
    last = min(max(focus + _NEARBY // 4, _NEARBY), len(steps))
    alarms = [each for each in judged.values() if each.action is not Action.CONTINUE]
    if verdict in alarms[_MOST_ALARMS:]:
        alarms[_MOST_ALARMS - 1] = verdict
    prompts = (event.text for event in scanned.run.events if isinstance(event, Prompt))
    return RunDetail(
        goal=excerpt(_clip(next(prompts, ""), 300), 310),
        curve=_downsample([(n, each.score) for n, each in judged.items()]),
        held=_gaps([*judged, len(steps) + 1])[:_MOST_POINTS],
        labelled=label.spans[:_MOST_POINTS] if label else (),
        alarms=alarms[:_MOST_ALARMS],
        nearby=[line(n) for n in range(max(last - _NEARBY, 0) + 1, last + 1)],
        compared=[step_detail(n) for n in [*earlier[1 - _SIDE_BY_SIDE :], focus]],
    )


def _downsample(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    size = -(-len(points) // _MOST_POINTS)
    starts = range(0, len(points), size)
    return [max(points[at : at + size], key=lambda point: point[1]) for at in starts]


def _gaps(numbers: list[int]) -> list[tuple[int, int]]:
    return [(a + 1, b - 1) for a, b in pairwise(numbers) if b > a + 1]


def _action(step: Step) -> str:
    calls = (
        "\n".join([call.name, *(text for _, text in arguments_of(call, Reader()))])
        for call in step.calls[:_MOST_CALLS]
    )
    return excerpt(_clip(";\n".join(calls) or step.text, _LINE), 2 * _LINE)


def _call(call: ToolCall) -> str:
    lines = (f"{name}: {text}" if name else text for name, text in arguments_of(call, Reader()))
    return "\n".join([call.name, *lines])


def _results(step: Step) -> str:
    return _joined([_result(call) for call in step.calls])


def _result(call: ToolCall) -> str:
    outcome = (outcome_of(call, Reader()) or "").strip()
    return outcome or ("(no result)" if call.result is None else "(empty)")


def _joined(parts: list[str]) -> str:
    shown = [_clip(part, 480 // min(len(parts), _MOST_CALLS)) for part in parts[:_MOST_CALLS]]
    more = [f"and {len(parts) - len(shown)} more"] if len(parts) > len(shown) else []
    return "\n".join(shown + more)


def _clip(text: str, limit: int) -> str:
    """Both ends of a text, with its line breaks and no other control character."""
    text = without_digests(bounded(text))
    if len(text) > limit:
        text = f"{text[: limit * 2 // 3]} … {text[-limit // 3 :]}"
    return "\n".join(printable(line) for line in text.strip().splitlines() if line.strip())
