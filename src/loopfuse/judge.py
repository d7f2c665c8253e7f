"""The path of one step: fingerprint, cheap layers, meaning if undecided, score, policy."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from loopfuse import policy
from loopfuse.embedding.encoder import Encoder
from loopfuse.finding import Finding, kind_of, matches
from loopfuse.layers import chain, counters, cues, novelty, rules, semantic, turns, waiting
from loopfuse.layers.chant import ChantWatch
from loopfuse.layers.fingerprint import (
    Print,
    Seen,
    action_of,
    fingerprint,
    result_words,
    word_marks,
)
from loopfuse.layers.rules import NO_BREACH, Breach
from loopfuse.layers.text import bounded, excerpt, split
from loopfuse.loop_settings import Loops, Tool
from loopfuse.policy import Reading, Rule
from loopfuse.score import Scorer, shipped_scorer, with_averages
from loopfuse.step import Step, ToolCall
from loopfuse.trail import Goal, Trail
from loopfuse.verdict import Action, Kind, Match

CHEAP_SIGNALS = chain.Chain._fields + counters.Counters._fields + novelty.Novelty._fields
ALL_SIGNALS = CHEAP_SIGNALS + semantic.Semantic._fields
_ORDINARY = Tool()


@dataclass(slots=True)
class _Measured:
    step: Print
    reading: Reading
    signals: dict[str, float]
    overlaps: novelty.Overlaps
    cosines: dict[int, float]
    times: int
    degraded: bool


class Judge:
    """Holds no session's state, so one judge serves all sessions and threads."""

    def __init__(
        self,
        loops: Loops,
        tools: Mapping[str, Tool],
        encoder: Encoder | None,
        scorer: Scorer | None = None,
    ) -> None:
        self._loops = loops
        self._tools = tools
        self._encoder = encoder
        self._scorer = scorer or shipped_scorer()

    def step(self, trail: Trail, step: Step, number: int, time: float | None) -> Finding:
        if chant := self.chant(trail).add(step.text):
            return chant
        measured = self._measure(trail, step, number, time)
        standing = trail.head.standing
        if measured is None:
            return Finding(Action.CONTINUE, score=standing.evidence)
        action = policy.decide(standing, measured.reading, self._loops)
        finding = Finding(action, None, standing.evidence, measured.signals)
        finding.degraded = measured.degraded
        made = measured.step
        if action is not Action.CONTINUE:
            finding.kind = measured.reading.kind
            if finding.kind is not Kind.DRIFT:
                finding.evidence = matches(made, trail.window, measured.overlaps, measured.cosines)
            finding.count = measured.times or len(finding.evidence) + 1
            finding.tool = ", ".join(dict.fromkeys(call.tool for call in made.calls))
            finding.tried, finding.got = made.tried if made.calls else made.said, made.got
        trail.remember(made, self._loops.window)
        return finding

    def read(self, trail: Trail, step: Step, number: int, time: float | None) -> Reading | None:
        """Like ``step``, but leaves the policy to the caller. ``None`` is a step that it skips."""
        if self.chant(trail).add(step.text):
            return Reading(None, Rule.STOP_NOW, Kind.CHANT)
        measured = self._measure(trail, step, number, time)
        if measured is None:
            return None
        trail.remember(measured.step, self._loops.window)
        return measured.reading

    def _measure(
        self, trail: Trail, step: Step, number: int, time: float | None
    ) -> _Measured | None:
        head, window, loops = trail.head, trail.window, self._loops
        head.last_time, head.among_agents = time, step.speaker is not None
        calls = [call for call in step.calls if not self._tool(call.name).exempt]
        if step.calls and not calls:
            return None
        head.turn_steps += 1
        seen = fingerprint(step.text, calls, number, time, window)
        made = seen.print
        new, overlaps = novelty.measure(seen, window, trail.known)
        if overlaps.source is not None:
            listed = result_words(window[overlaps.source]).tobytes()
            if listed != trail.goal.listed:
                trail.goal = msgspec.structs.replace(trail.goal, listed=listed)
        if made.loose != made.action and not new.grounded:
            made.action = made.loose
        links, period = chain.measure(made, window)
        counts = counters.measure(made, window)
        values: tuple[float, ...] = (*links, *counts, *new)

        polling = bool(calls) and all(self._tool(call.name).polling for call in calls)
        waits = polling or waiting.is_waiting(seen, window, links.same_action > 0)
        requested = 0 < links.same_action < trail.goal.times_asked
        limit = rules.own_limit(made, self._tools) if self._tools else None
        cosines: dict[int, float] = {}
        degraded = False
        chance: float | None = None
        breach = NO_BREACH
        if waits and not seen.blocked:
            breach = self._wait(trail, made, links)
        elif not requested:
            if not links.same_step:
                head.wait = waiting.Wait()
            usual = rules.NUDGE_AT_OCCURRENCE * (2 if seen.unanswered else 1)
            breach = rules.repeats(int(links.occurrence), limit or usual)
            if seen.blocked:
                chance = 1.0
            elif not seen.unanswered and not (limit and links.same_step):
                if self._encoder is not None:
                    meaning = semantic.Semantic()
                    try:
                        if new.new_result < 0.3:
                            meaning, cosines = semantic.measure(self._encoder, trail, made)
                        values += meaning
                    except Exception:
                        degraded = True
                chance = self._score(trail, made, values)
            if not limit:
                strict = rules.optional(loops, made, links, counts, period, head.similar_replies)
                breach = max(breach, strict, key=_rule)
        if not polling:
            breach = max(breach, rules.rate(loops, made, window), key=_rule)
        signals = dict(zip(ALL_SIGNALS, map(float, values), strict=False))
        if chance is not None:
            signals["chance"] = chance
        reading = Reading(chance, breach.rule, breach.kind or kind_of(made, links, counts, period))
        return _Measured(made, reading, signals, overlaps, cosines, breach.times, degraded)

    def _score(self, trail: Trail, step: Print, values: tuple[float, ...]) -> float:
        part = ("calls" if step.calls else "replies") + (
            "+" if len(values) > len(CHEAP_SIGNALS) else ""
        )
        inputs = with_averages(values, trail.head.averages.get(part))
        trail.head.averages[part] = inputs[len(values) :].tobytes()
        return self._scorer(part, inputs) if trail.window else 0.0

    def _wait(self, trail: Trail, step: Print, links: chain.Chain) -> Breach:
        if not links.same_gist:
            trail.head.wait = waiting.Wait()
            return NO_BREACH
        wait = trail.head.wait
        wait.extend(step, trail.window[-1])
        if wait.steps < self._loops.max_wait_steps and wait.seconds < self._loops.max_wait_seconds:
            return NO_BREACH
        return Breach(Rule.STOP_AFTER_NUDGE, Kind.STALLED_POLL, wait.steps + 1)

    def _tool(self, name: str) -> Tool:
        return self._tools.get(name, _ORDINARY)

    def check(self, trail: Trail, call: ToolCall) -> Finding | None:
        """A finding if the agent has been nudged and this call could only repeat itself."""
        standing, tool, window = trail.head.standing, self._tool(call.name), trail.window
        if standing.nudged_for in (None, Kind.DRIFT) or tool.exempt or tool.polling:
            return None
        exact, loose, arguments = action_of(call)
        uses = chain.answer_known(exact, window) or chain.answer_known(loose, window)
        if len(uses) < max(2, tool.max_repeats or 0, trail.goal.times_asked):
            return None
        got = uses[-1][1].got
        if waiting.may_change(call.name, arguments, got, window):
            return None
        evidence = tuple(Match(step=at, same_action=True, same_result=True) for at, _ in uses)
        tried = excerpt(arguments, 160)
        return Finding(
            Action.NUDGE,
            Kind.REPEAT,
            standing.evidence,
            {},
            evidence,
            len(uses),
            call.name,
            tried,
            got,
        )

    def hear(self, trail: Trail, text: str, time: float | None, speaker: str | None = None) -> bool:
        """Note a user message, and say whether a person has asked for something."""
        head, key = trail.head, turns.key_of(text)
        human = turns.is_human(
            text,
            repeated=key in head.heard,
            is_goal=head.heard[:1] == [key],
            pause=None if time is None or head.last_time is None else time - head.last_time,
            speaker=speaker,
            among_agents=head.among_agents,
        )
        if key not in head.heard:
            head.heard.append(key)
            del head.heard[1 : -turns.REMEMBERED]
        return human

    def new_turn(self, trail: Trail, goal: str | None) -> None:
        if goal:
            goal = bounded(goal)
            words = word_marks(split(goal))[:1024]
            listed = max(map(result_words, trail.window[-4:]), key=len, default=trail.known[:1024])
            trail.goal = Goal(
                excerpt(goal, 400), cues.times_asked(goal), words.tobytes(), listed.tobytes()
            )
        trail.clear()

    def resume(self, trail: Trail) -> None:
        trail.clear()

    def chant(self, trail: Trail) -> "Chant":
        return Chant(trail.goal.times_asked, stop=self._loops.stop)


class Chant:
    """Judges one reply as it streams."""

    def __init__(self, times_asked: int, *, stop: bool) -> None:
        self._watch = ChantWatch()
        self._times_asked = times_asked
        self._action = Action.STOP if stop else Action.NUDGE

    def add(self, chunk: str) -> Finding | None:
        watch = self._watch
        if self._times_asked > 5 or not watch.add(chunk):
            return None
        return Finding(self._action, Kind.CHANT, count=watch.repeats, tried=watch.phrase)


def _rule(breach: Breach) -> Rule:
    return breach.rule
