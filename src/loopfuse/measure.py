"""The path of one step through the layers: fingerprint, cheap layers, meaning, score."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from loopfuse.embedding.encoder import Encoder
from loopfuse.errors import ConfigError
from loopfuse.layers import chain, counters, drift, novelty, rules, semantic, waiting
from loopfuse.layers.fingerprint import Print, Seen, fingerprint
from loopfuse.layers.rules import NO_BREACH, Breach
from loopfuse.loop_settings import Loops, Tool
from loopfuse.policy import Reading, Rule
from loopfuse.score import Scorer, part_for, with_averages
from loopfuse.step import Step
from loopfuse.trail import Trail
from loopfuse.verdict import Kind

HASH_SIGNALS = chain.Chain._fields + counters.Counters._fields
CHEAP_SIGNALS = HASH_SIGNALS + novelty.Novelty._fields
ALL_SIGNALS = CHEAP_SIGNALS + semantic.Semantic._fields
#: A request for n repeats may take this many steps for each.
_STEPS_PER_REPEAT = 3
_MOST_ASKED_FAILURES = 10


@dataclass(slots=True)
class Measured:
    """What the layers made of one step."""

    seen: Seen
    links: chain.Chain
    period: int
    counts: counters.Counters
    new: novelty.Novelty
    overlaps: novelty.Overlaps
    meaning: semantic.Semantic | None = None
    cosines: dict[int, float] = field(default_factory=dict)
    chance: float | None = None
    breach: Breach = NO_BREACH
    degraded: bool = False

    @property
    def values(self) -> tuple[float, ...]:
        return (*self.links, *self.counts, *self.new, *(self.meaning or ()))

    @property
    def signals(self) -> dict[str, float]:
        signals = dict(zip(ALL_SIGNALS, map(float, self.values), strict=False))
        for name in semantic.MAY_BE_UNMEASURED if self.meaning else ():
            if math.isnan(signals[name]):
                del signals[name]
        if self.cosines:
            signals["cosine"] = max(self.cosines.values())
        if self.chance is not None:
            signals["chance"] = self.chance
        return signals

    @property
    def reading(self) -> Reading:
        return Reading(self.chance, self.breach.rule, self.breach.kind or self._kind())

    def note(self, breach: Breach) -> None:
        if breach.rule > self.breach.rule:
            self.breach = breach

    def _kind(self) -> Kind:
        """The kind of loop that this step would be part of."""
        if not self.seen.print.calls:
            return Kind.CHATTER
        if self.period:
            return Kind.CYCLE if self.period > 1 and self.links.cycle_length > 1 else Kind.REPEAT
        return Kind.ERROR_STREAK if self.counts.error_streak > 2 else Kind.REWORDED


class Layers:
    def __init__(
        self, loops: Loops, tools: Mapping[str, Tool], encoder: Encoder | None, scorer: Scorer
    ) -> None:
        for name, tool in tools.items():
            if (tool.max_repeats or 0) >= loops.window:
                raise ConfigError(
                    f"tools.{name}.max_repeats must be below loops.window ({loops.window})"
                )
        self._loops, self._tools, self._scorer = loops, tools, scorer
        self._has_optional_rules = rules.any_optional(loops)
        self._exempt = {name for name, tool in tools.items() if tool.exempt}
        self._polling = {name for name, tool in tools.items() if tool.polling}
        self._model = None if encoder is None else semantic.Model(encoder)

    def measure(self, trail: Trail, step: Step, number: int, time: float | None) -> Measured:
        """The caller adds the step to the window."""
        trail.head.last_time, trail.head.among_agents = time, step.speaker is not None
        calls = [call for call in step.calls if call.name not in self._exempt]
        seen = fingerprint(step.text, calls or step.calls, number, time, trail.window)
        found = _cheap_layers(trail, seen)
        _note_change(trail, found)
        if step.calls and not calls:
            return found  # No evidence itself, but it may be the progress between two repeats.
        polling = bool(calls) and all(call.name in self._polling for call in calls)
        limit = rules.own_limit(seen.print, self._tools) if self._tools else None
        asked_before = found.links.same_action > 0
        if not (seen.blocked or limit) and (
            polling or waiting.is_waiting(seen, trail.window, asked_before)
        ):
            self._wait(trail, found)
        elif not _was_asked_for(trail, found):
            self._weigh(trail, found, limit)
        if not polling:
            found.note(rules.rate(self._loops, seen.print, trail.window))
        return found

    def _wait(self, trail: Trail, found: Measured) -> None:
        """Waiting is no evidence either way, until nothing has changed for too long."""
        wait = trail.head.wait
        if not trail.window:
            return
        wait.extend(found.seen.print, trail.window[-1])
        over = (
            wait.steps >= self._loops.max_wait_steps or wait.seconds >= self._loops.max_wait_seconds
        )
        if over and found.links.same_gist and found.seen.print.calls:
            found.note(Breach(Rule.STOP_AFTER_NUDGE, Kind.STALLED_POLL, wait.steps + 1))

    def _weigh(self, trail: Trail, found: Measured, limit: int | None) -> None:
        seen, links, head = found.seen, found.links, trail.head
        step = seen.print
        found.note(rules.repeats(int(links.occurrence), limit, unanswered=seen.unanswered))
        if seen.blocked:
            found.chance = 1.0
        elif not seen.unanswered and not (limit and links.same_step):
            if self._model is not None:
                try:
                    self._read_meaning(semantic.Meaning(self._model, trail), trail, found)
                except Exception:  # Whatever the model's fault, the other layers go on.
                    found.meaning, found.degraded = None, True
            found.chance = self._score(trail, found)
        if self._has_optional_rules and not limit:
            head.similar_replies = self._similar_replies(trail, found)
            found.note(
                rules.optional(
                    self._loops, step, links, found.counts, found.period, head.similar_replies
                )
            )

    def _read_meaning(self, meaning: semantic.Meaning, trail: Trail, found: Measured) -> None:
        step, head = found.seen.print, trail.head
        if semantic.is_undecided(step, trail.window, found.links, found.new):
            found.meaning = meaning.measure(step, found.new, found.overlaps)
            found.cosines = meaning.cosines
        else:
            found.meaning = semantic.settled(found.links)
        keen = self._loops.drift == "stop"
        # A conversation moves on from its first words as a matter of course.
        if self._loops.drift == "off" or not trail.goal.topic or not (step.calls or keen):
            return
        # Drifting steps are new, so they would never pass the gate: sample them.
        head.stray = drift.follow(head.stray, found.seen, found.new.new_action, trail.topic)
        if head.stray.wants_sample(keen=keen) and (closeness := meaning.on_goal(step)) is not None:
            head.stray = drift.sample(head.stray, closeness)
            if head.stray.is_drift(keen=keen):
                rule = Rule.STOP_AFTER_NUDGE if keen else Rule.NUDGE
                found.note(Breach(rule, Kind.DRIFT, head.stray.steps))

    def _score(self, trail: Trail, found: Measured) -> float:
        part = part_for(calls=bool(found.seen.print.calls), semantic=found.meaning is not None)
        values, averages = found.values, trail.head.averages
        inputs = with_averages(values, averages.get(part))
        averages[part] = inputs[len(values) :].tobytes()
        return self._scorer(part, inputs) if trail.window else 0.0

    def _similar_replies(self, trail: Trail, found: Measured) -> int:
        """Replies in a row, with no call, that each mean the same as the one before."""
        step = found.seen.print
        if step.calls:
            return 0
        before: Print | None = trail.window[-1] if trail.window else None
        similar = before is not None and (
            found.period == 1 or found.cosines.get(before.number, 0) >= self._loops.similar_cosine
        )
        return trail.head.similar_replies + 1 if similar else 1


def _cheap_layers(trail: Trail, seen: Seen) -> Measured:
    step, window = seen.print, trail.window
    new, overlaps = novelty.measure(seen, window, trail.known)
    if overlaps.source is not None and new.listed:
        # A long list is still being worked through when it has left the window.
        listed = window[overlaps.source].result_words().tobytes()
        if listed != trail.goal.listed:
            trail.goal = msgspec.structs.replace(trail.goal, listed=listed)
    if not overlaps.grounded:  # An id that the agent was given names a thing, not a request.
        step.action = step.loose
    elif step.action != step.loose:
        step.calls = [msgspec.structs.replace(call, loose=call.action) for call in step.calls]
    links, period = chain.measure(step, window)
    return Measured(seen, links, period, counters.measure(step, window), new, overlaps)


def _note_change(trail: Trail, found: Measured) -> None:
    """A new result ends a wait, and so does new work that is more than sleeping."""
    step, links = found.seen.print, found.links
    worked = not (links.same_action or step.failed or step.empty)
    if step.calls and (worked or not links.same_gist):
        trail.head.wait = waiting.Wait()


def _was_asked_for(trail: Trail, found: Measured) -> bool:
    step, head, asked = found.seen.print, trail.head, trail.goal.times_asked
    # The window cannot count beyond its size, so the turn's total is bounded as well.
    if head.excused >= asked * _STEPS_PER_REPEAT:
        return False
    if step.failed or step.empty:
        asked = min(asked, _MOST_ASKED_FAILURES)
    excused = 0 < found.links.same_action < asked
    head.excused += excused
    return excused
