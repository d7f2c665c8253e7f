"""Tell waiting from looping, and a wait from a dead poll."""

from collections.abc import Sequence

import msgspec

from loopfuse._detection import wait_cues
from loopfuse._detection.fingerprint import Fingerprint, ParsedStep

#: Seconds between two calls that are taken as deliberate: after a transient fault, and otherwise.
_PAUSE_AFTER_FAULT, _PAUSE = 8, 25
_BACK_OFF = 1.4
_SHORT_STATUS = 200


class Wait(msgspec.Struct, array_like=True):
    """A stretch of waiting in which nothing has changed."""

    steps: int = 0
    seconds: float = 0.0

    def extend(self, step: Fingerprint, before: Fingerprint) -> None:
        self.steps += 1
        self.seconds += _pause(before, step)


def is_waiting(
    parsed: ParsedStep, step: Fingerprint, window: Sequence[Fingerprint], asked_before: float
) -> bool:
    """Whether the step sleeps, or asks again about something that takes time."""
    if not step.calls:  # A reply such as "It is still running" is part of the wait.
        last = window[-1] if window else step
        return bool(last.calls) and (
            last.sleeps or wait_cues.is_pending(last.got, failed=last.failed)
        )
    if not (step.sleeps or asked_before):
        return False
    if asked_before and wait_cues.is_pending(parsed.result, failed=step.failed):
        return True
    slept = step.sleeps or any(each.sleeps for each in window[-2:])
    if wait_cues.is_busy(parsed.result):
        return slept or wait_cues.says_wait(step.said) or _backs_off(step, window)
    if step.failed:  # Waiting does not fix an ordinary error.
        return False
    a_status = not (step.empty or parsed.changes) and len(parsed.result) <= _SHORT_STATUS
    return slept or (a_status and _pause(window[-1], step) >= _PAUSE)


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
