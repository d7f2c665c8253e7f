"""The bookkeeping that a session's methods share: time, tokens, steps, turns and stops."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loopfuse._detection import turns
from loopfuse._detection.pipeline import Pipeline
from loopfuse._detection.text import digest
from loopfuse._session import dedupe
from loopfuse._session.budgets import Budgets, BudgetStatus
from loopfuse._session.clock import Clock, advance
from loopfuse._session.events import Events, EventType, Outcome, SessionEvent
from loopfuse._session.messages import Messages
from loopfuse._session.registry import Entry, Registry
from loopfuse._session.spending import (
    add_request,
    cost_alert,
    excess,
    priced,
    spending_of,
    summed,
    usage_of,
)
from loopfuse._session.state import State, TurnState
from loopfuse._values import clean_name
from loopfuse._values.nudges import is_nudge
from loopfuse.config import Config, Tool
from loopfuse.locales import language_of
from loopfuse.step import Spending, Step, Usage
from loopfuse.stores.memory import PeriodTotals, added
from loopfuse.transcripts.usage import estimate_tokens
from loopfuse.verdict import Action, Kind, Verdict

#: Steps past the step budget that user messages can get, one each, without starting a turn.
_EXTRA_ATTEMPTS = 10


@dataclass(frozen=True, slots=True)
class Components:
    """What all sessions of a detector share."""

    config: Config
    pipeline: Pipeline
    budgets: Budgets
    messages: Messages
    events: Events
    registry: Registry[Any]
    clock: Clock | None

    @classmethod
    def build(
        cls, config: Config, pipeline: Pipeline, clients: PeriodTotals, clock: Clock | None
    ) -> "Components":
        registry: Registry[Any] = Registry(config, clock or time.monotonic)
        budgets = Budgets(config, clients, clock)
        return cls(config, pipeline, budgets, Messages(config), Events(), registry, clock)


class Engine:
    """Made for one call on a session. It does no I/O, so the call can be run again."""

    def __init__(
        self, components: Components, entry: Entry, state: State, inherited: Sequence[BudgetStatus]
    ) -> None:
        """``inherited`` are the ancestors' budgets, as they stood before this call."""
        self.config, self.pipeline = components.config, components.pipeline
        self.budgets, self.messages = components.budgets, components.messages
        self.clock = components.clock
        self.state = state
        self.totals = totals = state.totals
        self.outcome = Outcome()
        self._entry, self._inherited = entry, inherited
        self._subscribed = bool(components.events.subscribers)
        self._told = 0
        """How many of the outcome's charges have been in an event."""
        # These four go into the next event.
        self._alert = ""
        self._new = False
        self._time: float | None = None
        self._started = time.perf_counter() if self._subscribed else 0.0
        if totals.encoder != self.pipeline.encoder_id:
            if totals.encoder:  # Vectors of different models cannot be compared.
                state.detection.forget_vectors()
                state.rewrite = True
            totals.encoder = self.pipeline.encoder_id

    @property
    def account(self) -> object:
        """Equal for the sessions whose spending goes into the same client's totals."""
        return bool(self.budgets.periods(self.totals)) and (
            self.budgets.clients.place,
            self.totals.client,
        )

    def unchanged(self) -> Verdict:
        """The verdict where there is nothing new to judge: the stop that holds, or continue."""
        return self.totals.turn.stop or self.messages.plain(self.totals.steps)

    def latest(self) -> Verdict:
        return self.totals.latest or self.unchanged()

    def tick(self, timestamp: float | None, *, use_clock: bool = True) -> float | None:
        """Move the session's time to an event, and return it; ``None`` if it is not known."""
        clock, totals = self.clock, self.totals
        self._time = clock() if timestamp is None and clock and use_clock else timestamp
        if self._time is None:
            return None
        now = advance(totals.timeline, self._time, timestamp is None)
        if totals.turn.started is None:
            totals.turn.started = now
        return now

    def charge(self, usage: Usage, model: str | None, *, fed: bool = False) -> Spending:
        """Price one request, and count it."""
        name = clean_name(model or usage.model or self.totals.model)
        spent = self._priced(usage, name)
        self.add(name, spent, fed=fed)
        return spent

    def charge_step(self, step: Step, keys: list[dedupe.Key], source: int) -> None:
        """Charge for the request that gave a reply, unless another method has reported it."""
        totals = self.totals
        if step.model:
            totals.model = clean_name(step.model)
        if dedupe.claim(totals.dedupe, source, dedupe.usage_key(keys)):
            self.correct_estimate(step.usage)
            return
        spent = self.charge(usage_of(totals, step), step.model, fed=source == dedupe.FEED)
        totals.reply_tokens = spent.tokens
        totals.context = spent.tokens or totals.context
        totals.last_estimate = spent if spent.estimated else None

    def correct_estimate(self, usage: Usage | None) -> bool:
        """If the latest reply's tokens were estimated, count what this report of them adds."""
        totals, estimated = self.totals, self.totals.last_estimate
        if estimated is None or usage is None or usage.estimated:
            return False
        totals.last_estimate = None
        self.add(totals.model, excess(self._priced(usage, totals.model), estimated))
        return True

    def add(self, model: str, spent: Spending, *, fed: bool = False, bill: bool = True) -> None:
        """Add to the session's totals, and with ``bill`` to its client's."""
        totals, config, outcome = self.totals, self.config, self.outcome
        if not (spent.tokens or spent.known_cost):
            return
        add_request(totals, model, spent, fed=fed)
        outcome.charges.append((model, spent))
        if bill and totals.client is not None:
            self.state.unbilled = added(self.state.unbilled, (spent.tokens, spent.known_cost))
        model = next((name for name, part in spent.by_model.items() if part.cost is None), model)
        if spent.unpriced_tokens and self.budgets.needs_prices(totals):
            outcome.needs_price(model, enforced=not config.watch_only)
        elif spent.unpriced_tokens and model and config.budget.cost_alert:
            outcome.faults.append(f'The price of {model!r} is unknown. Set [prices."{model}"].')
        if alert := cost_alert(totals, config.budget.cost_alert):
            outcome.cost_alert = self._alert = alert

    def add_delegated(self, charges: list[tuple[str, Spending]], *, bill: bool) -> None:
        """Add what a sub-agent has spent. Its own events have told subscribers of that."""
        for model, spent in charges:
            self.add(model, spent, bill=bill)
        self._told = len(self.outcome.charges)
        self.emit("charge", self.unchanged())

    def _priced(self, usage: Usage, model: str) -> Spending:
        when = time.time() if self._time is None else self._time
        if usage.provider or usage.base_url:
            self.totals.server = model, usage.provider, usage.base_url
        elif (server := self.totals.server) and server[0] == model:
            usage = usage.model_copy(update={"provider": server[1], "base_url": server[2]})
        return priced(usage, model, self.config.prices, when)

    def report(self, step: Step, keys: list[dedupe.Key], source: int, now: float | None) -> Verdict:
        """Judge as much of a whole step as no other method has reported."""
        totals = self.totals
        dedupe.expect_in_steps(totals.dedupe, step)
        totals.turn.running.clear()
        before = [dedupe.claim(totals.dedupe, source, key) for key in keys]
        if not any(before):
            return self.judge(step, now)
        new = [call for call, seen in zip(step.calls, before, strict=False) if not seen]
        # ``record`` counted these calls as a step each, not knowing that they belong together.
        extra = max(before.count(dedupe.RECORD) - (not new), 0)
        totals.turn.steps = max(totals.turn.steps - extra, 0)
        if new:
            return self.judge(step.model_copy(update={"calls": new}), now)
        self.emit("charge", self.unchanged())
        return self.spending_stop() or self.unchanged()

    def judge(self, step: Step, now: float | None) -> Verdict:
        """Count a step, run detection on it, and apply the budgets."""
        totals, turn = self.totals, self.totals.turn
        totals.steps += 1
        turn.steps += 1
        for call in step.calls:
            totals.context += estimate_tokens(call.result)
            if call.name in self.budgets.calls:
                turn.calls[call.name] = turn.calls.get(call.name, 0) + 1
        if turn.stop:
            return self.emit("step", turn.stop, step)
        if self._is_cooling_down(step, now):
            verdict = self.unchanged()
        else:
            finding = self.pipeline.judge(self.state.detection, step, totals.steps, now)
            self.outcome.faults += finding.faults
            verdict = self.messages.for_finding(finding, totals.steps, totals.language)
        if verdict.action is Action.STOP:
            verdict = self._cool_down_instead(step, verdict, now)
        if verdict.action is not Action.STOP and (statuses := self.budget_statuses()):
            verdict = self._with_budgets(verdict, statuses)
        return self.emit("step", self.keep(verdict), step)

    def hear(self, text: str, now: float | None, speaker: str | None) -> bool:
        """Take in a user message. Returns whether it started a turn."""
        totals, turn, detection = self.totals, self.totals.turn, self.state.detection
        totals.context += estimate_tokens(text)
        if not text.strip() or is_nudge(text):
            return False
        is_new = turns.hear(detection, text, totals.steps, now, speaker, stopped=bool(turn.stop))
        # Even with inference off, the message that opens a session is its goal.
        listening = self.config.infer_turns or not (totals.steps or turn.number)
        listening = listening and not turns.from_another_agent(detection, speaker)
        # A program that answers each stop with the same message must not go on for ever.
        most_steps = (self.config.budget.steps or math.inf) + _EXTRA_ATTEMPTS
        if turn.stop and listening and (is_new or turn.steps < most_steps):
            detection.running.policy.lift(turn.stop.kind, self.config.loops)
            turn.stop = totals.latest = None
        elif not turn.steps and digest(text) == totals.goal:
            return is_new  # The goal that the session was opened with has come as a message.
        if is_new and listening:
            self.start_turn(text, now, explicit=False)
        else:
            self.emit("message", self.unchanged(), text=text)
        return is_new and listening

    def start_turn(self, goal: str | None, now: float | None, *, explicit: bool = True) -> None:
        """Restart the turn's budgets. Only a turn that the host starts clears the window too."""
        totals, detection = self.totals, self.state.detection
        totals.turn, totals.latest = TurnState(totals.turn.number + 1, now), None
        totals.dedupe.step_ids.clear()  # Hosts may number their steps afresh in each turn.
        if goal:
            totals.language = language_of(goal, totals.language)
            turns.set_goal(detection, goal)
        if explicit:
            detection.clear()
        self.emit("turn", self.unchanged(), text=goal, cleared=explicit)

    def budget_statuses(self) -> list[BudgetStatus]:
        return self.budgets.of_turn(self.totals) + self.spending_statuses()

    def spending_statuses(self) -> list[BudgetStatus]:
        """The session's, the client's and the ancestors' budgets that are near their limits."""
        found, totals = self.budgets.of_spending(self.state), self.totals
        if self._inherited:
            new = summed(self.outcome.charges)
            for status in self._inherited:
                used = status.used + status.amount(new.tokens, new.known_cost)
                found.append(status._replace(used=used))
        return [s for s in found if s.is_near(s.amount(totals.last_tokens, totals.last_cost))]

    def spending_stop(self) -> Verdict | None:
        """A stop that is due between steps, so that the next request need not be made."""
        return self.totals.turn.stop or self.stop_for(self.spending_statuses())

    def stop_for(self, statuses: list[BudgetStatus]) -> Verdict | None:
        """Stop the session for the first of these budgets that is spent, if there is one."""
        totals, messages = self.totals, self.messages
        for status in statuses:
            if status.spent:
                verdict = messages.for_budget(status, messages.plain(totals.steps), totals.language)
                return verdict if totals.turn.stop else self.emit("verdict", self.keep(verdict))
        return None

    def keep(self, verdict: Verdict) -> Verdict:
        """Make a verdict the session's latest. An enforced stop holds from now on."""
        totals, last = self.totals, self.totals.latest
        if verdict.action is not Action.CONTINUE:
            # In watch-only mode no stop holds, so the same one is reached again at every step.
            self._new = not (last and last.action is verdict.action is Action.STOP)
            if self._new:
                self.outcome.alarms.append(verdict)
            if verdict.action is Action.STOP and verdict.enforced:
                totals.turn.stop = verdict
        totals.latest = verdict
        return verdict

    def emit(
        self,
        what: EventType,
        verdict: Verdict,
        step: Step | None = None,
        text: str | None = None,
        *,
        cleared: bool = False,
    ) -> Verdict:
        """Queue an event for the subscribers, and return its verdict."""
        if self._subscribed:
            totals = self.totals
            started, self._started = self._started, time.perf_counter()
            event = SessionEvent(
                type=what,
                session_id=self._entry.id,
                client=totals.client,
                metadata={} if totals.metadata == "{}" else json.loads(totals.metadata),
                verdict=verdict,
                new=self._new,
                step=step,
                text=text,
                cleared=cleared or what == "resume",
                time=self._time,
                usage=spending_of(totals),
                added=summed(self.outcome.charges[self._told :]),
                cost_alert=self._alert,
                seconds=self._started - started,
                notes=self._entry.notes,
            )
            self.outcome.events.append(event)
            self._told, self._alert, self._new = len(self.outcome.charges), "", False
        return verdict

    def _is_cooling_down(self, step: Step, now: float | None) -> bool:
        turn = self.totals.turn
        if not turn.cooldowns or now is None:
            return False
        turn.cooldowns = {tool: until for tool, until in turn.cooldowns.items() if until > now}
        return bool(step.calls) and all(call.name in turn.cooldowns for call in step.calls)

    def _cool_down_instead(self, step: Step, stop: Verdict, now: float | None) -> Verdict:
        """If all of the step's tools have a ``cooldown``, start it and clear the evidence."""
        tools, totals = self.config.tools, self.totals
        seconds = {call.name: tools.get(call.name, Tool()).cooldown or 0 for call in step.calls}
        if now is None or stop.kind is Kind.CHANT or not seconds or not all(seconds.values()):
            return stop
        totals.turn.cooldowns |= {tool: now + rest for tool, rest in seconds.items()}
        self.state.detection.clear()
        longest = max(seconds.values())
        return self.messages.for_cooldown(", ".join(seconds), longest, stop, totals.language)

    def _with_budgets(self, verdict: Verdict, statuses: list[BudgetStatus]) -> Verdict:
        """A spent budget stops. One that is nearly spent nudges, once in a turn."""
        warned = self.totals.turn.warned
        status = next((status for status in statuses if status.spent), None)
        if status is None and verdict.action is Action.CONTINUE:
            status = next((status for status in statuses if status.key not in warned), None)
            warned += [status.key] if status else []
        return (
            self.messages.for_budget(status, verdict, self.totals.language) if status else verdict
        )
