"""Usage that a provider reported counts, however the history or the ids behave."""

import pytest

from loopfuse import InputError, Step, Usage
from tests.session.helpers import SEARCH, STUCK, call, exchange, step, user

USAGE = {"prompt_tokens": 5000, "completion_tokens": 10}
HISTORIES = {
    "only a prompt": [user("Find the price")],
    "a step": [user("Find the price"), *exchange(SEARCH)],
    "a window of two steps": exchange(SEARCH) * 2,
    "a window that ends in a call": (exchange(SEARCH) * 2)[:-1],
    "a request": {"messages": [user("Find the price")]},
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_requests_that_leave_the_history_as_it_was_count_and_are_stopped(make, history):
    session = make().session()
    actions = [session.feed(history, usage=USAGE).action for _ in range(30)]
    assert session.usage.tokens - session.usage.estimated_tokens == 30 * 5010
    assert 2 <= actions.index("nudge") < actions.index("stop") < 13


def test_one_retry_at_every_step_counts_and_is_no_loop(make):
    session, history = make().session(), [user("Read the files")]
    for n in range(20):
        assert session.feed(history, usage=USAGE).action == "continue"
        history += exchange(call(n))
        assert session.feed(history, usage=USAGE).action == "continue"
    assert (session.steps, session.usage.tokens) == (20, 40 * 5010)


def test_a_retry_that_adds_a_message_counts(make):
    session, history = make(budget={"tokens": 20_000}).session(), []
    for n in range(4):
        history.append(user(f"That was no valid JSON, at character {n}."))
        verdict = session.feed(history, usage=USAGE)
    assert "20,040 of 20,000" in verdict.reason


@pytest.mark.parametrize("first", ["feed", "observe"])
def test_usage_that_comes_late_replaces_the_estimate(make, first):
    session, history = make().session(), [user("Read it"), *exchange(call(1))]
    if first == "feed":
        session.feed(history[:2])
    else:
        session.observe(step(1))
    session.feed(history, usage={"prompt_tokens": 5000, "completion_tokens": 90}, model="gpt-4o")
    assert (session.steps, session.usage.tokens) == (1, 5090)
    assert session.usage.by_model["gpt-4o"].cost > 0.013


def test_step_ids_that_start_again_with_other_content_count(make):
    session = make(budget={"tokens": 600}).session()
    for turn in range(2):
        session.new_turn()
        for n in range(3):
            verdict = session.observe(step(10 * turn + n, tokens=100, id=str(n)))
    assert (verdict.action, session.steps) == ("stop", 6)


def test_one_id_with_new_usage_each_time_is_a_loop(make):
    session = make().session()
    for n in range(6):
        again = STUCK.model_copy(update={"id": "1", "usage": Usage(input_tokens=100 + n)})
        verdict = session.observe(again)
    assert (verdict.action, session.usage.tokens) == ("stop", 615)


def test_a_model_without_a_price_is_named_and_alerted_at_an_assumed_one(make, caplog):
    detector, events = make(), []
    detector.subscribe(events.append)
    session = detector.session()
    for _ in range(4):
        session.observe(Step(usage=Usage(input_tokens=900_000), model="house-model"))
    assert [bool(event.cost_alert) for event in events] == [False, False, True, False]
    assert "2,700,000 of its tokens have no price" in events[2].cost_alert
    assert caplog.text.count('[prices."house-model"]') == 1


@pytest.mark.parametrize("names", [{"id": ""}, {"id": " \n"}, {"client": ""}])
def test_a_blank_name_is_refused_since_it_would_merge_strangers(make, names):
    with pytest.raises(InputError, match="is blank"):
        make().session(**names)


def test_a_replys_usage_is_known_again_after_another_request(make):
    session, history = make().session(), [user("Read it"), *exchange(call(1))]
    session.feed(history[:2], usage=USAGE)
    session.charge({"input_tokens": 50})
    session.feed(history, usage=USAGE)
    assert session.usage.tokens == 5060


def test_the_model_that_a_response_names_comes_before_an_earlier_one(make):
    session = make().session()
    session.observe(step(1, tokens=10, model="gpt-4o-mini"))
    session.charge({"model": "gpt-4o", "usage": {"prompt_tokens": 100_000, "completion_tokens": 0}})
    assert session.usage.by_model["gpt-4o"].cost == pytest.approx(0.25)


def test_the_same_step_and_id_in_another_turn_counts(make):
    session = make().session()
    for _ in range(20):
        session.new_turn()
        session.observe(step(1, tokens=1000, id="0"))
    assert session.usage.tokens == 20_000


def test_retries_that_differ_only_in_a_counter_are_stopped(make):
    session, history = make().session(), [user("Read it"), *exchange(call(1))]
    retries = ([*history, user(f"Invalid JSON, attempt {n}")] for n in range(12))
    assert "stop" in [session.feed(retry, usage=USAGE).action for retry in retries]
