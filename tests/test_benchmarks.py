import json

import numpy as np
import pytest

from benchmarks import peers
from benchmarks.__main__ import main
from benchmarks.layers import LAYERS
from benchmarks.ratios import ratios
from benchmarks.timing import counting_tokens, interleaved, observe, play
from benchmarks.workload import Pool, new_detector, write_runs
from loopfuse import Config, Step, ToolCall
from loopfuse.transcripts import Prompt, Run

SAME = Step(calls=[ToolCall(name="search", arguments={"q": "watch price"}, result="No results")])
# The result is too long to be a status, which the model would read.
PAGE = Step(calls=[ToolCall(name="fetch", arguments="/watches", result="A list of watches. " * 60)])
STUCK = Run("stuck", [Prompt("Find the price of the watch"), *[PAGE] * 12])


def results(folder, *arguments):
    main(["--quick", "--out", str(folder), *map(str, arguments)])
    return json.loads((folder / "results.json").read_text("utf-8"))


def test_the_command_writes_its_tables_and_plot(tmp_path, capsys):
    found = results(tmp_path, "--only=steps", "--only=layers", "--only=worst", "--only=interfaces")

    steps = found["steps"]["loopfuse"]["count"]
    assert sum(row["count"] for row in found["gate"].values()) == steps
    assert 0 < found["gate"]["embedded"]["count"] < steps
    assert all(row["count"] for row in found["interfaces"].values())
    # A layer that is never reached has been renamed, or is called under another name.
    assert [name for name, row in found["layers"].items() if row["count"]] == list(LAYERS)
    assert max(row["most tokens"] for row in found["worst"].values()) > 0
    assert "cores" in found["setup"]["hardware"]
    assert (tmp_path / "results.md").read_text("utf-8") in capsys.readouterr().out
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


def test_a_users_file_is_measured_even_if_nothing_in_it_embeds(tmp_path):
    path = write_runs([STUCK], tmp_path / "mine.jsonl")
    found = results(tmp_path, path, "--only=steps")
    assert found["steps"]["loopfuse"]["count"] == 12
    assert found["gate"]["embedded"]["count"] == 0


@pytest.mark.parametrize("content", [None, "not JSON", '[{"role": "user", "content": "Hi"}]'])
def test_input_without_steps_is_refused_in_one_line(tmp_path, capsys, content):
    path = tmp_path / "runs.json"
    if content:
        path.write_text(content)
    with pytest.raises(SystemExit, match="2"):
        results(tmp_path, path)
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_no_step_is_timed_in_a_stopped_session():
    assert len(play(new_detector(), STUCK)) == 12
    with pytest.raises(RuntimeError, match="stopped"):
        play(new_detector(Config()), STUCK, observe)


def test_only_steps_that_reach_the_model_count_as_embedded():
    chat = Run("chat", [Step(text="I will get to it soon."), Step(text="Shortly, I promise.")])
    with counting_tokens() as count:
        assert play(new_detector(), chat, count)[1] > 0
        assert not any(play(new_detector(), STUCK, count))


def test_timers_take_turns_and_each_operation_gets_its_median():
    order, times = [], iter([1, 9, 2])

    def timers():
        time = next(times)
        return {name: lambda item, name=name: order.append(name) or [time * item] for name in "ab"}

    found = interleaved(timers, [1, 10], passes=3)
    assert "".join(order) == "abba" + "baab" + "abba"
    assert np.array_equal(found["a"], [2, 20])


def test_every_lap_of_the_pool_counts_as_new_steps():
    pool = Pool([Run("one", [SAME.model_copy(update={"id": "same"})])])
    assert pool.session(new_detector(), 0, 5).steps == 5
    assert pool.step(0).calls[0].result != pool.step(1).calls[0].result


def test_a_ratio_is_given_only_if_both_sides_were_measured():
    steps = {"loopfuse": {"mean": 1000, "p95": 6000}, "nudgeops": {"mean": 5000}}
    soak = {"100": {"MB": 500}, "200": {"MB": 900}, "300": {"MB": 550}}
    assert ratios({"steps": steps, "soak": soak}) == {
        "Mean observe ÷ nudgeops' mean": {"ratio": 0.2},
        "p95 observe ÷ nudgeops' mean": {"ratio": 1.2},
        "Soak: memory of the last wave ÷ the first": {"ratio": 1.1},
    }


@pytest.mark.parametrize("name", ["unwedge", "nudgeops"])
def test_a_peer_is_timed_on_every_step(name):
    pytest.importorskip(name)
    times = getattr(peers, name)()(Run("run", [*STUCK.events, Step(text="I give up.")]))
    assert [time > 0 for time in times] == [True] * 12 + [False]
