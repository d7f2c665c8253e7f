"""The built-in rules: exact repeats, and the plain counts and rates that settings switch on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from loopfuse._detection.finding import reason_for
from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.measurement import Measurement
from loopfuse._detection.patterns import moves_in_frame
from loopfuse._detection.state import DetectionState
from loopfuse.config import Loops, Tool
from loopfuse.rules import Rule, RuleHit, Severity, StepContext
from loopfuse.verdict import Kind

#: The occurrence of one action with one result that is nudged, and how many more lead to a stop.
_NUDGE_AT_OCCURRENCE, _MORE_BEFORE_STOP = 4, 2
_NUDGE_AT_DUPLICATE = 3


def repeat_limit(step: Fingerprint, tools: Mapping[str, Tool]) -> int | None:
    """The lowest ``max_repeats`` of the step's tools, if each of them has one."""
    limits = [tools[tool].max_repeats if tool in tools else None for tool in step.tools]
    return None if None in limits else min((limit for limit in limits if limit), default=None)


def exact_repeats(measured: Measurement, limit: int | None) -> RuleHit | None:
    made, occurrence = int(measured.repeats.same_step) + 1, int(measured.repeats.occurrence)
    # Each duplicate does harm, so it counts whatever was done in between.
    duplicate = measured.parsed.creates and not (limit or measured.step.failed)
    if duplicate and made >= _NUDGE_AT_DUPLICATE and occurrence < _NUDGE_AT_OCCURRENCE:
        return RuleHit(Severity.NUDGE, kind=Kind.REPEAT, count=made)
    if moves_in_frame(measured):
        return None
    # Calls whose results are never reported may each be bringing news, so they get twice as many.
    limit = limit or _NUDGE_AT_OCCURRENCE * (2 if measured.parsed.unanswered else 1)
    if occurrence < limit:
        return None
    stop = occurrence >= limit + _MORE_BEFORE_STOP
    return RuleHit(
        Severity.STOP_AFTER_NUDGE if stop else Severity.NUDGE, kind=None, count=occurrence
    )


def has_count_rules(loops: Loops) -> bool:
    counts = (loops.max_failures, loops.same_arguments, loops.same_result, loops.similar_replies)
    return any((*counts, loops.same_state_within))


def count_rules(loops: Loops, state: DetectionState, measured: Measurement) -> RuleHit | None:
    """The counts that the strict preset switches on."""
    repeats, period, failures = measured.repeats, measured.period, measured.counters.error_streak
    state.running.similar_replies = similar = _similar_replies(loops, state, measured)
    for limit, count, kind in (
        (loops.max_failures and loops.max_failures + 1, failures, Kind.ERROR_STREAK),
        (loops.same_arguments, repeats.same_action + 1, None if period else Kind.REPEAT),
        (loops.same_result, repeats.same_result + 1, None),
        (loops.similar_replies, similar, None),
    ):
        if limit and count >= limit:
            kind = kind if measured.step.calls else None
            return RuleHit(Severity.STOP_AFTER_NUDGE, kind=kind, count=int(count))
    if loops.same_state_within and 0 < period <= loops.same_state_within:
        return RuleHit(Severity.STOP_AFTER_NUDGE, kind=None, count=int(repeats.same_step) + 1)
    return None


def _similar_replies(loops: Loops, state: DetectionState, measured: Measurement) -> int:
    """Replies in a row, with no call, that each mean the same as the one before."""
    if measured.step.calls:
        return 0
    similar = state.window and (
        measured.period == 1
        or measured.cosines.get(state.window[-1].number, 0) >= loops.similar_cosine
    )
    return state.running.similar_replies + 1 if similar else 1


@dataclass(frozen=True, slots=True)
class _RateLimit:
    """A limit on the steps in one minute that use any one tool."""

    limit: int
    severity: Severity
    unlimited: Collection[str]

    def __call__(self, context: StepContext) -> RuleHit | None:
        step = context.history[-1]
        now = step.time
        if now is None or all(call.name in self.unlimited for call in context.step.calls):
            return None
        recent = [s.tools for s in context.history if s.time is not None and 0 <= now - s.time < 60]
        count = max(sum(tool in tools for tools in recent) for tool in set(step.tools))
        if count < self.limit:
            return None
        reason = reason_for("{count} calls{to} came within a minute.", count, step.tools)
        return RuleHit(self.severity, reason, kind=Kind.REPEAT, count=count)


def rate_limits(loops: Loops, unlimited: Collection[str]) -> list[Rule]:
    limits = {
        Severity.STOP: loops.stop_calls_per_minute,
        Severity.NUDGE: loops.nudge_calls_per_minute,
    }
    return [_RateLimit(limit, severity, unlimited) for severity, limit in limits.items() if limit]
