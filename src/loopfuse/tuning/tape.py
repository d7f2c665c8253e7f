"""Measure a run once, then replay the policy over it under any thresholds."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.finding import Finding
from loopfuse.judge import Judge
from loopfuse.loop_settings import Loops
from loopfuse.policy import Reading, Standing, decide
from loopfuse.step import Step
from loopfuse.trail import Trail
from loopfuse.transcripts import Prompt, Run
from loopfuse.verdict import Action

_CONTINUE, _NUDGE, _STOP = Action


class Frame(NamedTuple):
    step: int
    reading: Reading | None
    """``None`` where the step did not reach the judge, as when a stop held."""
    fixed: Action
    """What happens under any thresholds: a budget's warning, or a stop that comes at once."""


@dataclass(frozen=True, slots=True)
class Tape:
    """A run's steps, turn by turn, with all that does not depend on the thresholds."""

    turns: tuple[tuple[Frame, ...], ...]


class _Listener:
    """Stands in for a session's judge, and takes down its readings."""

    def __init__(self, judge: Judge, loops: Loops) -> None:
        self._judge, self._loops = judge, loops
        self.turns: list[list[Frame]] = [[]]
        self.reading: Reading | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._judge, name)

    def step(self, trail: Trail, step: Step, number: int, time: float | None) -> Finding:
        self.reading = reading = self._judge.read(trail, step, number, time)
        # The session must hold such a stop here too: that changes what it makes of the next turn.
        if decide(Standing(), reading, self._loops) is _STOP:
            return Finding(_STOP, reading.kind)
        return Finding(_CONTINUE)

    def new_turn(self, trail: Trail, goal: str | None) -> None:
        self._judge.new_turn(trail, goal)
        self.turns.append([])


def record(judge: Judge, run: Run, config: Config | None = None) -> Tape:
    """The judge's readings of a run. A real session keeps the turns, clock and budgets."""
    config = (config or Config()).derive(semantic=False, watch_only=False)
    listener = _Listener(judge, config.loops)
    session, number = Detector(config, clock=None, judge=cast(Judge, listener)).session(), 0
    for event in run.events:
        if isinstance(event, Prompt):
            session.hear(event.text, event.time, event.speaker)
            continue
        number, listener.reading = number + 1, None
        fixed = session.observe(event).action
        listener.turns[-1].append(Frame(number, listener.reading, fixed))
    return Tape(tuple(tuple(turn) for turn in listener.turns if turn))


def play(tape: Tape, loops: Loops, *, until_nudge: bool = False) -> tuple[int | None, int | None]:
    """The steps of the first nudge and the first stop, as ``scan`` would find them."""
    nudge = stop = None
    for turn in tape.turns:
        standing = Standing()
        for step, reading, fixed in turn:
            action = decide(standing, reading, loops) if reading else _CONTINUE
            if action is _STOP or fixed is _STOP:
                stop = stop or step
                break
            if action is _NUDGE or fixed is _NUDGE:
                if until_nudge:
                    return step, stop
                nudge = nudge or step
        if nudge and stop:
            break
    return nudge, stop
