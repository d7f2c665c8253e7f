"""Steps that repeat for a good reason, and steps that may be nudged but not stopped."""

from loopfuse._detection import patterns, waiting
from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.measurement import Measurement
from loopfuse._detection.messages import ANSWERING, NEW, Author
from loopfuse._detection.semantic import Semantic
from loopfuse._detection.state import DetectionState

#: A request for n repeats may take this many steps for each.
_STEPS_PER_REPEAT = 3
_MOST_ASKED_FAILURES = 10
_STALLED_STEPS = 4
#: Repeats after which a call is stopped although it may be a poll that was not recognised.
_UNSURE_POLLS = 24
#: The tone of a reply that is clearly only thanks, an apology or a promise.
_IDLE = 0.7


def is_requested_repeat(state: DetectionState, measured: Measurement) -> bool:
    """Whether the step is one of the repeats that the goal asks for. If so, it is counted."""
    step, running, asked = measured.step, state.running, state.goal.times_asked
    # The window cannot count beyond its size, so the turn's total is bounded as well.
    if running.excused >= asked * _STEPS_PER_REPEAT:
        return False
    if step.failed or step.empty:
        asked = min(asked, _MOST_ASKED_FAILURES)
    excused = 0 < measured.repeats.same_action < asked
    running.excused += excused
    return excused


def is_requested_check(state: DetectionState, measured: Measurement) -> bool:
    """Whether a person has asked for another look, and this step is that look or its report."""
    step, message = measured.step, state.running.message
    if message is None or _asker(state, step) is not Author.PERSON:
        return False
    if step.calls:
        return bool(measured.repeats.same_action) and not (step.failed or measured.parsed.changes)
    return message.excused


def may_stop(state: DetectionState, measured: Measurement) -> bool:
    """False where the step could be healthy work, however much it looks like the others."""
    step, message, new = measured.step, state.running.message, measured.novelty
    if state.running.policy.lifted and step.calls:  # This is the one attempt after a stop.
        return bool(measured.repeats.same_gist)
    if message and _asker(state, step) is not Author.PROGRAM:
        harmful = step.failed or measured.parsed.creates
        return harmful and bool(step.calls) and message.new < NEW
    occurrence, tried = measured.repeats.occurrence, measured.repeats.same_action
    if occurrence < _UNSURE_POLLS and waiting.may_be_polling(measured.parsed, step, state.window):
        return False
    # "Issue 15 coupons" asks for repeats in words that ``asked.times_asked`` does not know.
    if measured.parsed.changes and not step.failed and 0 < tried < state.goal.largest_count:
        return False
    if measured.hit.severity or measured.parsed.blocked:
        return True
    if (
        step.calls
        and not (tried or step.failed)
        and step.action_frame in [each.action_frame for each in state.window]
    ):
        return False  # It may be a sweep over numbered items, none of which has anything.
    # The same call gave nearly the same result, but something in it has changed.
    changed = measured.repeats.result_moved and new.other_result < 0.3
    if step.calls and changed and (new.edited or not step.failed):
        return False
    return occurrence >= 2 or _is_stalled(state, measured)


def _is_stalled(state: DetectionState, measured: Measurement) -> bool:
    """The scorer alone never stops a run. Something that can be counted must agree with it."""
    step, meaning = measured.step, measured.semantic or Semantic()
    if step.failed:  # Some commands exit with an error code when they work, as linters do.
        is_retry = not step.said or meaning.retry >= 0.45
        return measured.counters.fruitless_streak >= _STALLED_STEPS * (1 if is_retry else 2)
    if patterns.is_repeat(measured) or measured.counters.fruitless_streak >= _STALLED_STEPS:
        return True
    # In a larger group, much of a healthy conversation is agreement.
    if not step.calls and len({each.speaker for each in state.window}) <= 2:
        return meaning.idle >= _IDLE or meaning.close_tries >= _STALLED_STEPS
    return measured.novelty.barren >= _STALLED_STEPS and not patterns.is_likely_repeat(measured)


def _asker(state: DetectionState, step: Fingerprint) -> Author:
    """Who wrote the message that this step is a first attempt to answer, if it is one."""
    message = state.running.message
    if message is None or message.steps > ANSWERING:
        return Author.PROGRAM
    since = state.window[max(len(state.window) - message.steps, 0) :]
    again = any(each.action == step.action or not (each.calls or step.calls) for each in since)
    return Author.PROGRAM if again else message.author
