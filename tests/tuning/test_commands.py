import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from loopfuse import Config, InputError, Step
from loopfuse.cli import app
from loopfuse.packaged import SCENARIOS
from loopfuse.transcripts import Label
from loopfuse.tuning import evaluate, tune
from tests.tuning.helpers import HEALTHY, good_run, loop, stuck_run, write

QUICK = Config(semantic=False)
RUNS = [
    stuck_run("caught", loop(2, 10, "repeat"), source="shop"),
    good_run("missed", loop(2, 6, "reworded"), source="shop"),
    stuck_run("alarm\x1b[31m[bold]", HEALTHY, outcome="success", source="code"),
    good_run("spared", HEALTHY, source="code"),
    good_run("unlabelled"),
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    QUICK.save("quick.toml")


def loopfuse(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else " ".join(result.output.split())


def test_evaluate_breaks_the_figures_down():
    result = evaluate(RUNS, QUICK)
    assert str(result.figures.caught) == str(result.figures.false_alarms) == "50.0% (1/2)"
    assert {kind: of.caught.rate for kind, of in result.by_kind.items()} == {
        "repeat": 1,
        "reworded": 0,
    }
    assert result.by_source["code"].successes_stopped.rate == 1
    assert [each.run for each in (*result.misses, *result.false_alarms)] == RUNS[1:3]
    assert result.steps_to_nudge == result.runs[0].nudge_step - 2
    assert result.steps_to_stop == result.runs[0].stop_step - 2
    assert "left out" in result.notes[0]


def test_eval_prints_tables_or_json(tmp_path):
    arguments = ("eval", write(tmp_path / "runs.jsonl", RUNS), "--config", "quick.toml")
    text = loopfuse(*arguments)
    assert "Caught 50.0% (1/2) 9.5% to 90.5%" in text
    assert "missed loop 2-6" in text
    assert "alarm [31m[bold] healthy" in text
    found = loopfuse(*arguments, "--json")
    assert found["figures"]["caught"]["rate"] == 0.5
    assert [row["id"] for row in found["misses"]] == ["missed"]


def test_the_sheet_that_scan_writes_labels_the_runs(tmp_path):
    runs = write(tmp_path / "runs.jsonl", [stuck_run("=1+1"), good_run("007")])
    loopfuse("scan", runs, "--config", "quick.toml", "--labels-out", sheet := tmp_path / "a.csv")
    sheet.write_bytes(sheet.read_bytes().replace(b"1,,", b"1,yes,").replace(b"7,,", b"7,no,"))
    found = loopfuse("eval", runs, "--config", "quick.toml", "--labels", sheet, "--json")["figures"]
    assert (found["caught"]["rate"], found["false_alarms"]["rate"]) == (1, 0)
    assert found["waste_cut"]["rate"] is None


@pytest.mark.parametrize("start", ["", 'preset = "strict"\nsemantic = false\nlanguage = "ko"'])
def test_eval_of_the_written_file_gives_the_tuners_figures(tmp_path, start):
    (tmp_path / "start.toml").write_text(start)
    tuned = loopfuse("tune", SCENARIOS, "--config", "start.toml", "-o", "out.toml", "--json")
    assert (
        loopfuse("eval", SCENARIOS, "--config", "out.toml", "--json")["figures"] == tuned["figures"]
    )
    expected = Config.load("start.toml").derive(loops=tuned["thresholds"])
    assert Config.load("out.toml").model_dump() == expected.model_dump()


def test_figures_hold_where_a_tool_rests_instead_of_stopping():
    config = QUICK.derive(tools={"search": {"cooldown": 60}})
    run = stuck_run("rests", loop(2, 10))
    events = [
        event.model_copy(update={"time": 10.0 * n}) if isinstance(event, Step) else event
        for n, event in enumerate(run.events)
    ]
    runs = [replace(run, events=events), good_run("good", HEALTHY)]
    result = tune(runs, config)
    assert result.figures == evaluate(runs, result.config).figures


def test_deaf_settings_are_sharpened_and_the_result_is_seeded():
    deaf = QUICK.derive(loops={"nudge_at": 9, "stop_at": 30})
    result = tune(SCENARIOS, deaf, max_false_alarms="20%", max_false_stops=0.2)
    assert result.changed
    assert result.held_out.caught.hits > result.before.caught.hits
    assert 0.2 in dict(result.curve)
    assert result == tune(SCENARIOS, deaf, max_false_alarms=0.2, max_false_stops="20%")


def test_good_runs_alone_keep_the_thresholds_and_suggest_a_step_budget(tmp_path):
    runs = write(tmp_path / "runs.jsonl", [good_run(str(n), steps=20 + n) for n in range(5)])
    text = loopfuse("tune", runs, "--config", "quick.toml", "-o", "out.toml")
    for part in ("taken as healthy: 5", "as good", "budget.steps = 30", "about 253 runs"):
        assert part in text
    written = Config.load("out.toml")
    assert written.model_dump() == QUICK.model_dump()
    limited = evaluate(runs, written.derive(budget={"steps": 30}), assume_healthy=True)
    assert str(limited.figures.false_alarms) == "0.0% (0/5)"


def test_it_says_when_a_budget_of_steps_breaks_the_budget_of_stops():
    runs = [good_run("long", HEALTHY, steps=25), stuck_run("stuck", Label(True))]
    result = tune(runs, QUICK.derive(budget={"steps": 20}))
    assert not result.within_budget
    assert "No setting meets the budget" in result.notes[-1]
    assert result.figures.caught.rate == 1


def test_tune_prints_the_curve_and_keeps_what_the_file_held(tmp_path):
    runs = write(tmp_path / "runs.jsonl", RUNS)
    (out := tmp_path / "mine.toml").write_text(old := "# Mine.\nsemantic = false\n")
    text = loopfuse("tune", runs, "--config", out, "-o", out, "--max-false-alarms", "4%")
    assert "> 4%" in text
    assert "mine.toml.1.bak" in text.replace(" ", "")
    assert (tmp_path / "mine.toml.1.bak").read_text() == old
    assert Config.load(out).semantic is False


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("eval good.jsonl", "no run has a label"),
        ("eval loops.jsonl missing.jsonl", "missing.jsonl"),
        ("eval loops.jsonl --labels missing.csv", "missing.csv"),
        ("tune loops.jsonl", "no run is labelled healthy"),
        ("tune good.jsonl --max-false-alarms 1", "write 1%, or 100%"),
        ("tune good.jsonl -o loops.jsonl", "will not replace it"),
        ("tune good.jsonl -o nowhere/out.toml", "does not exist"),
    ],
)
def test_bad_input_is_refused(tmp_path, arguments, cause):
    write(tmp_path / "good.jsonl", [good_run("a")])
    write(tmp_path / "loops.jsonl", [stuck_run("b", loop(2, 10))])
    assert cause in loopfuse(*arguments.split(), status=2)


def test_failed_runs_are_never_assumed_healthy():
    with pytest.raises(InputError, match="no run is labelled healthy"):
        tune([stuck_run("a", outcome="failure")], QUICK)
    runs = [stuck_run("a", outcome="unknown"), good_run("b", outcome="success")]
    assert str(tune(runs, QUICK).figures.false_alarms) == "0.0% (0/1)"


@pytest.mark.parametrize(
    ("command", "runs", "part"),
    [("eval", RUNS, "shop"), ("tune", RUNS, "budget.steps"), ("tune", RUNS[3:], "budget.steps")],
)
def test_both_commands_write_a_page(tmp_path, command, runs, part):
    runs = write(tmp_path / "runs.jsonl", runs)
    loopfuse(command, runs, "--config", "quick.toml", "--html", page := tmp_path / "report.html")
    assert part in page.read_text()
