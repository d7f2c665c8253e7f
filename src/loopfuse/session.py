"""One agent run or conversation, as its host sees it."""

import asyncio
from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import Any, Self, cast

from loopfuse._detection.chant import ChantWatch
from loopfuse._detection.finding import Finding
from loopfuse._detection.text import digest
from loopfuse._session import dedupe, scopes
from loopfuse._session.feed import feed
from loopfuse._session.local import LocalCopy
from loopfuse._session.spending import spending_of
from loopfuse._session.state import SessionTotals, State, TurnState, pack_snapshot, unpack_snapshot
from loopfuse._session.transaction import Handle, budgeted, transaction
from loopfuse._values import expect
from loopfuse.config import Config
from loopfuse.step import Spending, Step, ToolCall
from loopfuse.transcripts.times import read_time
from loopfuse.transcripts.usage import estimate_tokens, read_usage
from loopfuse.verdict import Kind, Verdict


def current_session() -> "Session | None":
    """The session of the innermost ``with session:`` in this thread or task."""
    return cast(Session | None, scopes.current())


class Session(Handle):
    """Made by ``Detector.session``. Safe to use from several threads."""

    __slots__ = ()

    @budgeted
    def observe(self, step: Step) -> Verdict:
        """Judge one model reply, with its calls and their results."""
        expect(Step, step, "observe")
        engine = self._engine
        if step.id and (age := dedupe.redelivered(engine.totals.dedupe, step)) is not None:
            return engine.unchanged() if age else engine.latest()
        keys, now = dedupe.keys_of(step), engine.tick(read_time(step.time, strict=False))
        engine.charge_step(step, keys, dedupe.OBSERVE)
        return engine.report(step, keys, dedupe.OBSERVE, now)

    async def aobserve(self, step: Step) -> Verdict:
        """``observe`` in a worker thread."""
        return await asyncio.to_thread(self.observe, step)

    @budgeted
    def feed(
        self, messages: Sequence[Any], *, usage: object = None, model: str | None = None
    ) -> Verdict:
        """Judge what is new in a provider's message list, and return the most severe verdict.

        ``usage`` is that of one request, and always counts: pass it once, with the reply.
        """
        expect(str, model or "", "model")
        return feed(self._engine, messages, read_usage(usage), model)

    async def afeed(
        self, messages: Sequence[Any], *, usage: object = None, model: str | None = None
    ) -> Verdict:
        """``feed`` in a worker thread."""
        return await asyncio.to_thread(self.feed, messages, usage=usage, model=model)

    @budgeted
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

    @budgeted
    def charge(self, usage: object, model: str | None = None) -> Verdict:
        """Count a model request that is no step, such as a summary. Takes any provider's usage."""
        expect(str, model or "", "model")
        engine = self._engine
        if found := read_usage(usage):
            engine.charge(found, model)
        else:
            given = type(usage).__name__
            fault = f"charge found no usage in its argument ({given}), and counted nothing."
            engine.outcome.faults.append(fault)
        engine.emit("charge", engine.unchanged())
        return engine.spending_stop() or engine.unchanged()

    @budgeted
    def check(self, call: ToolCall) -> Verdict:
        """Ask before running a call; nothing is recorded.

        Continue: run it. Nudge: skip it, and give the model ``message`` as its result. Stop: end.
        """
        expect(ToolCall, call, "check")
        engine, totals, turn = self._engine, self._engine.totals, self._engine.totals.turn
        budgets, messages, verdict = engine.budgets, engine.messages, engine.unchanged()
        if turn.stop:
            return turn.stop
        for status in budgets.of_next_call(turn, call.name) + engine.spending_statuses():
            if status.spent:
                return messages.for_budget(status, verdict, totals.language)
        if until := turn.cooldowns.get(call.name):
            now = engine.tick(None) or totals.timeline.now or 0
            if until > now:
                return messages.for_cooldown(call.name, until - now, verdict, totals.language)
        if finding := engine.pipeline.check(engine.state.detection, call):
            return messages.for_finding(finding, totals.steps + 1, totals.language)
        return verdict

    @budgeted
    def over_budget(self) -> Verdict | None:
        """Ask before a model request: the stop of a spent budget, even if a loop's stop holds."""
        self._engine.tick(None)
        held = self._engine.totals.turn.stop  # A sub-agent that went too deep has left only this.
        spent = self._engine.stop_for(self._engine.budget_statuses())
        return spent or (held if held and held.kind is Kind.BUDGET else None)

    @transaction
    def stream(self) -> "Stream":
        """Watch one streamed reply for chanting. Report the finished step as usual."""
        engine = self._engine
        return Stream(self, engine.pipeline.chant_watch(engine.state.detection), engine.unchanged())

    @transaction
    def hear(
        self, text: str, time: float | datetime | None = None, speaker: str | None = None
    ) -> bool:
        """Report a user-role message, from a person or a framework. True if it began a turn."""
        expect(str, text, "hear")
        return self._engine.hear(text, self._engine.tick(read_time(time, strict=False)), speaker)

    @transaction
    def new_turn(self, goal: str | None = None) -> None:
        """A person has asked for something. Clears evidence, a stop and the turn's budgets."""
        expect(str, goal or "", "goal")
        self._engine.totals.context += estimate_tokens(goal)
        self._engine.start_turn(goal, self._engine.tick(None))

    @transaction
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

    @transaction
    def snapshot(self) -> bytes:
        """The whole state, for ``Detector.restore``."""
        return pack_snapshot(self.id, self._engine.state)

    def suspend(self) -> None:
        """The run may be over. The session is closed after 1,000 more are, unless it is used."""
        if self._components.events.subscribers:
            self._announce_suspension()
        self._entry.copy.used_elsewhere = False
        if oldest := self._components.registry.suspend(self, self._entry):
            oldest._close(unless_continued=True)

    def close(self) -> None:
        """Free the id and the store's copy. This object keeps its figures, to be read."""
        self._close(unless_continued=False)

    @property
    def id(self) -> str:
        return self._entry.id

    @property
    @transaction
    def verdict(self) -> Verdict:
        """The latest verdict of this turn."""
        return self._engine.latest()

    @property
    @transaction
    def usage(self) -> Spending:
        """Tokens and cost so far, in all and by model."""
        return spending_of(self._engine.totals)

    @property
    @transaction
    def steps(self) -> int:
        """How many steps have been counted, over all turns."""
        return self._engine.totals.steps

    @property
    @transaction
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
        scopes.enter(self, self._entry.blocks)
        return self

    def __exit__(self, *_: object) -> None:
        scopes.leave(self._entry.blocks)

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @transaction
    def _configure(self, goal: str | None, client: str | None, metadata: str | None) -> None:
        engine, totals = self._engine, self._engine.totals
        totals.client = totals.client if client is None else client
        totals.metadata = metadata or totals.metadata
        if goal and digest(goal) != totals.goal:
            totals.goal = digest(goal)
            totals.context += estimate_tokens(goal)
            engine.start_turn(goal, engine.tick(None))

    @transaction
    def _restore(self, snapshot: bytes) -> None:
        self._engine.state.replace_with(unpack_snapshot(snapshot)[1])

    @transaction
    def _report_chant(self, finding: Finding) -> Verdict:
        engine, totals = self._engine, self._engine.totals
        verdict = engine.messages.for_finding(finding, totals.steps + 1, totals.language)
        return totals.turn.stop or engine.emit("verdict", engine.keep(verdict))

    @transaction
    def _announce_suspension(self) -> None:
        self._engine.emit("suspend", self._engine.latest())

    def _close(self, *, unless_continued: bool) -> None:
        entry = self._entry
        if self._components.registry.remove(entry):
            state = State(self._erase(unless_continued))
            entry.copy = LocalCopy(self._components.budgets, state, entry.copy.guard)

    @transaction
    def _erase(self, unless_continued: bool) -> SessionTotals:
        """Leave an empty session in the store, and return the totals that it had."""
        engine = self._engine
        engine.emit("close", engine.latest())
        if not (unless_continued and self._entry.copy.used_elsewhere):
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
