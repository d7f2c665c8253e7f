"""Score a run's steps once, then replay only the policy over them, under any thresholds."""

from typing import NamedTuple

from loopfuse._detection.pipeline import Pipeline
from loopfuse._detection.policy import PolicyState, StepScore, decide
from loopfuse._detection.scorer import Scorer
from loopfuse._session.engine import Components
from loopfuse._session.local import LocalCopy
from loopfuse._session.registry import Entry
from loopfuse.config import Config, Loops
from loopfuse.embedding.encoder import Encoder
from loopfuse.session import Session
from loopfuse.stores.memory import PeriodTotals
from loopfuse.transcripts import Prompt, Run
from loopfuse.verdict import Action

_CONTINUE, _NUDGE, _STOP = Action


class ScoredStep(NamedTuple):
    number: int
    score: StepScore | None
    """``None`` where the step did not reach the policy, as when a stop held."""
    fixed: Action
    """What happens under any thresholds: a budget's warning, or a stop that comes at once."""


#: The scored steps of each turn.
ScoredRun = list[list[ScoredStep]]


def score_run(
    run: Run, config: Config, encoder: Encoder | None, scorer: Scorer | None = None
) -> ScoredRun:
    """Put a run through a real session, under a policy that only records the scores."""
    scores: list[StepScore] = []

    def record(_: PolicyState, score: StepScore, loops: Loops) -> Action:
        scores.append(score)
        # A stop that needs no evidence must hold here too, since it affects the next turn.
        return _STOP if decide(PolicyState(), score, loops) is _STOP else _CONTINUE

    config = config.derive(watch_only=False, budget={"cost_alert": None})
    pipeline = Pipeline(config, encoder, (), scorer, record)
    components = Components.build(config, pipeline, PeriodTotals(), None)
    session = Session(components, Entry(run.id, LocalCopy(components.budgets)))
    turns: ScoredRun = [[]]
    number = 0
    for event in run.events:
        if not isinstance(event, Prompt):
            number, fixed = number + 1, session.observe(event).action
            turns[-1].append(ScoredStep(number, scores.pop() if scores else None, fixed))
        elif session.hear(event.text, event.time, event.speaker):
            turns.append([])
    return [turn for turn in turns if turn]


def first_flags(
    run: ScoredRun, loops: Loops, *, until_nudge: bool = False
) -> tuple[int | None, int | None]:
    """The steps of the first nudge and the first stop, as ``scan`` would find them."""
    nudge = stop = None
    state = PolicyState()
    for turn in run:
        for step, score, fixed in turn:
            action = decide(state, score, loops) if score else _CONTINUE
            if action is _STOP or fixed is _STOP:
                stop = stop or step
                break
            if action is _NUDGE or fixed is _NUDGE:
                if until_nudge:
                    return step, stop
                nudge = nudge or step
        if nudge and stop:
            break
    return nudge, stop
