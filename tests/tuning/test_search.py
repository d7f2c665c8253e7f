"""The search, on made-up scores whose best thresholds are known."""

import pytest

from loopfuse import ConfigError
from loopfuse.config import Loops
from loopfuse.rules import Severity
from loopfuse.transcripts import Label
from loopfuse.tuning.figures import figures
from loopfuse.tuning.scored import first_flags
from loopfuse.tuning.search import Search
from loopfuse.tuning.tolerance import Tolerance, read_rate
from tests.tuning.helpers import HEALTHY, loop, scored_run, stuck_run

START = Loops(nudge_at=1.0, stop_at=2.0, drain=0.5, patience=2)
QUIET, BLIP, FAINT, CLEAR = (
    scored_run([0] * 12),
    scored_run([0.9] * 3),
    scored_run([0.5] * 12),
    scored_run([1] * 12),
)
LOOP = loop(1, 12)


def search(*cases, folds=None, start=START):
    runs = [stuck_run(str(n), label, 12) for n, (label, _) in enumerate(cases)]
    return Search(runs, [scored for _, scored in cases], start, folds)


@pytest.mark.parametrize("label", [LOOP, Label(True)], ids=["spans", "bare"])
def test_it_catches_faint_loops_and_spares_short_blips(label):
    best = search((HEALTHY, QUIET), (HEALTHY, BLIP), (label, FAINT)).best(Tolerance())
    assert first_flags(FAINT, START) == first_flags(BLIP, best) == (None, None)
    assert first_flags(FAINT, best)[0]


def test_good_runs_that_are_not_flagged_change_nothing():
    assert search((HEALTHY, QUIET)).best(Tolerance(false_alarms=0.2)) == START


def test_good_runs_alone_move_the_thresholds_clear_of_them_and_no_further():
    best = search((HEALTHY, BLIP)).best(Tolerance())
    assert first_flags(BLIP, START)[0]
    assert first_flags(scored_run([0.92] * 3), best) == (None, None)
    assert first_flags(CLEAR, best)[0] <= 4


def test_a_larger_budget_is_used():
    cases = [(HEALTHY, QUIET)] * 19 + [(HEALTHY, scored_run([0.5] * 13)), (LOOP, FAINT)]
    found = search(*cases)
    assert not first_flags(FAINT, found.best(Tolerance()))[0]
    assert first_flags(FAINT, found.best(Tolerance(false_alarms=0.1)))[0]


def test_the_stop_keeps_a_margin_from_a_healthy_run_and_still_cuts_waste():
    best = search((HEALTHY, scored_run([0.9] * 10)), (LOOP, CLEAR)).best(Tolerance(false_alarms=1))
    assert first_flags(scored_run([0.92] * 10), best)[1] is None
    assert first_flags(CLEAR, best)[1] < 12


def test_patience_is_raised_only_if_that_spares_the_healthy_run():
    short, long = (scored_run([None] * steps, Severity.STOP_AFTER_NUDGE) for steps in (3, 30))
    assert search((HEALTHY, short), (LOOP, CLEAR)).best(Tolerance()).patience == 3
    assert search((HEALTHY, long), (LOOP, CLEAR)).best(Tolerance()).patience == 2


def test_a_false_alarm_that_no_threshold_avoids_does_not_make_it_deaf():
    best = search((HEALTHY, scored_run([None], Severity.NUDGE)), (LOOP, FAINT)).best(Tolerance())
    assert first_flags(FAINT, best)[0]


def test_a_held_out_run_has_no_say_in_its_thresholds():
    found = search((HEALTHY, BLIP), (HEALTHY, QUIET), folds=[0, 1])
    assert figures(found.held_out(Tolerance())).false_alarms.hits == 1
    assert first_flags(BLIP, found.best(Tolerance())) == (None, None)


def test_thresholds_beyond_the_searched_range_can_be_a_start():
    start = Loops(nudge_at=50, stop_at=90)
    assert search((HEALTHY, QUIET), start=start).best(Tolerance()) == start
    best = search((HEALTHY, QUIET), (LOOP, CLEAR), start=start).best(Tolerance())
    assert first_flags(CLEAR, Loops(**best.model_dump()))[0]


@pytest.mark.parametrize("given", [0.015, "0.015", ".015", "1.5%", " 1,5 % ", "１．５％"])
def test_spellings_of_a_budget(given):
    assert read_rate(given, "x") == 0.015


def test_the_ends_of_a_budget():
    assert [read_rate(x, "x") for x in (0, 0.0, "0%", 1e-5, "100%")] == [0, 0, 0, 1e-5, 1]


@pytest.mark.parametrize("given", ["1", 1, 1.5, "0.5", "2", 10.0])
def test_a_budget_that_may_be_a_percentage_is_refused(given):
    with pytest.raises(ConfigError, match="ambiguous"):
        read_rate(given, "x")


@pytest.mark.parametrize("given", ["", "-1%", "101%", "nan", float("inf"), "few", "1%%", True])
def test_what_is_no_rate_is_refused(given):
    with pytest.raises(ConfigError, match="must be a share"):
        read_rate(given, "x")
