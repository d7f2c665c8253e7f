"""Tell waiting from looping, and a wait from a dead poll."""

from collections.abc import Sequence

import msgspec

from loopfuse._detection import wait_cues
from loopfuse._detection.fingerprint import Fingerprint, ParsedStep
from loopfuse.config import Loops
from loopfuse.rules import Severity

#: Seconds between two calls that are taken as deliberate: after a transient fault, and otherwise.
_PAUSE_AFTER_FAULT, _PAUSE = 8, 25
#: Seconds for each step, on average, of a wait that really pauses.
_PACED = 4
#: Such a wait is stopped after this many times as long as it takes to be nudged.
_STOP_AFTER = 3
_BACK_OFF = 1.4
_SHORT_STATUS = 200


class Wait(msgspec.Struct, array_like=True):
    """A stretch of waiting in which nothing has changed."""

    steps: int = 0
    seconds: float = 0.0

    def extend(self, step: Fingerprint, before: Fingerprint) -> None:
        self.steps += 1
        self.seconds += _pause(before, step)

    def severity(self, loops: Loops, seconds_asked: int) -> Severity:
        """A poll is dead after a time. One that does not pause is dead after a number of steps."""
        if self.seconds >= _PACED * self.steps:
            used = self.seconds / max(loops.max_wait_seconds, 1.25 * seconds_asked)
            if used < 1 or self.steps <= 3:
                return Severity.NONE
            return Severity.NUDGE if used < _STOP_AFTER else Severity.STOP_AFTER_NUDGE
        return Severity.STOP_AFTER_NUDGE if self.steps >= loops.max_wait_steps else Severity.NONE


def is_waiting(
    parsed: ParsedStep, step: Fingerprint, window: Sequence[Fingerprint], asked_before: float
) -> bool:
    """Whether the step sleeps, or asks again about something that takes time."""
    if not step.calls:  # A reply such as "It is still running" is part of the wait.
        last = window[-1] if window else step
        return bool(last.calls) and (
            last.sleeps or last.pending or wait_cues.is_pending(last.got, failed=last.failed)
        )
    if not (step.sleeps or asked_before):
        return False
    # The probe is less sure than the words, so it needs the same call to have just been made.
    polls = step.pending and any(each.action == step.action for each in window[-2:])
    if asked_before and (
        polls or wait_cues.is_pending(parsed.result, failed=step.failed, probe=parsed.probe_pending)
    ):
        return True
    slept = step.sleeps or any(each.sleeps for each in window[-2:])
    if wait_cues.is_busy(parsed.result):
        return slept or wait_cues.says_wait(step.said) or _backs_off(step, window)
    if step.failed:  # Waiting does not fix an ordinary error, but some commands exit so until done.
        return step.sleeps and wait_cues.seconds_slept(parsed.arguments) >= _PAUSE_AFTER_FAULT
    return slept or (_is_status(parsed) and _pause(window[-1], step) >= _PAUSE)


def may_be_polling(parsed: ParsedStep, step: Fingerprint, window: Sequence[Fingerprint]) -> bool:
    """Whether the step has the pace and the size of a poll, whatever its result seems to say."""
    pause = _pause(window[-1], step) if window else 0
    return _is_status(parsed) and pause >= (_PAUSE if step.failed else _PAUSE_AFTER_FAULT)


def _is_status(parsed: ParsedStep) -> bool:
    return bool(parsed.calls) and not parsed.changes and len(parsed.result) <= _SHORT_STATUS


def may_change(tool: str, arguments: str, got: str, window: Sequence[Fingerprint]) -> bool:
    """Whether time alone could give a call another result than the one that it got."""
    return (
        wait_cues.sleeps(tool, arguments)
        or any(each.sleeps for each in window[-2:])
        or wait_cues.is_pending(got, failed=False)
        or wait_cues.is_busy(got)
    )


def _backs_off(step: Fingerprint, window: Sequence[Fingerprint]) -> bool:
    """The pause before this step was long, or clearly longer than the one before it."""
    pause, earlier = _pause(window[-1], step), _pause(window[-2:][0], window[-1])
    return pause >= _PAUSE_AFTER_FAULT or (earlier > 0 and pause >= max(1.0, _BACK_OFF * earlier))


def _pause(before: Fingerprint, step: Fingerprint) -> float:
    if before.time is None or step.time is None:
        return 0.0
    return max(step.time - before.time, 0.0)
