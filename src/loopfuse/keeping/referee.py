"""What each call on a session does to its state. No locks and no I/O: it may be run twice."""

from collections.abc import Sequence
from typing import Any

from loopfuse.finding import Finding
from loopfuse.keeping import reports
from loopfuse.keeping.budgets import Gauge
from loopfuse.keeping.clerk import Clerk
from loopfuse.keeping.reports import BESIDE, FEED, OBSERVE, RECORD, Mark
from loopfuse.keeping.spending import estimate, tally_of, tokens_in
from loopfuse.keeping.state import State, Turn
from loopfuse.keeping.wording import name_of
from loopfuse.layers.text import digest
from loopfuse.loop_settings import Tool
from loopfuse.messages import language_of
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.transcripts import Prompt, read_new
from loopfuse.transcripts.times import read_time
from loopfuse.verdict import Action, Kind, Verdict


class Referee(Clerk):
    """One method for each of ``Session``'s, which says what they are for."""

    def open(self, goal: str | None, client: str | None, metadata: str | None) -> None:
        ledger = self.ledger
        ledger.client = ledger.client if client is None else client
        ledger.metadata = metadata or ledger.metadata
        if goal and digest(goal) != ledger.goal:
            ledger.goal = digest(goal)
            self.new_turn(goal)

    def observe(self, step: Step) -> Verdict:
        if step.id and (age := reports.redelivered(self.ledger.reports, step.id)) is not None:
            return self.standing() if age else self.latest()
        marks = reports.marks_of(step)
        now = self._tick(read_time(step.time, strict=False))
        self._pay(step, marks, OBSERVE)
        return self._report(step, marks, OBSERVE, now)

    def record(self, calls: Sequence[ToolCall]) -> Verdict:
        ledger = self.ledger
        mine: list[ToolCall] = []
        for call in calls:
            if not reports.leaves(ledger.reports, name_of(call.name)):
                # Only the first stands for a step, should a whole step turn out to hold them.
                reports.claim(ledger.reports, RECORD | BESIDE * bool(mine), reports.mark_of(call))
                mine.append(call)
            elif call.name in self.rules.budgets.calls:
                ledger.turn.running[call.name] = ledger.turn.running.get(call.name, 0) + 1
        return self._judge(Step(calls=mine), self._tick(None)) if mine else self.standing()

    def feed(self, messages: Sequence[Any], usage: Usage | None, model: str | None) -> Verdict:
        ledger, feed = self.ledger, self.ledger.feed
        update = read_new(messages, feed.cursor)
        times = self._times(update, working=feed.cursor.working)
        feed.cursor = update.cursor
        done = (event for event in reversed(update.events) if isinstance(event, Step))
        newest = update.pending or next(done, None)
        worst = None
        for event, now in times:
            if isinstance(event, Prompt):
                if self._hear(event.text, now, event.speaker):
                    worst = None  # A person has answered whatever came before.
                continue
            step, marks = event, reports.marks_of(event)
            if step.usage:  # It has none if it was paid for while it waited for its results.
                if usage and event is newest:
                    step = step.model_copy(update={"usage": usage})
                if model and not step.model:
                    step = step.model_copy(update={"model": model})
                self._pay(step, marks, FEED)
            if event is update.pending:
                self._announce(step)
                self._tell("charge", self.standing())
                continue
            steps = ledger.steps
            verdict = self._report(step, marks, FEED, now)
            feed.steps += ledger.steps - steps
            if worst is None or verdict.action.severity >= worst.action.severity:
                worst = verdict
        if worst and worst.action is Action.STOP:
            return worst
        return self._out_of_money() or worst or self.standing()

    def charge(self, usage: Usage, model: str | None) -> Verdict:
        self._book(tally_of(usage), name_of(model or self.ledger.model), self.ledger.spent)
        self._tell("charge", self.standing())
        return self._out_of_money() or self.standing()

    def hear(self, text: str, at: float | None, speaker: str | None) -> bool:
        return self._hear(text, self._tick(at), speaker)

    def new_turn(self, goal: str | None) -> None:
        self.ledger.context += tokens_in(goal)
        self._start_turn(goal, self._tick(None))

    def resume(self) -> None:
        ledger = self.ledger
        if any(gauge.spent for gauge in self.rules.budgets.of_turn(ledger)):
            ledger.turn = Turn(ledger.turn.number)
        ledger.turn.number += 1
        ledger.turn.stop = ledger.latest = None
        ledger.turn.resting.clear()
        self.rules.judge.resume(self.state.trail)
        self._tell("resume", self.standing())

    def check(self, call: ToolCall) -> Verdict:
        rules, ledger = self.rules, self.ledger
        if ledger.turn.stop:
            return ledger.turn.stop
        budgets = rules.budgets
        for gauge in budgets.of_next_call(ledger.turn, call.name) + budgets.of_money(self.state):
            if gauge.spent:
                return rules.wording.gauge(gauge, self.standing(), ledger.language)
        if call.name in ledger.turn.resting:
            now = self._tick(None) or ledger.timeline.now or 0
            if (until := ledger.turn.resting.get(call.name, now)) > now:
                quiet = self.standing()
                return rules.wording.resting(call.name, until - now, quiet, ledger.language)
        if finding := rules.judge.check(self.state.trail, call):
            return rules.wording.finding(finding, ledger.steps + 1, ledger.language, blocked=True)
        return self.standing()

    def over_budget(self) -> Verdict | None:
        self._tick(None)
        return self._stop_for(self._gauges())

    def chant(self, finding: Finding) -> Verdict:
        ledger = self.ledger
        verdict = self.rules.wording.finding(finding, ledger.steps + 1, ledger.language)
        return ledger.turn.stop or self._tell("verdict", self._give(verdict))

    def close(self) -> State:
        """Leave an empty session behind, and return what was there."""
        self._tell("close", self.latest())
        old = State()
        old.become(self.state)
        self.state.become(State())
        return old

    def _hear(self, text: str, now: float | None, speaker: str | None) -> bool:
        ledger = self.ledger
        ledger.context += tokens_in(text)
        # Even with inference off, the message that opens a session is its goal.
        listening = self.rules.config.infer_turns or not (ledger.steps or ledger.turn.number)
        human = listening and self.rules.judge.hear(self.state.trail, text, now, speaker)
        # A goal that was given to the session comes by again as the first message.
        if human and (ledger.turn.steps or ledger.turn.stop or digest(text) != ledger.goal):
            self._start_turn(text, now)
        return human

    def _start_turn(self, goal: str | None, now: float | None) -> None:
        ledger = self.ledger
        ledger.turn = Turn(ledger.turn.number + 1, now)
        ledger.latest = None
        if goal:
            ledger.language = language_of(goal, ledger.language)
        self.rules.judge.new_turn(self.state.trail, goal)
        self._tell("turn", self.standing(), text=goal)

    def _pay(self, step: Step, marks: list[Mark], source: int) -> None:
        ledger = self.ledger
        if reports.claim(ledger.reports, source, reports.payment_mark(marks)):
            return
        if step.model:
            ledger.model = name_of(step.model)
        tally = tally_of(step.usage) if step.usage else estimate(ledger, step)
        ledger.context = tally.input + tally.output or ledger.context
        self._book(tally, ledger.model, ledger.feed.spent if source == FEED else ledger.spent)

    def _announce(self, step: Step) -> None:
        for call in step.calls:
            reports.announce(self.ledger.reports, name_of(call.name))

    def _report(self, step: Step, marks: list[Mark], source: int, now: float | None) -> Verdict:
        """Judge as much of a whole step as has not been counted already."""
        ledger = self.ledger
        self._announce(step)
        ledger.turn.running.clear()
        before = [reports.claim(ledger.reports, source, mark) for mark in marks]
        if not any(before):
            return self._judge(step, now)
        new = [call for call, seen in zip(step.calls, before, strict=False) if not seen]
        # The guard could not know that these calls were one step.
        extra = max(before.count(RECORD) - (not new), 0)
        ledger.turn.steps = max(ledger.turn.steps - extra, 0)
        if new:
            return self._judge(step.model_copy(update={"calls": new}), now)
        self._tell("charge", self.standing())
        return self._out_of_money() or self.standing()

    def _judge(self, step: Step, now: float | None) -> Verdict:
        rules, ledger, turn = self.rules, self.ledger, self.ledger.turn
        ledger.steps += 1
        turn.steps += 1
        for call in step.calls:
            ledger.context += tokens_in(call.result)
            if call.name in rules.budgets.calls:
                turn.calls[call.name] = turn.calls.get(call.name, 0) + 1
        if turn.stop:
            return self._tell("step", turn.stop, step)
        verdict = self._find_loop(step, now)
        gauges = self._gauges()
        if gauges and verdict.action is not Action.STOP:
            verdict = self._budgeted(verdict, gauges)
        return self._tell("step", self._give(verdict), step)

    def _find_loop(self, step: Step, now: float | None) -> Verdict:
        rules, ledger, turn = self.rules, self.ledger, self.ledger.turn
        if turn.resting and now is not None:
            turn.resting = {tool: until for tool, until in turn.resting.items() if until > now}
            if step.calls and all(call.name in turn.resting for call in step.calls):
                return self.standing()
        finding = rules.judge.step(self.state.trail, step, ledger.steps, now)
        verdict = rules.wording.finding(finding, ledger.steps, ledger.language)
        if verdict.action is not Action.STOP or verdict.kind is Kind.CHANT or now is None:
            return verdict
        # If all of the step's tools are set up for it, they rest instead, with a clean slate.
        tools = rules.config.tools
        rests = {call.name: tools.get(call.name, Tool()).cooldown or 0 for call in step.calls}
        if not rests or not all(rests.values()):
            return verdict
        turn.resting |= {tool: now + rest for tool, rest in rests.items()}
        rules.judge.resume(self.state.trail)
        return rules.wording.resting(
            ", ".join(rests), max(rests.values()), verdict, ledger.language
        )

    def _gauges(self) -> list[Gauge]:
        return self.rules.budgets.of_turn(self.ledger) + self.rules.budgets.of_money(self.state)

    def _budgeted(self, verdict: Verdict, gauges: list[Gauge]) -> Verdict:
        warned = self.ledger.turn.warned
        gauge = next((gauge for gauge in gauges if gauge.spent), None)
        if gauge is None and verdict.action is Action.CONTINUE:
            gauge = next((gauge for gauge in gauges if gauge.key not in warned), None)
            warned += [gauge.key] if gauge else []
        return self.rules.wording.gauge(gauge, verdict, self.ledger.language) if gauge else verdict

    def _out_of_money(self) -> Verdict | None:
        """A stop that is due between steps, so that the next request need not be made."""
        return self.ledger.turn.stop or self._stop_for(self.rules.budgets.of_money(self.state))

    def _stop_for(self, gauges: list[Gauge]) -> Verdict | None:
        ledger, wording = self.ledger, self.rules.wording
        for gauge in gauges:
            if gauge.spent:
                verdict = wording.gauge(gauge, wording.quiet(ledger.steps), ledger.language)
                return verdict if ledger.turn.stop else self._tell("verdict", self._give(verdict))
        return None
