import time

import pytest

from loopfuse.errors import ConfigError
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.verdict import MARK
from tests.session.helpers import actions, call, exchange, step, until, user

PRICES = {"small": {"input": 1000, "output": 2000}}


def test_step_n_is_a_stop_after_one_nudge_to_wrap_up(make):
    session = make(budget={"steps": 20}).session()
    verdicts = [session.observe(step(n)) for n in range(20)]
    assert [v.action for v in verdicts] == ["continue"] * 17 + ["nudge", "continue", "stop"]
    assert verdicts[17].message.startswith(f"{MARK} You are close to the step limit")
    assert verdicts[19].kind == "budget"
    assert verdicts[19].reason == "The limit budget.steps is used up: 20 of 20."


@pytest.mark.parametrize("release", ["resume", "new_turn"])
def test_a_person_renews_steps_but_not_tokens(make, release):
    session = make(budget={"steps": 3, "tokens": 50}).session()
    assert actions(session, [step(n, tokens=10) for n in range(3)])[-1] == "stop"
    getattr(session, release)()
    assert session.observe(step(3, tokens=10)).action != "stop"
    assert "budget.tokens" in session.observe(step(4, tokens=10)).reason
    getattr(session, release)()
    assert session.check(call(5)).action == "stop"
    assert session.feed([user("Please go on with it")]).action == "stop"


def test_a_budget_can_be_switched_off(make):
    assert set(actions(make(budget={"steps": None}).session(), map(step, range(501)))) == {
        "continue"
    }


def test_seconds_count_from_the_start_of_the_turn(make, clock):
    session, seen = make(budget={"seconds": 300}).session(goal="Read the files"), []
    for n, wait in enumerate([100, 175, 25]):
        clock.now += wait
        seen.append(session.observe(step(n)).action)
    assert seen == ["continue", "nudge", "stop"]
    clock.now += 9000
    session.new_turn()
    assert session.observe(step(4)).action == "continue"


def test_timestamps_need_not_agree_with_the_clock(make, clock):
    for start in (0, clock.now * 2):
        session = make(budget={"seconds": 300}).session(goal="Read the files")
        steps = [step(n, time=start + 100 * n) for n in range(4)]
        assert actions(session, steps) == ["continue"] * 3 + ["stop"]


def test_a_clock_that_is_set_back_neither_stops_nor_frees_the_agent(make, clock):
    session, seen = make(budget={"seconds": 300}).session(goal="Read the files"), []
    for n, wait in enumerate([200, -86_400, 50, 50]):
        clock.now += wait
        seen.append(session.observe(step(n)).action)
    assert seen == ["continue"] * 3 + ["stop"]


def test_setting_the_system_clock_forward_changes_nothing(make, clock, monkeypatch):
    monkeypatch.setattr(time, "time", clock)
    detector = make(clock=time.time, budget={"seconds": 3000})
    detector.session("run", "Read the files").observe(step(1))
    clock.now += 10 * 86_400
    verdict = detector.session("run").observe(step(2))
    assert (verdict.action, verdict.step) == ("continue", 2)


def test_one_feed_of_many_steps_is_no_burst_of_calls(make):
    session = make(loops={"nudge_calls_per_minute": 5, "stop_calls_per_minute": 10}).session()
    history = [message for n in range(12) for message in exchange(call(n))]
    assert session.feed(history).action == "continue"
    assert "stop" in actions(session, map(step, range(20, 32)))


def test_without_a_clock_or_timestamps_the_rules_on_time_abstain(make):
    settings = {"budget": {"seconds": 1e-9}, "loops": {"stop_calls_per_minute": 2}}
    assert set(actions(make(clock=None, **settings).session(), map(step, range(9)))) == {"continue"}


def test_a_tool_gets_its_calls_and_no_more(make):
    session = make(tools={"read": {"max_calls": 2, "exempt": True}}).session()
    assert actions(session, [step(1), step(2)]) == ["continue", "nudge"]
    assert "Do not call it again" in session.verdict.message
    assert session.check(call(3, "write")).action == "continue"
    assert session.check(call(3)).reason == "The limit tools.read.max_calls is used up: 2 of 2."
    assert session.observe(step(3)).action == "stop"


def test_guarded_calls_use_the_budget_before_their_step_is_reported(make):
    session = make(tools={"read": {"max_calls": 2}}).session()
    session.observe(step(1))
    session.record(call(2))
    assert session.check(call(3)).action == "stop"
    assert session.observe(step(2)).action == "nudge"


def test_cost_is_capped_and_totalled_by_model(make):
    session = make(budget={"cost": 1}, prices=PRICES).session()
    session.charge({"input_tokens": 1000, "output_tokens": 100}, "gpt-4o")
    seen = actions(session, [step(n, tokens=100, model="small") for n in range(10)])
    assert seen == ["continue"] * 7 + ["nudge", "continue", "stop"]
    usage = session.usage
    assert usage.by_model["gpt-4o"].cost == pytest.approx(0.0035)
    assert (usage.tokens, usage.cost, usage.estimated) == (2100, pytest.approx(1.0035), False)
    assert "($1.00)" in session.verdict.message


def test_an_unknown_price_is_never_zero(make, caplog):
    unknown = step(1, tokens=10, model="house-blend")
    session = make().session()
    session.observe(unknown)
    assert (session.usage.cost, session.usage.unpriced_tokens) == (None, 10)

    session = make(budget={"cost": 5}).session()
    with pytest.raises(ConfigError, match=r'\[prices\."house-blend"\]'):
        session.observe(unknown)
    assert session.usage.tokens == 10
    with pytest.raises(ConfigError, match="no model was named"):
        make(budget={"cost": 5}).session().observe(step(1))

    make(budget={"cost": 5}, watch_only=True).session().observe(unknown)
    assert "house-blend" in caplog.text
    session = make(budget={"cost": 5}, prices={"*": PRICES["small"]}).session()
    session.observe(unknown)
    assert session.usage.cost == pytest.approx(0.01)


def test_feed_counts_a_reply_before_its_results_and_only_once(make):
    session = make(budget={"tokens": 1500}, prices=PRICES).session()
    history = [user("Read the files"), *exchange(call(1)), *exchange(call(2))]
    usage = {"prompt_tokens": 700, "completion_tokens": 50}
    for length, tokens in [(2, 750), (3, 750), (4, 1500)]:
        verdict = session.feed(history[:length], usage=usage, model="small")
        assert session.usage.tokens == tokens
    assert (verdict.action, session.usage.estimated) == ("stop", False)
    assert list(session.usage.by_model) == ["small"]


def test_missing_usage_is_estimated_from_the_growing_conversation(make):
    def tokens(text):
        session, totals = make().session(), []
        for _ in range(2):
            session.observe(Step(calls=[ToolCall(name="read", result={"rows": [text] * 10})]))
            totals.append(session.usage.tokens)
        assert session.usage.estimated
        return totals[1] - totals[0]

    assert 250 <= tokens("word " * 20) <= 300
    assert 700 <= tokens("가격" * 50) <= 1000


def test_a_crash_loop_with_fresh_ids_meets_the_hourly_and_daily_caps(make, clock):
    budget = {"client_tokens_per_hour": 250, "client_cost_per_day": 0.5}
    detector = make(budget=budget, prices=PRICES)

    def crash(client="acme"):
        return detector.session(client=client).observe(step(1, tokens=100, model="small"))

    assert [crash().action for _ in range(3)] == ["nudge", "nudge", "stop"]
    assert detector.session(client="acme").feed([user("Read it")]).action == "stop"
    assert "stop" not in (crash("other").action, crash(None).action)
    clock.now += 3600
    assert crash().action != "stop"
    assert "client_cost_per_day" in crash().reason
    clock.now += 86_400
    assert crash().action != "stop"


def test_charge_can_stop_a_session(make):
    session = make(budget={"tokens": 100}).session()
    assert session.charge(Usage(input_tokens=99)).action == "continue"
    assert session.charge(Usage(input_tokens=1)).action == session.verdict.action == "stop"
    assert session.steps == 0


def test_a_costly_session_is_logged_once_and_goes_on(make, caplog):
    steps = [step(n, tokens=4000, model="small") for n in range(5)]
    assert set(actions(make(prices=PRICES).session("run"), steps)) == {"continue"}
    assert caplog.messages == ["Session 'run': The session has cost more than $10.00."]


def test_over_budget_sees_time_pass_and_sees_past_a_loops_stop(make, clock):
    detector = make(budget={"seconds": 300})
    idle, stuck = (detector.session(goal="Find the price") for _ in range(2))
    stop = until("stop", stuck)
    assert idle.over_budget() is stuck.over_budget() is None
    clock.now += 300
    assert "budget.seconds" in stuck.over_budget().reason
    assert stuck.verdict == stop
    assert idle.over_budget() == idle.check(call(1))
