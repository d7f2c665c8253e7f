"""Tell waiting from looping, and a wait from a dead poll."""

from collections.abc import Sequence

import msgspec

from loopfuse.layers import wait_cues
from loopfuse.layers.fingerprint import Print, Seen

#: Seconds between two calls that are taken as deliberate: after a passing fault, and otherwise.
_PAUSE_AFTER_FAULT, _PAUSE = 8, 25
_BACK_OFF = 1.4
_SHORT_STATUS = 200


class Wait(msgspec.Struct, array_like=True):
    """A stretch of waiting in which nothing has changed."""

    steps: int = 0
    seconds: float = 0.0

    def extend(self, step: Print, before: Print) -> None:
        self.steps += 1
        self.seconds += _pause(before, step)


def is_waiting(seen: Seen, window: Sequence[Print], asked_before: bool) -> bool:
    """Whether the step sleeps, or asks again about something that takes time."""
    step = seen.print
    if not step.calls:  # "It is still running."
        last = window[-1] if window else step
        return bool(last.calls) and (
            last.sleeps or wait_cues.is_pending(last.got, failed=last.failed)
        )
    if not (step.sleeps or asked_before):
        return False
    if asked_before and wait_cues.is_pending(seen.result, failed=step.failed):
        return True
    slept = step.sleeps or any(each.sleeps for each in window[-2:])
    if wait_cues.is_busy(seen.result):
        return slept or wait_cues.says_wait(step.said) or _backs_off(step, window)
    if step.failed:  # No amount of waiting mends an ordinary error.
        return False
    a_status = not (step.empty or seen.changes) and len(seen.result) <= _SHORT_STATUS
    return slept or (a_status and _pause(window[-1], step) >= _PAUSE)


def may_change(tool: str, arguments: str, got: str, window: Sequence[Print]) -> bool:
    """Whether time alone could give a call another result than the one that it got."""
    return (
        wait_cues.sleeps(tool, arguments)
        or any(each.sleeps for each in window[-2:])
        or wait_cues.is_pending(got, failed=False)
        or wait_cues.is_busy(got)
    )


def _backs_off(step: Print, window: Sequence[Print]) -> bool:
    """The pause before this step was long, or clearly longer than the one before it."""
    pause, earlier = _pause(window[-1], step), _pause(window[-2:][0], window[-1])
    return pause >= _PAUSE_AFTER_FAULT or (earlier > 0 and pause >= max(1.0, _BACK_OFF * earlier))


def _pause(before: Print, step: Print) -> float:
    if before.time is None or step.time is None:
        return 0.0
    return max(step.time - before.time, 0.0)
