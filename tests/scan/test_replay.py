import os
import subprocess
import sys
from itertools import count, islice

import pytest

from loopfuse import Config, ConfigError, Detector, InputError, Kind, LoopfuseError, Step
from loopfuse.packaged import SCENARIOS
from loopfuse.scan import Saving, replay, scan
from loopfuse.scan.workers import map_runs
from loopfuse.transcripts import Run, read_runs
from tests.scan.runs import USAGE, healthy, looping, save

PLAIN = Config(semantic=False)
PRICED = PLAIN.derive(prices={"ours": {"input": 2, "output": 10}})


def scan_one(folder, run, config=PLAIN):
    (scanned,) = scan([save(folder, run)], config)
    return scanned


def test_a_loop_is_nudged_then_stopped_and_keeps_its_length(tmp_path):
    scanned = scan_one(tmp_path, looping(steps=10))
    assert scanned.nudge_step <= 4
    assert scanned.nudge_step < scanned.stop_step <= 6
    assert (scanned.kind, len(scanned.verdicts)) == (Kind.REPEAT, 10)
    assert [n for n in range(1, 11) if scanned.is_held(n)] == [*range(scanned.stop_step + 1, 11)]


def test_a_healthy_run_is_left_alone(tmp_path):
    scanned = scan_one(tmp_path, healthy())
    assert (scanned.nudge_step, scanned.stop_step, scanned.kind) == (None, None, None)
    assert scanned.saved == Saving()


def test_runs_with_one_id_share_no_session(tmp_path):
    results = list(scan([save(tmp_path, *[looping("same", steps=2)] * 5)], PLAIN))
    assert [each.kind for each in results] == [None] * 5


def test_labels_are_not_read(tmp_path):
    scanned = scan_one(tmp_path, healthy() | {"label": {"loop": "perhaps"}, "outcome": "limit"})
    assert (scanned.run.label, scanned.kind) == (None, None)


def test_a_budgets_warning_counts_as_a_nudge(tmp_path):
    scanned = scan_one(tmp_path, healthy(), PLAIN.derive(budget={"steps": 4}))
    assert (scanned.kind, scanned.stop_step) == (Kind.BUDGET, None)
    assert scanned.nudge_step is not None


def test_time_comes_from_the_transcript_alone(tmp_path):
    config, run = PLAIN.derive(budget={"seconds": 1e-9}), healthy()
    assert scan_one(tmp_path, run, config).kind is None
    for second, message in enumerate(run["messages"]):
        message["timestamp"] = f"2025-01-01T00:00:{second:02}Z"
    assert scan_one(tmp_path, run, config).stop_step == 1


@pytest.mark.parametrize("watch_only", [False, True])
def test_the_saving_is_what_came_after_the_stop(tmp_path, watch_only):
    run = looping(steps=10, usage=USAGE, model="ours")
    scanned = scan_one(tmp_path, run, PRICED.derive(watch_only=watch_only))
    saved, after = scanned.saved, 10 - scanned.stop_step
    assert (saved.steps, saved.tokens, saved.estimated) == (after, 1100 * after, False)
    assert saved.cost == pytest.approx(0.003 * after)


def test_what_a_person_asks_for_after_a_stop_is_not_saved(tmp_path):
    run = looping(steps=8, usage=USAGE, model="ours")
    run["messages"] += healthy()["messages"]
    scanned = scan_one(tmp_path, run, PRICED)
    assert scanned.saved.tokens == 1100 * (8 - scanned.stop_step)
    assert not scanned.is_held(9)


def test_missing_usage_is_marked_and_an_unknown_price_is_not_zero(tmp_path):
    saved = scan_one(tmp_path, looping()).saved
    assert saved.tokens > 0
    assert (saved.estimated, saved.cost) == (True, None)


def test_a_cost_budget_without_a_price_names_the_run(tmp_path):
    with pytest.raises(ConfigError, match=r"run loop: .*'unheard-of'"):
        scan_one(tmp_path, looping(model="unheard-of"), PLAIN.derive(budget={"cost": 1}))


def test_several_jobs_give_the_same_results_in_the_same_order(tmp_path):
    paths = [tmp_path / "missing", SCENARIOS, save(tmp_path, looping(), "{oops", healthy())]
    one, two = (
        [str(each) if isinstance(each, InputError) else each for each in scan(paths, jobs=jobs)]
        for jobs in (1, 2)
    )
    assert one == two
    assert [n for n, each in enumerate(one) if isinstance(each, str)] == [0, len(one) - 2]
    assert replay(Detector(clock=None), one[1].run) == one[1]


def test_jobs_work_where_processes_are_spawned(tmp_path):
    code = (
        "import multiprocessing, sys; multiprocessing.set_start_method('spawn');"
        "from loopfuse import Config; from loopfuse.scan import scan;"
        "print(*(each.kind for each in scan(sys.argv[1:], Config(semantic=False), jobs=2)))"
    )
    command = [sys.executable, "-c", code, save(tmp_path, looping(), healthy())]
    assert subprocess.check_output(command, text=True).split() == ["repeat", "None"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_reading_stays_a_bounded_way_ahead(jobs):
    numbers = count()
    endless = (Run(str(n), [Step(text="Done.")]) for n in numbers)
    results = islice(map_runs(replay, endless, PLAIN, jobs=jobs), 200)
    assert [run.id for run, _ in results] == [str(n) for n in range(200)]
    assert next(numbers) < 250


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(LoopfuseError, match="a worker died"):
        list(map_runs(die, read_runs([SCENARIOS]), PLAIN, jobs=2))


def die(detector, run):
    os._exit(9)
