"""One agent run or conversation, as its host sees it."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Self, TypeVar

from loopfuse.config import Config
from loopfuse.errors import ConfigError, InputError
from loopfuse.finding import Finding
from loopfuse.keeping.announcer import Announcer, degraded, log, log_verdict
from loopfuse.keeping.clerk import Rules
from loopfuse.keeping.keeper import Keeper
from loopfuse.keeping.referee import Referee
from loopfuse.keeping.shelf import Seat, Shelf
from loopfuse.keeping.spending import Spending, spending_of
from loopfuse.keeping.state import State, pack_snapshot
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.transcripts.times import read_time
from loopfuse.transcripts.usage import read_usage
from loopfuse.verdict import Verdict

T = TypeVar("T")

# A stack in the context, not on the session, which many tasks may be inside at once.
_ENTERED: ContextVar[tuple["Session", ...]] = ContextVar("loopfuse_sessions", default=())


def current_session() -> "Session | None":
    """The session of the innermost ``with session:`` in this thread or task."""
    entered = _ENTERED.get()
    return entered[-1] if entered else None


class Session:
    """Made by ``Detector.session``. Safe to use from several threads."""

    __slots__ = ("__weakref__", "_announcer", "_rules", "_seat", "_shelf")

    def __init__(
        self, seat: Seat, rules: Rules, shelf: "Shelf[Session]", announcer: Announcer
    ) -> None:
        self._seat = seat
        self._rules = rules
        self._shelf = shelf
        self._announcer = announcer

    def observe(self, step: Step) -> Verdict:
        """Judge one model reply, with its calls and their results."""
        expect(Step, step, "observe")
        return self._judge(Referee.observe, step)

    async def aobserve(self, step: Step) -> Verdict:
        """``observe`` in a worker thread."""
        return await asyncio.to_thread(self.observe, step)

    def feed(
        self, messages: Sequence[Any], *, usage: object = None, model: str | None = None
    ) -> Verdict:
        """Judge what is new in a provider's message list, and return the most severe verdict.

        For messages that do not say, ``usage`` is that of the newest reply, if it is new.
        """
        expect(str, model or "", "model")
        return self._judge(Referee.feed, messages, read_usage(usage), model)

    async def afeed(
        self, messages: Sequence[Any], *, usage: object = None, model: str | None = None
    ) -> Verdict:
        """``feed`` in a worker thread."""
        return await asyncio.to_thread(self.feed, messages, usage=usage, model=model)

    def record(self, *calls: ToolCall) -> Verdict:
        """Report a finished call, or several that ran together.

        They are one step, unless ``observe`` or ``feed`` reports them too.
        """
        for call in calls:
            expect(ToolCall, call, "record")
        return self._judge(Referee.record, calls)

    def charge(self, usage: object, model: str | None = None) -> Verdict:
        """Count a model request that is no step, such as a summary. Takes any provider's usage."""
        expect(str, model or "", "model")
        if (counted := read_usage(usage)) is None:
            given = type(usage).__name__
            self._announcer.fault(
                f"charge found no usage in its argument ({given}), and counted nothing."
            )
        return self._judge(Referee.charge, counted or Usage(), model)

    def check(self, call: ToolCall) -> Verdict:
        """Ask before running a call; nothing is recorded.

        Continue: run it. Nudge: skip it, and give the model ``message`` as its result. Stop: end.
        """
        expect(ToolCall, call, "check")
        return self._judge(Referee.check, call)

    def over_budget(self) -> Verdict | None:
        """Ask before a model request: the stop of a spent budget, even if a loop's stop holds."""
        return self._read(Referee.over_budget)

    def stream(self) -> "Stream":
        """Watch one streamed reply for chanting. Report the finished step as usual."""
        watch, verdict = self._read(
            lambda referee: (self._rules.judge.chant(referee.state.trail), referee.standing())
        )
        return Stream(watch.add, verdict, lambda finding: self._judge(Referee.chant, finding))

    def hear(
        self, text: str, time: float | datetime | None = None, speaker: str | None = None
    ) -> bool:
        """Take a user message that a harness may have written. True if it began a turn."""
        expect(str, text, "hear")
        return self._run(Referee.hear, text, read_time(time, strict=False), speaker)[0]

    def new_turn(self, goal: str | None = None) -> None:
        """A person has asked for something. Clears evidence, a stop and the turn's budgets."""
        expect(str, goal or "", "goal")
        self._run(Referee.new_turn, goal)

    def resume(self) -> None:
        """A person overrides a stop. Tokens and money stay spent."""
        self._run(Referee.resume)

    def snapshot(self) -> bytes:
        """The whole state, for ``Detector.restore``."""
        return self._read(lambda referee: pack_snapshot(self.id, referee.state))

    def close(self) -> None:
        """Free the id and the store's copy. This object keeps its figures, to be read."""
        if self._shelf.remove(self._seat):
            old = self._run(Referee.close)[0]
            old.drop_trail()
            self._seat.keeper = Keeper(self._rules.budgets, old)

    @property
    def id(self) -> str:
        return self._seat.id

    @property
    def verdict(self) -> Verdict:
        """The latest verdict of this turn."""
        return self._judge(Referee.latest)

    @property
    def usage(self) -> Spending:
        """Tokens and cost so far, in all and by model."""
        return self._read(lambda referee: spending_of(referee.ledger))

    @property
    def steps(self) -> int:
        """How many steps have been counted, over all turns."""
        return self._read(lambda referee: referee.ledger.steps)

    @property
    def client(self) -> str | None:
        return self._read(lambda referee: referee.ledger.client)

    @property
    def config(self) -> Config:
        return self._rules.config

    def __enter__(self) -> Self:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        # A generator may be finished in another context than the one that it began in.
        entered = _ENTERED.get()
        if self in entered:
            at = len(entered) - 1 - entered[::-1].index(self)
            _ENTERED.set(entered[:at] + entered[at + 1 :])

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    def _judge(self, operation: Callable[..., Verdict], *arguments: object) -> Verdict:
        verdict, without_store = self._run(operation, *arguments)
        if verdict.degraded:
            self._announcer.fault("The embedding model failed. The other layers go on judging.")
        return degraded(verdict) if without_store else verdict

    def _read(self, look: Callable[[Referee], T]) -> T:
        return self._run(look)[0]

    def _run(self, operation: Callable[..., T], *arguments: object) -> tuple[T, bool]:
        seat, announcer = self._seat, self._announcer

        def attempt(state: State) -> tuple[Referee, T]:
            referee = Referee(self._rules, state, seat.id, watched=bool(announcer.subscribers))
            return referee, operation(referee, *arguments)

        self._shelf.use(self, seat)
        (referee, result), without_store = seat.keeper.run(attempt)
        for verdict in referee.alarms:
            log_verdict(seat.id, verdict)
        if referee.costly:
            log.warning("Session %.200r has cost $%.2f so far.", seat.id, referee.ledger.cost)
        for event in referee.events or ():
            announcer.send(event, without_store)
        if referee.unpriced is not None:
            self._no_price(referee.unpriced)
        return result, without_store

    def _no_price(self, model: str) -> None:
        cause = f"the price of {model!r} is unknown" if model else "no model was named"
        cure = "Set" if model else "Pass the model's name with its usage, or set"
        message = (
            f"A cost budget is set, but {cause}. {cure} input and output, in dollars for a million "
            f'tokens, under [prices."{model or "*"}"].'
        )
        if not self._rules.config.watch_only:
            raise ConfigError(message)
        self._announcer.fault(message)


class Stream:
    """One streamed reply. Made by ``Session.stream``."""

    def __init__(
        self,
        watch: Callable[[str], Finding | None],
        verdict: Verdict,
        report: Callable[[Finding], Verdict],
    ) -> None:
        self._watch = watch
        self._verdict = verdict
        self._report = report

    def add(self, chunk: str | None) -> Verdict:
        """Take the next piece of text, and return the verdict on the reply so far."""
        expect(str, chunk or "", "add")
        if chunk and self._verdict.kind is None and (finding := self._watch(chunk)):
            self._verdict = self._report(finding)
        return self._verdict


def expect(kind: type, value: object, taker: str) -> None:
    """Refuse a wrong argument before it can leave a session half changed."""
    if not isinstance(value, kind):
        misplaced = kind is not str and isinstance(value, list | dict)
        hint = "; a list of messages goes to feed" if misplaced else ""
        raise InputError(f"{taker} takes a {kind.__name__}, not {type(value).__name__}{hint}")
