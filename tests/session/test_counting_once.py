from hypothesis import given
from hypothesis import strategies as st

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.step import Step, Usage
from tests.session.helpers import SEARCH, STUCK, actions, call, exchange, step, user

USAGE = {"prompt_tokens": 90, "completion_tokens": 10}


@given(
    order=st.lists(st.sampled_from(["observe", "feed", "record"]), min_size=1, unique=True),
    numbers=st.lists(st.integers(0, 2), min_size=1, max_size=8),
    ids=st.sampled_from([None, "call_0", "call_{}"]),
)
def test_any_reporters_in_any_order_count_each_call_once(order, numbers, ids):
    session = Detector(Config(semantic=False)).session()
    history = [user("Read the files")]
    for index, number in enumerate(numbers):
        made = call(number, id=ids and ids.format(index))
        history += exchange(made, usage=USAGE)
        for reporter in order:
            if reporter == "observe":
                session.observe(Step(calls=[made], usage=Usage(input_tokens=90, output_tokens=10)))
            elif reporter == "feed":
                session.feed(history[:-1])
                session.feed(history)
            else:
                session.record(made)
    assert session.steps == len(numbers)
    assert session.usage.tokens == (0 if order == ["record"] else 100 * len(numbers))


def test_announced_parallel_calls_are_one_step(make):
    session, calls = make().session(), [call(n) for n in range(5)]
    history = [user("Read them"), *exchange(*calls)]
    session.feed(history[:2])
    for made in calls:
        session.record(made)
    assert session.steps == 0
    session.feed(history)
    assert session.steps == 1


def test_parallel_calls_that_the_guard_saw_first_use_one_step_of_the_budget(make):
    session, calls = make(budget={"steps": 10}).session(), [call(n) for n in range(5)]
    for made in calls:
        session.record(made)
    session.observe(Step(calls=calls))
    assert actions(session, map(step, range(10, 19))).index("stop") == 8


def test_the_unguarded_part_of_a_step_is_still_judged(make):
    session = make(tools={"write": {"max_calls": 1}, "read": {"max_calls": 2}}).session()
    session.record(call(1))
    session.observe(Step(calls=[call(1), call(2, "write")]))
    assert session.check(call(3)).action == "continue"
    assert session.check(call(3, "write")).action == "stop"


def test_the_guard_alone_finds_a_loop(make):
    session = make().session()
    assert [session.record(SEARCH).action for _ in range(6)][-1] == "stop"


def test_the_guard_takes_over_when_steps_stop_coming(make):
    session = make().session()
    session.observe(STUCK)
    assert [session.record(SEARCH).action for _ in range(70)][-1] == "stop"


def test_a_redelivered_step_counts_once(make):
    session = make().session()
    first, second = step(1, tokens=5, id="a"), step(2, tokens=5, id="b")
    verdict = session.observe(first)
    assert [session.observe(first) for _ in range(7)] == [verdict] * 7
    assert actions(session, [second, first, second]) == ["continue"] * 3
    assert (session.steps, session.usage.tokens) == (2, 10)


def test_a_reused_call_id_is_no_redelivery(make):
    repeat = Step(calls=[SEARCH.model_copy(update={"id": "call_0"})])
    assert actions(make().session(), [repeat] * 6)[-1] == "stop"


def test_calls_recorded_together_are_one_step(make):
    session, calls = make(budget={"steps": 10}).session(), [call(n) for n in range(5)]
    session.observe(Step(calls=[call(9, "list")]))
    assert session.record(*calls).step == session.observe(Step(calls=calls)).step == 2
    assert actions(session, map(step, range(10, 19))).index("stop") == 7


def test_calls_with_different_ids_are_different_whoever_reports_them(make):
    session = make().session()
    session.feed(exchange(call(1, id="a")))
    assert session.observe(Step(calls=[call(1, id="b")])).step == 2
