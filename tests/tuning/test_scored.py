import pytest

from loopfuse import Config, Detector, Step
from loopfuse.packaged import SCENARIOS
from loopfuse.scan import scan_runs
from loopfuse.transcripts import Prompt, Run, read_runs
from loopfuse.tuning.scored import first_flags, score_run
from tests.tuning.helpers import STUCK, good_run, read_step

CHANT = Step(text="I will now check the file again. " * 60)
AGAIN = Prompt("Thanks. Now please look up the price of the watch instead.")
RUNS = [
    *read_runs([SCENARIOS]),
    good_run("long", steps=25),
    Run("stop before any nudge", [Prompt("Hello"), CHANT, STUCK, AGAIN, *[STUCK] * 8]),
    Run("two turns", [*good_run("", steps=15).events, AGAIN, *map(read_step, range(20, 35))]),
    Run("sent twice", [*[read_step(1).model_copy(update={"id": "a"})] * 3, *[STUCK] * 8]),
]


@pytest.mark.parametrize(
    "config",
    [
        Config(),
        Config.preset("strict").derive(semantic=False),
        Config(semantic=False, watch_only=True, infer_turns=False, budget={"tokens": 3000}),
        Config(semantic=False, loops={"stop": False}, tools={"read": {"max_calls": 4}}),
        Config(semantic=False, tools={"search": {"exempt": True}}),
    ],
    ids=["default", "strict", "watching", "never stops", "exempt"],
)
def test_replaying_the_scores_agrees_with_scan_under_other_thresholds(config):
    encoder = Detector(config).encoder
    scored_runs = [score_run(run, config, encoder) for run in RUNS]
    for thresholds in (
        {"nudge_at": 0.2, "stop_at": 0.4, "drain": 0.2, "patience": 1},
        {"nudge_at": 2.0, "stop_at": 3.0, "drain": 0.7, "patience": 4},
    ):
        other = config.derive(loops=thresholds)
        found = [(each.nudge_step, each.stop_step) for each in scan_runs(RUNS, other)]
        assert [first_flags(scored, other.loops) for scored in scored_runs] == found
        assert any(nudge for nudge, _ in found)
