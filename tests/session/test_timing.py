"""Where a session's time comes from, and what it means for turns."""

from datetime import UTC, datetime

import pytest

from loopfuse import Step
from tests.session.helpers import SEARCH, exchange, step, user

ANSWER = {"role": "assistant", "content": "Nothing was found."}


def chat(session, clock, *, pause, feed_after):
    """Send one request again and again. Returns the actions, from feeding at one point only."""
    messages, found = [user("Hello there")], set()
    session.feed(messages)
    for n in range(9):
        asked = exchange(SEARCH.model_copy(update={"id": f"call_{n}"}))
        for part, new in (("user", [user("look again")]), ("tool", asked), ("answer", [ANSWER])):
            clock.now += pause if part == "user" else 1
            messages += new
            if part in feed_after:
                found.add(session.feed(messages).action)
    return found


FEEDING = pytest.mark.parametrize(
    "feed_after", [("answer",), ("user", "tool"), ("user", "tool", "answer")]
)


@FEEDING
def test_a_person_who_asks_again_later_starts_a_turn(make, clock, feed_after):
    assert chat(make().session(), clock, pause=120, feed_after=feed_after) == {"continue"}


@FEEDING
def test_a_harness_that_asks_again_at_once_does_not(make, clock, feed_after):
    # One feed for each exchange cannot show that the message came at once, so it is only nudged.
    worst = "stop" if "answer" in feed_after[1:] else "nudge"
    assert worst in chat(make().session(), clock, pause=0, feed_after=feed_after)


def test_a_slow_tool_does_not_make_a_harness_pass_for_a_person(make, clock):
    session, messages = make().session(), [user("Find the price")]
    for n in range(9):
        clock.now += 300
        messages += [*exchange(SEARCH.model_copy(update={"id": f"call_{n}"})), user("continue")]
        verdict = session.feed(messages)
    assert verdict.action == "stop"


def test_a_history_fed_at_once_is_no_burst_of_calls(make):
    messages = [user("Read the files")]
    for n in range(12):
        messages += exchange(step(n).calls[0].model_copy(update={"id": f"call_{n}"}))
    assert make(loops={"stop_calls_per_minute": 10}).session().feed(messages).action == "continue"


@pytest.mark.parametrize("unit", [1, 10**3, 10**9])
def test_a_step_may_be_timed_in_any_unit(make, unit):
    session = make(clock=None, budget={"seconds": 100}).session()
    times = [(1_800_000_000 + seconds) * unit for seconds in (0, 50, 100)]
    found = [session.observe(step(n, time=time)).action for n, time in enumerate(times)]
    assert found == ["continue", "continue", "stop"]


@pytest.mark.parametrize(("minute", "human"), [(0, False), (5, True)])
def test_hear_takes_a_datetime(make, minute, human):
    session, start = make(clock=None).session(), datetime(2027, 1, 1, tzinfo=UTC)
    session.hear("go on", start)
    session.observe(Step(text="Shall I go on?", time=start))
    assert session.hear("go on", start.replace(minute=minute)) is human
