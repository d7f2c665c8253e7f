import pytest

from loopfuse import Config, Detector, Step
from loopfuse.judge import Judge
from loopfuse.packaged import SCENARIOS
from loopfuse.scan import scan_runs
from loopfuse.transcripts import Prompt, Run, read_runs
from loopfuse.tuning.tape import play, record
from tests.tuning.helpers import STUCK, good_run, reading

CHANT = Step(text="I will now check the file again. " * 60)
AGAIN = Prompt("Thanks. Now please look up the price of the watch instead.")
RUNS = [
    *read_runs([SCENARIOS]),
    good_run("long", steps=25),
    Run("stop before any nudge", [Prompt("Hello"), CHANT, STUCK, AGAIN, *[STUCK] * 8]),
    Run("two turns", [*good_run("", steps=15).events, AGAIN, *map(reading, range(20, 35))]),
    Run("sent twice", [*[reading(1).model_copy(update={"id": "a"})] * 3, *[STUCK] * 8]),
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
def test_one_tape_gives_what_scan_finds_under_other_thresholds(config):
    judge = Judge(config.loops, config.tools, Detector(config).encoder)
    tapes = [record(judge, run, config) for run in RUNS]
    for thresholds in (
        {"nudge_at": 0.2, "stop_at": 0.4, "drain": 0.2, "patience": 1},
        {"nudge_at": 2.0, "stop_at": 3.0, "drain": 0.7, "patience": 4},
    ):
        other = config.derive(loops=thresholds)
        found = [(each.nudge_step, each.stop_step) for each in scan_runs(RUNS, other)]
        assert [play(tape, other.loops) for tape in tapes] == found
        assert any(nudge for nudge, _ in found)
