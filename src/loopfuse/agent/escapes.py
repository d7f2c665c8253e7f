"""The ladder of things to try on an agent that goes in circles."""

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


def read_ladder(names: Sequence[str]) -> tuple[Escape, ...]:
    if isinstance(names, str) or not set(names) <= set(Escape):
        raise ConfigError(f"escapes is a list of any of {', '.join(Escape)}, not {names!r}")
    if Escape.ANSWER in names[:-1]:
        raise ConfigError("answer ends the run, so it can only be the last of the escapes")
    return tuple(map(Escape, names))


class Ladder:
    """One run's way up. A stop is overruled only for a rung, and these run out."""

    def __init__(self, rungs: Sequence[Escape], nudge_at: float) -> None:
        self.taken: list[Escape] = []
        self.alarm: Verdict | None = None
        """The nudge or stop that the agent has not recovered from."""
        self._left = list(rungs)
        self._nudge_at = nudge_at
        self._score = 0.0

    def climb(self, verdict: Verdict, *, can_switch: bool) -> Escape | None:
        """What to do about a step's verdict. ``None`` lets the verdict stand."""
        rising, self._score = verdict.score > self._score, verdict.score
        if verdict.action is not Action.CONTINUE:
            self.alarm = verdict
        elif verdict.score < self._nudge_at:
            self.alarm = None
        # The detector keeps quiet between a nudge and a stop, but its evidence shows who went on.
        if self.alarm is None or (verdict.action is Action.CONTINUE and not rising):
            return None
        if verdict.action is Action.NUDGE and Escape.NUDGE in self.taken:
            self.taken.append(Escape.NUDGE)
            return Escape.NUDGE
        stopped = verdict.action is Action.STOP
        # The same model has had its chance if it was stopped after a nudge. A chant gets none.
        warned = Escape.NUDGE in self.taken and verdict.kind is not Kind.CHANT
        usable = {
            Escape.NUDGE: verdict.action is Action.NUDGE,
            Escape.REWIND: not (stopped and warned),
            Escape.SWITCH: can_switch,
            Escape.ANSWER: stopped,
        }
        rung = next((rung for rung in self._left if usable[rung]), None)
        if rung is not None:
            self.taken.append(rung)
            if rung is not Escape.SWITCH:  # That one lasts for as long as there are tiers.
                self._left.remove(rung)
        return rung

    def looping_steps(self, latest: int) -> set[int]:
        """The steps that the alarm is about. The first attempt stays: its result was news."""
        if self.alarm is None:
            return set()
        earlier = self.alarm.evidence[self.alarm.kind is not Kind.DRIFT :]
        return {match.step for match in earlier} | set(range(self.alarm.step, latest + 1))
