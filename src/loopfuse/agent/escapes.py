"""What to try on a looping agent, in escalating order."""

from collections.abc import Sequence
from enum import StrEnum

from loopfuse.errors import ConfigError
from loopfuse.verdict import Action, Kind, Verdict


class Escape(StrEnum):
    NUDGE = "nudge"
    """Tell the model what it is repeating."""
    REWIND = "rewind"
    """Take the looping steps out of the context, and restate the goal."""
    SWITCH = "switch"
    """Hand the task to the next tier of the router."""
    ANSWER = "answer"
    """After a stop, ask once more, without tools, for the best answer so far."""


def read_escapes(names: Sequence[str]) -> tuple[Escape, ...]:
    if isinstance(names, str) or not set(names) <= set(Escape):
        raise ConfigError(f"escapes is a list of any of {', '.join(Escape)}, not {names!r}")
    if Escape.ANSWER in names[:-1]:
        raise ConfigError("answer ends the run, so it can only be the last of the escapes")
    return tuple(map(Escape, names))


class Escalation:
    """The escapes that one run has left. A stop is overruled only while a usable one remains."""

    def __init__(self, escapes: Sequence[Escape], nudge_at: float) -> None:
        self.taken: list[Escape] = []
        self.alarm: Verdict | None = None
        """The nudge or stop that the agent has not recovered from."""
        self._left = list(escapes)
        self._nudge_at = nudge_at
        self._score = 0.0

    def next_escape(self, verdict: Verdict, *, can_switch: bool) -> Escape | None:
        """What to do about a step's verdict. ``None`` lets the verdict stand."""
        rising, self._score = verdict.score > self._score, verdict.score
        if verdict.action is not Action.CONTINUE:
            self.alarm = verdict
        elif verdict.score < self._nudge_at:
            self.alarm = None
        # Verdicts between a nudge and a stop say continue, so a rising score shows the loop.
        if self.alarm is None or (verdict.action is Action.CONTINUE and not rising):
            return None
        if verdict.action is Action.NUDGE and Escape.NUDGE in self.taken:
            self.taken.append(Escape.NUDGE)
            return Escape.NUDGE
        stopped = verdict.action is Action.STOP
        # A model that ignored a nudge gets no rewind. A chant is stopped without any nudge.
        warned = Escape.NUDGE in self.taken and verdict.kind is not Kind.CHANT
        usable = {
            Escape.NUDGE: verdict.action is Action.NUDGE,
            Escape.REWIND: not (stopped and warned),
            Escape.SWITCH: can_switch,
            Escape.ANSWER: stopped,
        }
        escape = next((escape for escape in self._left if usable[escape]), None)
        if escape is not None:
            self.taken.append(escape)
            if escape is not Escape.SWITCH:  # A switch can be repeated while tiers remain.
                self._left.remove(escape)
        return escape

    def looping_steps(self, latest: int) -> set[int]:
        """The steps of the loop. The first attempt is left out: its result was new."""
        if self.alarm is None:
            return set()
        earlier = self.alarm.evidence[self.alarm.kind is not Kind.DRIFT :]
        return {match.step for match in earlier} | set(range(self.alarm.step, latest + 1))
