"""Time as a session sees it: from timestamps or a clock, and safe from jumps."""

import time
from collections.abc import Callable

from loopfuse._session.state import Timeline

Clock = Callable[[], float]

#: Hosts may disagree by this many seconds. A greater step back means that a clock was reset.
_SKEW = 60


def steady(clock: Clock) -> Clock:
    """Replace the system clock by a monotonic one with the same reading. Others stay as given."""
    if clock is not time.time:
        return clock
    start = time.time() - time.monotonic()
    return lambda: start + time.monotonic()


def advance(timeline: Timeline, reading: float, from_clock: bool) -> float:
    """Move the session's time to a reading, and return it."""
    now = reading + timeline.offset
    if (last := timeline.now) is not None:
        # Timestamps and the clock need not have the same origin, so a gap between them is no wait.
        if now < last - _SKEW or (from_clock != timeline.from_clock and now > last + _SKEW):
            timeline.offset = last - reading
            now = last
        elif now < last:
            now = last
    timeline.now, timeline.from_clock = now, from_clock
    return now
