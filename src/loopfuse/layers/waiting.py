"""Tell waiting from looping, and a wait from a dead poll."""

from collections.abc import Sequence

import msgspec

from loopfuse.layers import cues
from loopfuse.layers.fingerprint import Print, Seen

_BACK_OFF = 1.4


class Wait(msgspec.Struct, array_like=True):
    """A stretch of waiting in which nothing has changed."""

    steps: int = 0
    seconds: float = 0.0

    def extend(self, step: Print, before: Print) -> None:
        self.steps += 1
        if step.time is not None and before.time is not None:
            self.seconds += max(step.time - before.time, 0.0)


def is_waiting(seen: Seen, window: Sequence[Print], asked_before: bool) -> bool:
    """Whether the step sleeps, or asks again about something that takes time."""
    step = seen.print
    if step.sleeps:
        return True
    if not asked_before or not step.calls:
        return False
    if window[-1].sleeps:
        return True
    if cues.looks_busy(seen.result) and (cues.says_wait(step.said) or _backs_off(step, window)):
        return True
    return not step.failed and (
        window[-2:][0].sleeps or cues.looks_pending(seen.result) or cues.says_wait(step.said)
    )


def may_change(tool: str, arguments: str, got: str, window: Sequence[Print]) -> bool:
    """Whether time alone could give a call another result than the one that it got."""
    return (
        cues.is_waiting_tool(tool)
        or cues.is_waiting_command(arguments)
        or any(each.sleeps for each in window[-2:])
        or cues.looks_pending(got)
        or cues.looks_busy(got)
    )


def _backs_off(step: Print, window: Sequence[Print]) -> bool:
    """The pause before this step was long, or clearly longer than the one before it."""
    times = [each.time for each in (*window[-2:], step) if each.time is not None]
    if len(times) < 3:
        return False
    earlier, pause = times[1] - times[0], times[2] - times[1]
    return pause >= 20 or pause >= max(1.0, _BACK_OFF * earlier)
