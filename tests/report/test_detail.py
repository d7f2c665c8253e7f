import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import Action, Config, Detector, Step, ToolCall
from loopfuse.report import charts
from loopfuse.report.detail import run_detail
from loopfuse.report.summary import Summary, format_cost, format_tokens
from loopfuse.scan import Saving, replay
from loopfuse.transcripts import Run


def scanned(steps, id="run", **settings):
    return replay(Detector(Config(semantic=False, **settings), clock=None), Run(id, steps))


def same(result="nothing", calls=1):
    return Step(calls=calls * [ToolCall(name="look", arguments={"at": "x"}, result=result)])


def test_the_compared_steps_are_the_matched_steps_then_the_one_stopped():
    run = scanned([Step(text="Let me begin with the manual."), *[same()] * 9])
    detail = run_detail(run)
    *earlier, last = detail.compared
    assert (last.line.number, last.line.alarm) == (run.stop_step, Action.STOP)
    assert earlier
    assert all(step.match.same_result and step.line.number > 1 for step in earlier)
    assert detail.held == [(run.stop_step + 1, 10)]
    assert detail.curve == [(n + 1, run.verdicts[n].score) for n in range(run.stop_step)]


def test_a_runs_detail_stays_small_and_keeps_its_stop():
    settings = {"loops": {"stop": False}, "budget": {"steps": 1000}}
    detail = run_detail(
        scanned([same("word " * 50_000, calls=30)] * 8 + [same()] * 1500, **settings)
    )
    assert len(pickle.dumps(detail)) < 50_000
    assert (detail.alarms[-1].action, detail.alarms[-1].step) == (Action.STOP, 1000)
    assert 1000 in [step.number for step in detail.nearby]


def test_a_summary_keeps_the_worst_and_counts_all():
    summary = Summary(2, details=False)
    for steps in (8, 20, 1, 9, 15, 4):
        summary.add(scanned([same()] * steps, str(steps)))
    assert [row.id for row in summary.rows] == ["20", "15"]
    assert (summary.runs, summary.steps, summary.flagged, summary.stopped) == (6, 57, 5, 4)


@pytest.mark.parametrize(
    ("saved", "tokens", "money"),
    [
        (Saving(950, known_cost=0.0021), "950", "$0.0021"),
        (Saving(12_480, unpriced_tokens=12_480, estimated_tokens=1), "~12.5k", ""),
        (Saving(999_999, known_cost=1234.5, unpriced_tokens=10), "1.0M", "$1,234.50+"),
    ],
)
def test_amounts_show_what_is_estimated_or_unknown(saved, tokens, money):
    assert (format_tokens(saved), format_cost(saved)) == (tokens, money)


@given(st.lists(st.floats(-1, 1), min_size=16, max_size=16))
def test_the_heat_map_paints_each_cell_once_and_darker_when_more_alike(values):
    painted = [
        (4 * int(y) + int(x) + n, shade)
        for shade, path in charts.heat_paths(np.reshape(values, (4, 4)), 0.5).items()
        for x, y, width in re.findall(r"M(\d+) (\d+)h(\d+)", path)
        for n in range(int(width))
    ]
    assert sorted(cell for cell, _ in painted) == list(range(16))
    shades = [shade for _, shade in sorted(painted, key=lambda each: values[each[0]])]
    assert shades == sorted(shades)
