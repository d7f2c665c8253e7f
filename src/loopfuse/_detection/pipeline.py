"""The way of one step through detection: parse, measure, score, apply the rules, decide."""

from collections.abc import Sequence

from loopfuse._detection import (
    counters,
    dialogue,
    drift,
    excuses,
    messages,
    novelty,
    patterns,
    repeats,
    rules,
    semantic,
    waiting,
)
from loopfuse._detection.chant import FEWEST_REPEATS, ChantWatch, may_chant
from loopfuse._detection.finding import Finding, chant_finding, describe, known_result_finding
from loopfuse._detection.fingerprint import Fingerprint, ParsedStep, action_of, parse
from loopfuse._detection.measurement import SIGNAL_NAMES, Measurement, shipped_scorer
from loopfuse._detection.messages import Author
from loopfuse._detection.policy import Policy, decide
from loopfuse._detection.scorer import Scorer, forest_for, realigned, with_averages
from loopfuse._detection.shingles import RESULT
from loopfuse._detection.state import DetectionState
from loopfuse.config import Config, Tool
from loopfuse.embedding.encoder import Encoder
from loopfuse.errors import ConfigError
from loopfuse.rules import Rule, RuleHit, StepContext
from loopfuse.step import Step, ToolCall
from loopfuse.verdict import Action, Kind

_CHECK = "a person asked for another look"
_SHORT_RESULT = 480
_MODEL_FAILED = "The embedding model failed. The other layers go on judging."


class Pipeline:
    """Holds no session's state, so one serves all sessions and threads."""

    def __init__(
        self,
        config: Config,
        encoder: Encoder | None,
        user_rules: Sequence[Rule] = (),
        scorer: Scorer | None = None,
        policy: Policy = decide,
    ) -> None:
        self._loops, self._tools = loops, tools = config.loops, config.tools
        for name, tool in tools.items():
            if (tool.max_repeats or 0) >= loops.window:
                raise ConfigError(
                    f"tools.{name}.max_repeats must be below loops.window ({loops.window})"
                )
        self.encoder_id = encoder.id if encoder else "none"
        self._model = None if encoder is None else semantic.Model(encoder)
        self._scorer = shipped_scorer() if scorer is None else scorer
        self._policy = policy
        self._exempt = {name for name, tool in tools.items() if tool.exempt}
        self._polling = {name for name, tool in tools.items() if tool.polling}
        self._has_count_rules = rules.has_count_rules(loops)
        self._rules = [*rules.rate_limits(loops, self._exempt | self._polling), *user_rules]

    def judge(self, state: DetectionState, step: Step, number: int, time: float | None) -> Finding:
        """Judge a step, and add it to the session's window."""
        if may_chant(step.text) and (chant := self.chant(self.chant_watch(state), step.text)):
            return chant
        state.running.last_time, state.running.among_agents = time, step.speaker is not None
        calls = [call for call in step.calls if call.name not in self._exempt]
        written = None if step.calls else _written_call(state, step.text)
        to_read = [written] if written else calls or step.calls
        parsed = parse(step.text, to_read, state.window, state.running.noise, number)
        if written:  # Its own result has not come yet, so the one before it stands in.
            parsed = parsed.with_result(state.inputs[-1].as_result)
        overlaps = novelty.compare(parsed, state.window, state.known_words)
        embedder = semantic.StepEmbedder(self._model, state) if self._model else None
        faults = _read_outcome(embedder, parsed, overlaps, calls)
        measured = _cheap_layers(state, parsed, overlaps, number, time, step.speaker)
        measured.faults += faults
        limit = rules.repeat_limit(measured.step, self._tools) if self._tools else None
        measured.excuse = excuse = self._excuse(state, measured, step, calls, limit)
        if parsed.unknown:
            measured.chance = 0.0  # It may have been progress, so it drains the evidence.
        if not excuse:
            measured.add(rules.exact_repeats(measured, limit))
            if parsed.blocked:
                measured.chance = 1.0
            elif progress := patterns.progress(measured, state.window):
                measured.chance, measured.excuse = patterns.PROGRESS, progress
            elif not parsed.unanswered and not (limit and measured.repeats.same_step):
                self._semantic_layer(embedder, state, measured)
                self._score(state, measured)
            measured.may_stop = excuses.may_stop(state, measured)
            if self._has_count_rules and not limit:
                measured.add(rules.count_rules(self._loops, state, measured), users_own=True)
        if self._rules:
            history = [*state.window, measured.step]
            self._apply_rules(StepContext(step, history, measured.signals, bool(excuse)), measured)
        action = self._policy(state.running.policy, measured.score, self._loops)
        finding = describe(action, state.running.policy.evidence, measured, state.window)
        state.remember(measured.step, self._loops.window)
        if message := state.running.message:
            message.steps, message.excused = message.steps + 1, excuse == _CHECK
        return finding

    def check(self, state: DetectionState, call: ToolCall) -> Finding | None:
        """A finding if the agent has been nudged and this call could only repeat a known result."""
        policy, window = state.running.policy, state.window
        tool = self._tools.get(call.name) or Tool()
        if policy.nudged_for in (None, Kind.DRIFT) or tool.exempt or tool.polling:
            return None
        exact, loose, arguments = action_of(call, state.running.noise)
        uses = repeats.known_result(exact, window) or repeats.known_result(loose, window)
        message = state.running.message
        if uses and message and uses[-1][0] <= window[-1].number - message.steps:
            return None  # Each user message gets one attempt.
        if len(uses) < max(2, tool.max_repeats or 0, state.goal.times_asked):
            return None
        pending = any(step.pending for step in window if step.number == uses[-1][0])
        if pending or waiting.may_change(call.name, arguments, uses[-1][1].got, window):
            return None
        return known_result_finding(call.name, arguments, uses, policy.evidence)

    @staticmethod
    def chant_watch(state: DetectionState) -> ChantWatch | None:
        """A watch for one reply, or ``None`` if the user asked for repetition."""
        return None if state.goal.times_asked >= FEWEST_REPEATS else ChantWatch()

    def chant(self, watch: ChantWatch | None, text: str) -> Finding | None:
        """Give the watch the next piece of its reply. A finding if the reply chants."""
        if watch is None or not watch.add(text):
            return None
        stop = self._loops.stop and not watch.recovered
        return chant_finding(Action.STOP if stop else Action.NUDGE, watch)

    def _excuse(
        self,
        state: DetectionState,
        measured: Measurement,
        step: Step,
        calls: list[ToolCall],
        limit: int | None,
    ) -> str:
        """Why the step is no evidence, if it is none. It may still be progress between repeats."""
        if step.calls and not calls:
            return "its tool is exempt"
        if measured.parsed.unknown:
            return "it cannot be read"
        if excuses.is_requested_check(state, measured):
            return _CHECK
        if self._waits(state, measured, calls, limit):
            return "it is waiting"
        return "the goal asks for repeats" if excuses.is_requested_repeat(state, measured) else ""

    def _waits(
        self, state: DetectionState, measured: Measurement, calls: list[ToolCall], limit: int | None
    ) -> bool:
        """Whether the step is waiting, which is no evidence until it has gone on for too long."""
        parsed, step, window = measured.parsed, measured.step, state.window
        polling = bool(calls) and all(call.name in self._polling for call in calls)
        if parsed.blocked or limit:
            return False
        if not (polling or waiting.is_waiting(parsed, step, window, measured.repeats.same_action)):
            return False
        if window:
            wait = state.running.wait
            wait.extend(step, window[-1])
            severity = wait.severity(self._loops, state.goal.seconds_asked)
            if measured.repeats.same_gist and step.calls:
                measured.add(RuleHit(severity, kind=Kind.STALLED_POLL, count=wait.steps + 1))
        return True

    def _semantic_layer(
        self, embedder: semantic.StepEmbedder | None, state: DetectionState, measured: Measurement
    ) -> None:
        if embedder is None:
            return
        step, new = measured.step, measured.novelty
        try:
            if semantic.needs_embedding(step, state.window, measured.repeats, new):
                measured.semantic = embedder.measure(step, new, measured.overlaps)
                measured.cosines = embedder.cosines
            else:
                measured.semantic = semantic.without_embedding(measured.repeats)
            strict = self._loops.drift == "stop"
            # Conversations move on from their first topic as a matter of course.
            if self._loops.drift != "off" and state.goal.topic and (step.calls or strict):
                stretch = drift.follow(state.running.drift, measured.parsed, new, state.topic)
                state.running.drift = stretch
                # Drifting steps are new, so the gate above never embeds them: sample them here.
                if stretch.wants_sample(strict) and (near := embedder.on_goal(step)) is not None:
                    state.running.drift = stretch = drift.add_sample(stretch, near)
                    measured.add(stretch.hit(strict))
        except Exception:  # Whatever went wrong in the model, the other layers still judge.
            measured.semantic = None
            measured.faults.append(_MODEL_FAILED)

    def _score(self, state: DetectionState, measured: Measurement) -> None:
        running, values = state.running, measured.values
        if running.signal_names != SIGNAL_NAMES:
            running.averages = realigned(running.averages, running.signal_names, SIGNAL_NAMES)
            running.signal_names = SIGNAL_NAMES
        forest = forest_for(calls=bool(measured.step.calls), semantic=measured.semantic is not None)
        inputs = with_averages(values, running.averages, forest)
        measured.chance = 0.0
        if state.window:
            measured.chance = max(self._scorer[forest](inputs), patterns.least_chance(measured))
            measured.inputs = forest, inputs

    def _apply_rules(self, context: StepContext, measured: Measurement) -> None:
        for rule in self._rules:
            try:
                measured.add(rule(context), users_own=True)
            except Exception as error:  # A user's rule must not end the agent by failing.
                name = getattr(rule, "__qualname__", type(rule).__qualname__)
                measured.faults.append(f"The rule {name} failed with {type(error).__name__}.")


def _written_call(state: DetectionState, reply: str) -> ToolCall | None:
    """Some agents write their actions as text, and get each result as a user message."""
    message = state.running.unanswered
    if message is None or not message.follows_reply:
        return None
    action = None if message.author is Author.PERSON else messages.written_action(reply)
    if action or message.is_output:
        return ToolCall(name="", arguments=action or messages.last_line(reply))
    return None


def _read_outcome(
    embedder: semantic.StepEmbedder | None,
    parsed: ParsedStep,
    overlaps: novelty.Overlaps,
    calls: Sequence[ToolCall],
) -> list[str]:
    """Ask the probes what a short result that has come before means, in whatever language."""
    repeats = max(overlaps.result, default=0) > 0.4 or max(overlaps.action, default=0) > 0.99
    if not (embedder and parsed.calls and repeats and 2 < len(parsed.result) <= _SHORT_RESULT):
        return []
    try:
        tone = embedder.tone(parsed.result)
    except Exception:
        return [_MODEL_FAILED]
    if tone:
        is_message = parsed.result.count("\n") <= 3  # A document may mention anything.
        parsed.probe_pending = tone.pending
        is_status = max(overlaps.result) > 0.4 and not parsed.changes
        parsed.pending = is_status and tone.pending > max(0.4, tone.failed, tone.nothing)
        parsed.empty |= is_message and tone.nothing > 0.5 and not parsed.changes
        if all(call.error is None for call in calls):
            if is_message:
                parsed.failed |= tone.failed > 0.55
            else:  # The word list takes some documents for errors.
                parsed.failed &= tone.failed > 0.3
    return []


def _cheap_layers(
    state: DetectionState,
    parsed: ParsedStep,
    overlaps: novelty.Overlaps,
    number: int,
    time: float | None,
    speaker: str | None,
) -> Measurement:
    """Novelty, the hash chain, the counters and the dialogue."""
    window, message = state.window, state.running.unanswered
    new = novelty.measure(parsed, window, overlaps)
    if overlaps.source is not None and new.listed:
        # Keep the list that the agent works through, which may outlast its step in the window.
        state.update_goal(listed=window[overlaps.source].result_words().tobytes())
    step = Fingerprint.of(
        parsed,
        number,
        time,
        ids_matter=bool(overlaps.grounded),
        speaker=speaker,
        news=max(overlaps.new[RESULT], novelty.NEWS * bool(new.changed)),
        heard=message.figures if message else (),
        prompted=bool(message and message.new >= messages.NEW),
    )
    repeated, period = repeats.measure(step, window)
    worked = not (repeated.same_action or step.failed or step.empty)
    if step.calls and (worked or not repeated.same_gist):  # New work or a new result ends a wait.
        state.running.wait = waiting.Wait()
    counted, talk = (
        counters.measure(step, window),
        dialogue.measure(step, window, overlaps, message),
    )
    return Measurement(parsed, step, repeated, period, counted, new, overlaps, talk)
