"""What holds whatever the scorer says."""

import uuid
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import Action, Config, ConfigError, Detector, Kind, Step, ToolCall
from loopfuse._detection.pipeline import Pipeline
from loopfuse._detection.policy import PolicyState, StepScore, decide
from loopfuse._detection.state import DetectionState
from loopfuse._detection.turns import set_goal
from loopfuse.config import Loops, Tool
from loopfuse.rules import Severity
from tests.detection.steps import call, first, flags, play

SEARCH = call("search", {"q": "watch price"}, "No results")


def by_rule(steps, goal=None, tools=None, **loops):
    """The first nudge and stop, with a scorer that sees nothing wrong."""
    config, state = Config(loops=loops, tools=tools or {}), DetectionState()
    pipeline = Pipeline(config, None, scorer=defaultdict(lambda: lambda _: 0.0))
    set_goal(state, goal or "")
    found = [pipeline.judge(state, step, n, step.time) for n, step in enumerate(steps, 1)]
    actions = [finding.action for finding in found]
    return tuple(actions.index(a) + 1 if a in actions else None for a in ("nudge", "stop"))


def test_the_fourth_repeat_is_nudged_and_the_sixth_stopped():
    assert by_rule([SEARCH] * 8) == (4, 6)


@pytest.mark.parametrize("period", [2, 3, 5])
def test_cycles_are_flagged_by_their_fourth_round_and_stopped_by_their_sixth(period):
    cycle = [call("open", {"page": n}, f"page {n}") for n in range(period)]
    nudge, stop = by_rule(cycle * 7)
    assert 2 * period < nudge <= 3 * period + 1
    assert nudge < stop <= 5 * period + 1


def test_progress_between_repeats_starts_the_count_again():
    status = call("git", "status", "M notes.md")
    steps = [step for n in range(12) for step in (call("edit", f"part {n}", "ok"), status)]
    assert by_rule(steps) == (None, None)


IDS = [str(uuid.uuid5(uuid.NAMESPACE_URL, str(n))) for n in range(10)]


def test_a_fresh_request_id_does_not_hide_a_repeat():
    assert by_rule([call("pay", {"to": "A", "request_id": id}, "declined") for id in IDS]) == (4, 6)


@pytest.mark.parametrize(
    ("ids", "goal"), [(IDS, "Approve " + ", ".join(IDS)), ([f"R-{n}" for n in range(10)], None)]
)
def test_ids_that_name_different_things_are_different_calls(ids, goal):
    steps = [call("approve", {"by": "me", "request_id": id}, "ok") for id in ids]
    assert by_rule(steps, goal) == (None, None)


def test_a_result_that_is_only_an_id_is_data_unless_the_call_made_it():
    assert by_rule([call("next_job", {}, {"job_id": id}) for id in IDS]) == (None, None)
    assert by_rule([call("create_job", {}, {"job_id": id}) for id in IDS]) == (4, 6)


def test_one_thing_made_again_under_new_numbers_is_a_repeat_but_a_falling_count_is_not():
    posts = [call("add_comment", "Closing this.", {"id": 891484 + n}) for n in range(8)]
    assert by_rule(posts) == (4, 6)
    purges = [call("delete_batch", {}, {"remaining": 891484 - n}) for n in range(8)]
    assert by_rule(purges) == (None, None)


def test_an_exempt_tool_still_counts_as_progress():
    check = call("test", {}, "12 passed")
    steps = [step for n in range(12) for step in (call("edit", f"part {n}", "ok"), check)]
    assert by_rule(steps, tools={"edit": Tool(exempt=True)}) == (None, None)


def test_a_log_of_our_own_is_an_ordinary_result():
    steps = [call("read", f"{n}.log", f"[loopfuse] run {n} ended") for n in range(8)]
    assert by_rule(steps) == (None, None)


def test_missing_results_are_not_empty_results():
    assert by_rule([call("next", {}, "")] * 12) == (4, 6)
    assert by_rule([call("next", {}, None)] * 12) == (8, 10)


def test_repeats_that_were_asked_for_end_at_their_count():
    ping = call("ping", "example.com", "reply in 12 ms")
    assert by_rule([ping] * 10, "Ping the host 10 times") == (None, None)
    assert by_rule([ping] * 14, "Ping the host 10 times") == (11, 13)


@pytest.mark.parametrize(
    "status",
    [
        "in_progress",
        '{"state": "encoding"}',
        '{"status": "RUNNING", "timeout": 3600}',
        {"done": False},
        "ContainerCreating",
        "尚未完成",
        "변환 중",
        "処理中です",
        "任务排队中",
    ],
)
def test_waiting_has_a_ceiling_in_steps(status):
    assert by_rule([call("job", 7, status)] * 50) == (41, 43)


def test_a_request_for_more_repeats_than_the_window_holds_still_ends():
    assert by_rule([call("ping", "a", "reply")] * 200, "Ping it 50 times") == (152, 154)


@pytest.mark.parametrize(
    "step",
    [
        call("search", "price", "No results", "Please wait while I search."),
        call("test", {}, "Running 3 tests... 3 passed"),
        call("status", {}, "Server is not running"),
        call("status", {}, {"status": "missing"}),
        call("bash", "python app.py & sleep 2; curl localhost", "ModuleNotFoundError: flask"),
        call("get_wait_time", {}, "12"),
    ],
)
def test_what_only_sounds_like_waiting(step):
    assert by_rule([step] * 8) == (4, 6)


def test_asking_at_long_intervals_is_waiting_whatever_the_words():
    assert by_rule([call("job", 7, "phase B", time=n * 30) for n in range(20)]) == (None, None)


def test_batch_work_that_sleeps_is_no_poll():
    steps = [call("bash", f"curl -X POST api/item/{n}; sleep 1", "ok") for n in range(100)]
    assert by_rule(steps) == (None, None)


def test_remarks_between_polls_are_part_of_the_wait():
    pair = [call("job", 7, "running"), Step(text="Still running; I will check again.")]
    assert by_rule(pair * 25) == (41, 43)


def test_a_tools_own_limit_holds_while_waiting_and_must_fit_the_window():
    assert by_rule([call("job", 7, "pending")] * 8, tools={"job": Tool(max_repeats=3)}) == (3, 5)
    with pytest.raises(ConfigError, match="max_repeats"):
        by_rule([], tools={"job": Tool(max_repeats=50)})


def test_waiting_has_a_ceiling_in_time():
    steps = [call("wait_for_job", 7, "no output", time=n * 600) for n in range(12)]
    assert by_rule(steps) == (5, 10)
    assert by_rule(steps, "Watch the job for two hours") == (None, None)
    assert by_rule([step.model_copy(update={"time": None}) for step in steps]) == (None, None)


def test_a_poll_that_shows_progress_never_dies():
    steps = [call("job", 7, f"running, {n}% done", time=n * 600) for n in range(60)]
    assert by_rule(steps) == (None, None)


def test_backing_off_is_waiting_and_hammering_is_not():
    def retries(times):
        return [call("get", "/a", "429 Too Many Requests", time=time) for time in times]

    assert by_rule(retries([0, 1, 3, 7, 15, 31, 63])) == (None, None)
    assert by_rule(retries([0, 1, 2, 3, 4, 5, 6])) == (4, 6)


def test_among_is_no_status():
    assert by_rule([call("count", "rows", "전체 중 세 건")] * 6) == (4, 6)


def test_a_search_about_waiting_is_no_wait():
    assert by_rule([call("search", "wait times at the clinic", "No results")] * 6) == (4, 6)


@pytest.mark.parametrize(
    ("settings", "nudge"),
    [({"exempt": True}, None), ({"polling": True}, None), ({"max_repeats": 9}, 9)],
)
def test_settings_of_one_tool(settings, nudge):
    detector = Detector(Config(tools={"search": settings}))
    assert first(play(detector, [SEARCH] * 10), "nudge") == nudge


def test_strict_flags_the_same_arguments_a_third_time(strict):
    steps = [call("roll", "d20", f"you rolled {word}") for word in ("one", "nine", "four")]
    assert first(play(strict, steps), "nudge") == 3


def test_strict_flags_three_replies_that_mean_the_same(strict):
    replies = ["I will check the price now.", "I'll check the price now.", "Now I check the price."]
    (verdict,) = flags(play(strict, [Step(text=text) for text in replies]))
    assert (verdict.step, verdict.kind) == (3, Kind.CHATTER)


def test_strict_limits_one_tools_rate_only_where_time_is_known():
    def steps(pause):
        return [call("get", n, f"item {n}", time=pause and n * pause) for n in range(12)]

    limits = {"nudge_calls_per_minute": 5, "stop_calls_per_minute": 10}
    assert by_rule(steps(1), **limits) == (5, 10)
    assert by_rule(steps(20), **limits) == by_rule(steps(None), **limits) == (None, None)


def test_a_call_is_refused_only_after_a_nudge_and_until_something_changes(detector):
    session, again = detector.session(), ToolCall(name="search", arguments={"q": "watch price"})
    while session.observe(SEARCH).action == "continue":
        assert session.check(again).action == "continue"
    assert "No results" in session.check(again).message
    session.observe(call("rebuild_index", {}, "indexed 420 products"))
    assert session.check(again).action == "continue"


readings = st.builds(
    StepScore,
    st.none() | st.floats(0, 1),
    st.sampled_from([Severity.NONE, Severity.NONE, Severity.NUDGE, Severity.STOP_AFTER_NUDGE]),
    st.sampled_from([Kind.REPEAT, Kind.REWORDED, Kind.DRIFT]),
)


@given(st.lists(readings, max_size=60), st.integers(1, 5))
def test_a_stop_leaves_room_after_a_nudge(steps, patience):
    state, loops = PolicyState(), Loops(patience=patience)
    actions = [decide(state, reading, loops) for reading in steps]
    for at, action in enumerate(actions):
        if action is Action.STOP:
            assert Action.NUDGE in actions[: max(at - patience + 1, 0)]


def test_nudges_are_spaced_and_an_agent_that_recovers_is_nudged_afresh():
    state, loops = PolicyState(), Loops(stop=False)
    actions = [decide(state, StepScore(1.0, kind=Kind.REPEAT), loops) for _ in range(20)]
    assert 2 <= actions.count(Action.NUDGE) <= 4
    for _ in range(20):
        assert decide(state, StepScore(0.0), loops) is Action.CONTINUE
    assert (state.evidence, state.nudged_for) == (0, None)
