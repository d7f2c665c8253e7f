"""Loop detection proper. It knows nothing of budgets, locks, stores or the wording of verdicts."""

from collections.abc import Mapping

from loopfuse import policy
from loopfuse.embedding.encoder import Encoder
from loopfuse.finding import Finding, describe
from loopfuse.layers import asked, chain, marks, turns, waiting
from loopfuse.layers.chant import FEWEST_REPEATS, ChantWatch, may_chant
from loopfuse.layers.fingerprint import EXCERPT, Print, action_of
from loopfuse.layers.text import bounded, excerpt, split
from loopfuse.loop_settings import Loops, Tool
from loopfuse.measure import Layers
from loopfuse.policy import Reading, Rule
from loopfuse.score import Scorer, shipped_scorer
from loopfuse.step import Step, ToolCall
from loopfuse.trail import Goal, Trail
from loopfuse.verdict import Action, Kind, Match

_GOAL_CHARS = 300
_GOAL_WORDS = 768
#: In bytes: "the" and "with" say nothing of a topic, while two Chinese characters do.
_TOPIC_WORD = 5
#: A message of fewer words ("yes, go on") continues the goal before it.
_SHORTEST_GOAL = 4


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
        self._layers = Layers(loops, tools, encoder, scorer or shipped_scorer())

    def step(self, trail: Trail, step: Step, number: int, time: float | None) -> Finding:
        if chant := self._chant_in(trail, step.text):
            return chant
        found = self._layers.measure(trail, step, number, time)
        standing = trail.head.standing
        action = policy.decide(standing, found.reading, self._loops)
        finding = describe(action, standing.evidence, found, trail.window)
        trail.remember(found.seen.print, self._loops.window)
        return finding

    def read(self, trail: Trail, step: Step, number: int, time: float | None) -> Reading:
        """Like ``step``, but leaves the policy to the caller."""
        if self._chant_in(trail, step.text):
            return Reading(None, Rule.STOP_NOW, Kind.CHANT)
        found = self._layers.measure(trail, step, number, time)
        trail.remember(found.seen.print, self._loops.window)
        return found.reading

    def check(self, trail: Trail, call: ToolCall) -> Finding | None:
        """A finding if the agent has been nudged and this call could only repeat itself."""
        standing, window = trail.head.standing, trail.window
        if standing.nudged_for in (None, Kind.DRIFT):
            return None
        tool = self._tools.get(call.name) or Tool()
        if tool.exempt or tool.polling:
            return None
        exact, loose, arguments = action_of(call)
        uses = chain.answer_known(exact, window) or chain.answer_known(loose, window)
        if len(uses) < max(2, tool.max_repeats or 0, trail.goal.times_asked):
            return None
        got = uses[-1][1].got
        if waiting.may_change(call.name, arguments, got, window):
            return None
        return Finding(
            Action.NUDGE,
            Kind.REPEAT,
            standing.evidence,
            evidence=tuple(Match(step=at, same_action=True, same_result=True) for at, _ in uses),
            count=len(uses),
            tool=call.name,
            tried=excerpt(arguments, EXCERPT),
            got=got,
        )

    def chant(self, trail: Trail) -> "Chant":
        return Chant(trail.goal.times_asked, stop=self._loops.stop)

    def _chant_in(self, trail: Trail, text: str) -> Finding | None:
        return self.chant(trail).add(text) if may_chant(text) else None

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
            trail.goal = _goal_of(bounded(goal), trail)
        trail.clear()

    def resume(self, trail: Trail) -> None:
        trail.clear()


def _goal_of(text: str, trail: Trail) -> Goal:
    words = split(text)
    times_asked = asked.times_asked(excerpt(text, 2 * _GOAL_CHARS))
    if len(words) < _SHORTEST_GOAL:
        text = f"{trail.goal.text} {text}"
        words = split(text)
    # "Now delete them all" refers to a list that the turn before has just produced.
    lists = map(Print.result_words, trail.window[-4:])
    return Goal(
        text=excerpt(text, _GOAL_CHARS),
        times_asked=times_asked,
        words=marks.of_words(words, _GOAL_WORDS).tobytes(),
        topic=marks.of_words([w for w in words if len(w) >= _TOPIC_WORD], _GOAL_WORDS).tobytes(),
        listed=max(lists, key=len, default=trail.known[:_GOAL_WORDS]).tobytes(),
    )


class Chant:
    """Judges one reply as it streams."""

    def __init__(self, times_asked: int, *, stop: bool) -> None:
        self._watch = ChantWatch()
        self._asked_for = times_asked >= FEWEST_REPEATS
        self._action = Action.STOP if stop else Action.NUDGE

    def add(self, chunk: str) -> Finding | None:
        watch = self._watch
        if self._asked_for or not watch.add(chunk):
            return None
        return Finding(self._action, Kind.CHANT, count=watch.repeats, tried=watch.phrase)
