import os
import signal
import threading
import weakref

import pytest

from loopfuse._session import registry
from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.step import Step, ToolCall
from tests.session.helpers import SEARCH, STUCK, Clock, actions, call, exchange, step, until, user


def detector_of(clock=None, **settings):
    return Detector(Config(semantic=False, **settings), clock=clock)


def crowd(detector, count):
    for _ in range(count):
        detector.session().observe(step(1))


def test_pressure_takes_the_window_and_leaves_the_budget_and_the_stop(caplog):
    detector = detector_of(max_sessions=3, budget={"tokens": 1000})
    detector.session("spender").observe(step(1, tokens=600))
    stop = until("stop", detector.session("stuck"))
    whole = len(detector.session("spender").snapshot())
    crowd(detector, 20)
    assert len(detector.session("spender").snapshot()) < whole
    assert detector.session("spender").observe(step(2, tokens=400)).action == "stop"
    assert detector.session("stuck").verdict == stop
    assert caplog.text.count("max_sessions") == 1


def test_a_busy_session_keeps_its_window_under_pressure():
    detector = detector_of(max_sessions=4)
    crowd(detector, 9)
    for _ in range(6):
        verdict = detector.session("busy").observe(STUCK)
        crowd(detector, 1)
    assert verdict.action == "stop"


def test_losing_a_budget_is_never_silent(monkeypatch, caplog):
    monkeypatch.setattr(registry, "_MOST_EVICTED", 5)
    detector = detector_of(max_sessions=1)
    held, dropped = detector.session("held"), weakref.ref(detector.session())
    held.observe(step(1, tokens=5))
    crowd(detector, 9)
    assert dropped() is None
    assert "lose their budgets" in caplog.text
    assert detector.session("held").usage.tokens == 5


def test_idle_sessions_are_dropped():
    clock = Clock()
    detector = detector_of(clock, session_idle_seconds=50, totals_idle_seconds=100)
    for name in ("idle", "asked for", "active"):
        detector.session(name).observe(step(1))
    idle = weakref.ref(detector.session("idle"))
    clock.now += 60
    detector.session("active").observe(step(2))
    clock.now += 60
    assert (detector.session("asked for").steps, detector.session("active").steps) == (0, 2)
    assert idle() is None


def test_after_a_pause_spending_and_the_place_in_a_history_remain():
    clock, events = Clock(), []
    budget = {"tokens": 60, "client_tokens_per_hour": 100}
    detector = detector_of(clock, budget=budget)
    history = [user("Find the price"), *exchange(SEARCH, usage={"prompt_tokens": 10}) * 6]
    detector.session("run", client="acme").feed(history)
    whole = len(detector.session("run").snapshot())
    clock.now += 29 * 86_400
    crowd(detector, 1)
    detector.subscribe(events.append)
    session = detector.session("run")
    assert len(session.snapshot()) < whole
    history += [user("And now?"), *exchange(call(1), usage={"prompt_tokens": 5})]
    assert "65 of 60" in session.feed(history).reason
    assert [event.verdict.kind for event in events if event.new] == ["budget"]
    assert "60 of 60" in detector.session(client="acme").charge({"input_tokens": 60}).reason
    assert "100 of 100" in detector.session(client="acme").charge({"input_tokens": 35}).reason
    del session
    clock.now += 31 * 86_400
    assert detector.session("run").usage.tokens == 0


def test_a_long_session_stops_growing():
    session = detector_of(budget={"steps": None}).session()
    sizes = []
    for start in (1000, 2000):
        actions(session, (step(n, id=str(n)) for n in range(start, start + 300)))
        sizes.append(len(session.snapshot()))
    assert sizes[1] < 1.02 * sizes[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_a_session_that_a_thread_had_locked():
    session = detector_of().session()
    entered, release = threading.Event(), threading.Event()

    class Slow:
        def __init__(self):
            self.readable = True

        def __str__(self):
            entered.set()
            return str(release.wait(30))

    slow = Step(calls=[ToolCall(name="read", result=Slow())])
    thread = threading.Thread(target=session.observe, args=[slow])
    thread.start()
    entered.wait(30)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(20)
            until("stop", session)
            os._exit(0)
        finally:
            os._exit(1)
    release.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_suspended_session_goes_on_if_it_is_used_and_is_closed_if_not(monkeypatch):
    monkeypatch.setattr(registry, "_MOST_SUSPENDED", 2)
    detector, events = detector_of(), []
    detector.subscribe(events.append)
    for name in ("left", "continued"):
        detector.session(name).observe(step(1))
        detector.session(name).notes["mine"] = name
        detector.session(name).suspend()
    assert detector.session("continued").observe(step(2)).step == 2
    assert events[-1].notes == {"mine": "continued"}
    for _ in range(2):
        detector.session().suspend()
    assert [event.session_id for event in events if event.type == "close"] == ["left"]
    assert (detector.session("left").steps, detector.session("left").notes) == (0, {})
    assert detector.session("continued").steps == 2


def test_a_session_that_was_pushed_out_loses_its_notes_once_it_is_idle():
    clock = Clock()
    detector = detector_of(clock, max_sessions=2, session_idle_seconds=50)
    first = detector.session()
    first.notes["reply"] = "text"
    for _ in range(5):
        detector.session()
    assert first.notes
    clock.now += 60
    detector.session()
    assert not first.notes
