"""The way of one step through detection: parse, measure, score, apply the rules, decide."""

from collections.abc import Sequence

from loopfuse._detection import counters, drift, novelty, repeats, rules, semantic, waiting
from loopfuse._detection.chant import FEWEST_REPEATS, ChantWatch, may_chant
from loopfuse._detection.finding import Finding, chant_finding, describe, known_result_finding
from loopfuse._detection.fingerprint import Fingerprint, ParsedStep, action_of, parse
from loopfuse._detection.measurement import SIGNAL_NAMES, Measurement, shipped_scorer
from loopfuse._detection.policy import Policy, decide
from loopfuse._detection.scorer import Scorer, forest_for, realigned, with_averages
from loopfuse._detection.state import DetectionState
from loopfuse.config import Config, Tool
from loopfuse.embedding.encoder import Encoder
from loopfuse.errors import ConfigError
from loopfuse.rules import Rule, RuleHit, Severity, StepContext
from loopfuse.step import Step, ToolCall
from loopfuse.verdict import Action, Kind

#: A request for n repeats may take this many steps for each.
_STEPS_PER_REPEAT = 3
_MOST_ASKED_FAILURES = 10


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
        parsed = parse(step.text, calls or step.calls, state.window)
        measured = _cheap_layers(state, parsed, number, time)
        limit = rules.repeat_limit(measured.step, self._tools) if self._tools else None
        # An exempt step is no evidence, but it is remembered: it may be progress between repeats.
        exempt = bool(step.calls) and not calls
        excused = exempt or parsed.unknown
        excused = excused or self._waits(state, measured, calls, limit) or _asked(state, measured)
        if parsed.unknown and not exempt:
            measured.chance = 0.0  # It may have been progress, so it drains the evidence.
        if not excused:
            measured.add(rules.exact_repeats(measured, limit))
            if parsed.blocked:
                measured.chance = 1.0
            elif not parsed.unanswered and not (limit and measured.repeats.same_step):
                self._semantic_layer(state, measured)
                self._score(state, measured)
            if self._has_count_rules and not limit:
                measured.add(rules.count_rules(self._loops, state, measured))
        if self._rules:
            history = [*state.window, measured.step]
            self._apply_rules(StepContext(step, history, measured.signals, excused), measured)
        action = self._policy(state.running.policy, measured.score, self._loops)
        finding = describe(action, state.running.policy.evidence, measured, state.window)
        state.remember(measured.step, self._loops.window)
        return finding

    def check(self, state: DetectionState, call: ToolCall) -> Finding | None:
        """A finding if the agent has been nudged and this call could only repeat a known result."""
        policy, window = state.running.policy, state.window
        tool = self._tools.get(call.name) or Tool()
        if policy.nudged_for in (None, Kind.DRIFT) or tool.exempt or tool.polling:
            return None
        exact, loose, arguments = action_of(call)
        uses = repeats.known_result(exact, window) or repeats.known_result(loose, window)
        if len(uses) < max(2, tool.max_repeats or 0, state.goal.times_asked):
            return None
        if waiting.may_change(call.name, arguments, uses[-1][1].got, window):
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
        return chant_finding(Action.STOP if self._loops.stop else Action.NUDGE, watch)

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
            wait, loops = state.running.wait, self._loops
            wait.extend(step, window[-1])
            over = wait.steps >= loops.max_wait_steps or wait.seconds >= loops.max_wait_seconds
            if over and measured.repeats.same_gist and step.calls:
                count = wait.steps + 1
                measured.add(
                    RuleHit(Severity.STOP_AFTER_NUDGE, kind=Kind.STALLED_POLL, count=count)
                )
        return True

    def _semantic_layer(self, state: DetectionState, measured: Measurement) -> None:
        if self._model is None:
            return
        step, new = measured.step, measured.novelty
        try:
            embedder = semantic.StepEmbedder(self._model, state)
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
            measured.faults.append("The embedding model failed. The other layers go on judging.")

    def _score(self, state: DetectionState, measured: Measurement) -> None:
        running, values = state.running, measured.values
        if running.signal_names != SIGNAL_NAMES:
            running.averages = realigned(running.averages, running.signal_names, SIGNAL_NAMES)
            running.signal_names = SIGNAL_NAMES
        forest = forest_for(calls=bool(measured.step.calls), semantic=measured.semantic is not None)
        inputs = with_averages(values, running.averages.get(forest))
        running.averages[forest] = inputs[len(values) :].tobytes()
        measured.chance = 0.0
        if state.window:
            measured.chance, measured.inputs = self._scorer[forest](inputs), inputs

    def _apply_rules(self, context: StepContext, measured: Measurement) -> None:
        for rule in self._rules:
            try:
                measured.add(rule(context))
            except Exception as error:  # A user's rule must not end the agent by failing.
                name = getattr(rule, "__qualname__", type(rule).__qualname__)
                measured.faults.append(f"The rule {name} failed with {type(error).__name__}.")


def _cheap_layers(
    state: DetectionState, parsed: ParsedStep, number: int, time: float | None
) -> Measurement:
    """Novelty, the hash chain and the counters."""
    window = state.window
    new, overlaps = novelty.measure(parsed, window, state.known_words)
    if overlaps.source is not None and new.listed:
        # Keep the list that the agent works through, which may outlast its step in the window.
        state.update_goal(listed=window[overlaps.source].result_words().tobytes())
    step = Fingerprint.of(parsed, number, time, ids_matter=bool(overlaps.grounded))
    repeated, period = repeats.measure(step, window)
    worked = not (repeated.same_action or step.failed or step.empty)
    if step.calls and (worked or not repeated.same_gist):  # New work or a new result ends a wait.
        state.running.wait = waiting.Wait()
    return Measurement(
        parsed, step, repeated, period, counters.measure(step, window), new, overlaps
    )


def _asked(state: DetectionState, measured: Measurement) -> bool:
    """Whether the step is one of the repeats that the user asked for."""
    step, running, asked = measured.step, state.running, state.goal.times_asked
    # The window cannot count beyond its size, so the turn's total is bounded as well.
    if running.excused >= asked * _STEPS_PER_REPEAT:
        return False
    if step.failed or step.empty:
        asked = min(asked, _MOST_ASKED_FAILURES)
    excused = 0 < measured.repeats.same_action < asked
    running.excused += excused
    return excused
