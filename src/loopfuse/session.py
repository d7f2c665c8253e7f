"""One agent run or conversation, as its host sees it."""

import asyncio
import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from loopfuse._detection.chant import ChantWatch
from loopfuse._detection.finding import Finding
from loopfuse._detection.text import digest
from loopfuse._session import dedupe
from loopfuse._session.engine import Components, Engine
from loopfuse._session.events import degraded
from loopfuse._session.feed import feed
from loopfuse._session.local import LocalCopy
from loopfuse._session.registry import Entry
from loopfuse._session.spending import counted, spending_of
from loopfuse._session.state import SessionTotals, State, TurnState, pack_snapshot, unpack_snapshot
from loopfuse._values import clean_name, expect
from loopfuse.config import Config
from loopfuse.step import Spending, Step, ToolCall
from loopfuse.transcripts.times import read_time
from loopfuse.transcripts.usage import estimate_tokens, read_usage
from loopfuse.verdict import Verdict

P = ParamSpec("P")
T = TypeVar("T")

# The stack is in the context, not on the session, which many tasks may have entered at once.
_ENTERED: ContextVar[tuple["Session", ...]] = ContextVar("loopfuse_sessions", default=())


def current_session() -> "Session | None":
    """The session of the innermost ``with session:`` in this thread or task."""
    entered = _ENTERED.get()
    return entered[-1] if entered else None


def _transaction(
    method: Callable[Concatenate["Session", P], T],
) -> Callable[Concatenate["Session", P], T]:
    """Run a method under the session's lock, with ``self._engine`` on its latest state.

    If another worker writes to the store first, the method runs again on that worker's state.
    """

    @functools.wraps(method)
    def run(self: "Session", /, *arguments: P.args, **options: P.kwargs) -> T:
        components, entry, copy = self._components, self._entry, self._entry.copy
        components.registry.touch(self, entry)
        with copy.guard.lock:
            copy.load()
            saved = False
            while not saved:
                self._engine = engine = Engine(components, entry, copy.state)
                try:
                    result = method(self, *arguments, **options)
                finally:
                    del self._engine
                saved = copy.save()
            offline = copy.offline
        copy.flush()
        components.events.publish(entry.id, engine.outcome, offline=offline)
        return cast(T, degraded(result)) if offline and isinstance(result, Verdict) else result

    return run


class Session:
    """Made by ``Detector.session``. Safe to use from several threads."""

    __slots__ = ("__weakref__", "_components", "_engine", "_entry")
    _engine: Engine

    def __init__(self, components: Components, entry: Entry) -> None:
        self._components, self._entry = components, entry

    @_transaction
    def observe(self, step: Step) -> Verdict:
        """Judge one model reply, with its calls and their results."""
        expect(Step, step, "observe")
        engine = self._engine
        if step.id and (age := dedupe.redelivered(engine.totals.dedupe, step.id)) is not None:
            return engine.unchanged() if age else engine.latest()
        keys, now = dedupe.keys_of(step), engine.tick(read_time(step.time, strict=False))
        engine.charge_step(step, keys, dedupe.OBSERVE)
        return engine.report(step, keys, dedupe.OBSERVE, now)

    async def aobserve(self, step: Step) -> Verdict:
        """``observe`` in a worker thread."""
        return await asyncio.to_thread(self.observe, step)

    @_transaction
    def feed(
        self, messages: Sequence[Any], *, usage: object = None, model: str | None = None
    ) -> Verdict:
        """Judge what is new in a provider's message list, and return the most severe verdict.

        For messages that do not say, ``usage`` is that of the newest reply, if it is new.
        """
        expect(str, model or "", "model")
        return feed(self._engine, messages, read_usage(usage), model)

    async def afeed(
        self, messages: Sequence[Any], *, usage: object = None, model: str | None = None
    ) -> Verdict:
        """``feed`` in a worker thread."""
        return await asyncio.to_thread(self.feed, messages, usage=usage, model=model)

    @_transaction
    def record(self, *calls: ToolCall) -> Verdict:
        """Report a finished call, or several that ran together.

        They are one step, unless ``observe`` or ``feed`` reports them too.
        """
        for call in calls:
            expect(ToolCall, call, "record")
        engine, totals = self._engine, self._engine.totals
        own: list[ToolCall] = []
        for call in calls:
            if not dedupe.defer(totals.dedupe, call):
                source = dedupe.RECORD | dedupe.PARALLEL * bool(own)
                dedupe.claim(totals.dedupe, source, dedupe.key_of(call))
                own.append(call)
            elif call.name in engine.budgets.calls:
                totals.turn.running[call.name] = totals.turn.running.get(call.name, 0) + 1
        return engine.judge(Step(calls=own), engine.tick(None)) if own else engine.unchanged()

    @_transaction
    def charge(self, usage: object, model: str | None = None) -> Verdict:
        """Count a model request that is no step, such as a summary. Takes any provider's usage."""
        expect(str, model or "", "model")
        engine = self._engine
        if found := read_usage(usage):
            engine.charge(counted(found), clean_name(model or engine.totals.model))
        else:
            given = type(usage).__name__
            fault = f"charge found no usage in its argument ({given}), and counted nothing."
            engine.outcome.faults.append(fault)
        engine.emit("charge", engine.unchanged())
        return engine.spending_stop() or engine.unchanged()

    @_transaction
    def check(self, call: ToolCall) -> Verdict:
        """Ask before running a call; nothing is recorded.

        Continue: run it. Nudge: skip it, and give the model ``message`` as its result. Stop: end.
        """
        expect(ToolCall, call, "check")
        engine, totals, turn = self._engine, self._engine.totals, self._engine.totals.turn
        budgets, messages, verdict = engine.budgets, engine.messages, engine.unchanged()
        if turn.stop:
            return turn.stop
        for status in budgets.of_next_call(turn, call.name) + budgets.of_spending(engine.state):
            if status.spent:
                return messages.for_budget(status, verdict, totals.language)
        if until := turn.cooldowns.get(call.name):
            now = engine.tick(None) or totals.timeline.now or 0
            if until > now:
                return messages.for_cooldown(call.name, until - now, verdict, totals.language)
        if finding := engine.pipeline.check(engine.state.detection, call):
            return messages.for_finding(finding, totals.steps + 1, totals.language)
        return verdict

    @_transaction
    def over_budget(self) -> Verdict | None:
        """Ask before a model request: the stop of a spent budget, even if a loop's stop holds."""
        self._engine.tick(None)
        return self._engine.stop_for(self._engine.budget_statuses())

    @_transaction
    def stream(self) -> "Stream":
        """Watch one streamed reply for chanting. Report the finished step as usual."""
        engine = self._engine
        return Stream(self, engine.pipeline.chant_watch(engine.state.detection), engine.unchanged())

    @_transaction
    def hear(
        self, text: str, time: float | datetime | None = None, speaker: str | None = None
    ) -> bool:
        """Report a user-role message, from a person or a framework. True if it began a turn."""
        expect(str, text, "hear")
        return self._engine.hear(text, self._engine.tick(read_time(time, strict=False)), speaker)

    @_transaction
    def new_turn(self, goal: str | None = None) -> None:
        """A person has asked for something. Clears evidence, a stop and the turn's budgets."""
        expect(str, goal or "", "goal")
        self._engine.totals.context += estimate_tokens(goal)
        self._engine.start_turn(goal, self._engine.tick(None))

    @_transaction
    def resume(self) -> None:
        """A person overrides a stop. Tokens and money stay spent."""
        engine, totals = self._engine, self._engine.totals
        if any(status.spent for status in engine.budgets.of_turn(totals)):
            totals.turn = TurnState(totals.turn.number)
        totals.turn.number += 1
        totals.turn.stop = totals.latest = None
        totals.turn.cooldowns.clear()
        engine.state.detection.clear()
        engine.emit("resume", engine.unchanged())

    @_transaction
    def snapshot(self) -> bytes:
        """The whole state, for ``Detector.restore``."""
        return pack_snapshot(self.id, self._engine.state)

    def suspend(self) -> None:
        """The run may be over. The session is closed after 1,000 more are, unless it is used."""
        if self._components.events.subscribers:
            self._announce_suspension()
        if oldest := self._components.registry.suspend(self, self._entry):
            oldest.close()

    def close(self) -> None:
        """Free the id and the store's copy. This object keeps its figures, to be read."""
        entry = self._entry
        if self._components.registry.remove(entry):
            entry.copy = LocalCopy(self._components.budgets, State(self._erase()), entry.copy.guard)

    @property
    def id(self) -> str:
        return self._entry.id

    @property
    @_transaction
    def verdict(self) -> Verdict:
        """The latest verdict of this turn."""
        return self._engine.latest()

    @property
    @_transaction
    def usage(self) -> Spending:
        """Tokens and cost so far, in all and by model."""
        return spending_of(self._engine.totals)

    @property
    @_transaction
    def steps(self) -> int:
        """How many steps have been counted, over all turns."""
        return self._engine.totals.steps

    @property
    @_transaction
    def client(self) -> str | None:
        return self._engine.totals.client

    @property
    def config(self) -> Config:
        return self._components.config

    @property
    def closed(self) -> bool:
        return self._entry.closed

    @property
    def notes(self) -> dict[Hashable, Any]:
        """For the data of subscribers and adapters. It stays in this process."""
        return self._entry.notes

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

    @_transaction
    def _configure(self, goal: str | None, client: str | None, metadata: str | None) -> None:
        engine, totals = self._engine, self._engine.totals
        totals.client = totals.client if client is None else client
        totals.metadata = metadata or totals.metadata
        if goal and digest(goal) != totals.goal:
            totals.goal = digest(goal)
            totals.context += estimate_tokens(goal)
            engine.start_turn(goal, engine.tick(None))

    @_transaction
    def _restore(self, snapshot: bytes) -> None:
        self._engine.state.replace_with(unpack_snapshot(snapshot)[1])

    @_transaction
    def _report_chant(self, finding: Finding) -> Verdict:
        engine, totals = self._engine, self._engine.totals
        verdict = engine.messages.for_finding(finding, totals.steps + 1, totals.language)
        return totals.turn.stop or engine.emit("verdict", engine.keep(verdict))

    @_transaction
    def _announce_suspension(self) -> None:
        self._engine.emit("suspend", self._engine.latest())

    @_transaction
    def _erase(self) -> SessionTotals:
        """Leave an empty session in the store, and return the totals that it had."""
        engine = self._engine
        engine.emit("close", engine.latest())
        engine.state.replace_with(State())
        return engine.totals


class Stream:
    """One streamed reply. Made by ``Session.stream``."""

    def __init__(self, session: Session, watch: ChantWatch | None, verdict: Verdict) -> None:
        self._session, self._watch, self._verdict = session, watch, verdict

    def add(self, chunk: str | None) -> Verdict:
        """Take the next piece of text, and return the verdict on the reply so far."""
        expect(str, chunk or "", "add")
        pipeline = self._session._components.pipeline
        if chunk and self._verdict.kind is None and (finding := pipeline.chant(self._watch, chunk)):
            self._verdict = self._session._report_chant(finding)
        return self._verdict
