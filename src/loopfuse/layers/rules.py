"""The checks that hold whatever the scorer says."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loopfuse.layers.chain import Chain
from loopfuse.layers.counters import Counters, calls_per_minute
from loopfuse.layers.fingerprint import Print
from loopfuse.loop_settings import Loops, Tool
from loopfuse.policy import Rule
from loopfuse.verdict import Kind

#: The occurrence of one action with one result that is nudged; two more, and it is stopped.
_NUDGE_AT_OCCURRENCE = 4
_ROOM = 2


class Breach(NamedTuple):
    rule: Rule
    kind: Kind | None = None
    """``None`` leaves it to the look of the step."""
    times: int = 0
    too_fast: bool = False


NO_BREACH = Breach(Rule.NONE)


def own_limit(step: Print, tools: Mapping[str, Tool]) -> int | None:
    """The repeats that the user allows the tools of this step, if each of them has a limit."""
    limits = [tools[call.tool].max_repeats if call.tool in tools else None for call in step.calls]
    return None if None in limits else min((limit for limit in limits if limit), default=None)


def repeats(occurrence: int, limit: int | None, *, unanswered: bool) -> Breach:
    # Calls whose results we never see may each be bringing news, so they get twice the room.
    limit = limit or _NUDGE_AT_OCCURRENCE * (2 if unanswered else 1)
    if occurrence < limit:
        return NO_BREACH
    rule = Rule.STOP_AFTER_NUDGE if occurrence >= limit + _ROOM else Rule.NUDGE
    return Breach(rule, None, occurrence)


def any_optional(loops: Loops) -> bool:
    counts = (loops.max_failures, loops.same_arguments, loops.same_result, loops.similar_replies)
    return any((*counts, loops.same_state_within))


def optional(
    loops: Loops, step: Print, chain: Chain, counters: Counters, period: int, similar_replies: int
) -> Breach:
    """The plain counts that the strict preset switches on."""
    for limit, count, kind in (
        (loops.max_failures and loops.max_failures + 1, counters.error_streak, Kind.ERROR_STREAK),
        (loops.same_arguments, chain.same_action + 1, None if period else Kind.REPEAT),
        (loops.same_result, chain.same_result + 1, None),
        (loops.similar_replies, similar_replies, None),
    ):
        if limit and count >= limit:
            return Breach(Rule.STOP_AFTER_NUDGE, kind if step.calls else None, int(count))
    if loops.same_state_within and 0 < period <= loops.same_state_within:
        return Breach(Rule.STOP_AFTER_NUDGE, None, int(chain.same_step) + 1)
    return NO_BREACH


def rate(loops: Loops, step: Print, window: Sequence[Print]) -> Breach:
    if loops.nudge_calls_per_minute or loops.stop_calls_per_minute:
        calls = calls_per_minute(step, window)
        for limit, rule in (
            (loops.stop_calls_per_minute, Rule.STOP_NOW),
            (loops.nudge_calls_per_minute, Rule.NUDGE),
        ):
            if limit and calls >= limit:
                return Breach(rule, Kind.REPEAT, calls, too_fast=True)
    return NO_BREACH
