"""Stores that users write. The one in the docs stands for them."""

import threading
from pathlib import Path

import pytest

from loopfuse import Config, Detector
from loopfuse.stores import MemoryStore
from tests.session.helpers import SEARCH, STUCK, Clock, actions, step
from tests.test_docs import examples


@pytest.fixture(params=["documented", "memory"])
def store(request, tmp_path):
    if request.param == "memory":
        return MemoryStore()
    page = Path(__file__).parents[2] / "docs" / "extending.md"
    names = {}
    exec(next(code for code in examples(page) if "class SQLiteStore" in code), names)
    return names["SQLiteStore"](tmp_path / "sessions.db")


def worker(store, **settings):
    return Detector(Config(semantic=False, **settings), store=store, clock=Clock())


def test_workers_that_take_turns_give_the_verdicts_of_one(store):
    sessions, alone = [worker(store).session("run") for _ in range(3)], worker(None).session()
    for n, made in enumerate([*map(step, range(40)), *[STUCK] * 6]):
        assert sessions[n * n % 3].observe(made) == alone.observe(made)
    assert worker(store).session("run").check(SEARCH).action == "stop"


def test_racing_workers_lose_no_step_and_no_token(store):
    budget = {"client_tokens_per_hour": 241}

    def write(start):
        session = worker(store, budget=budget).session("run", client="acme")
        actions(session, (step(n, tokens=3) for n in range(start, start + 20)))

    threads = [threading.Thread(target=write, args=[100 * n]) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    detector = worker(store, budget=budget)
    assert (detector.session("run").steps, detector.session("run").usage.tokens) == (80, 240)
    assert "241 of 241" in detector.session(client="acme").observe(step(1, tokens=1)).reason


def test_any_exception_is_an_outage_that_loses_nothing(store, monkeypatch, caplog):
    budget, store.retry_after = {"client_tokens_per_hour": 40}, 0
    session = worker(store, budget=budget).session("run", client="acme")
    session.observe(step(1, tokens=10))
    with monkeypatch.context() as patch:
        for method in ("read", "write", "spend"):
            patch.setattr(store, method, lambda *_: 1 / 0)
        assert session.observe(step(2, tokens=10)).degraded
    assert not session.observe(step(3, tokens=10)).degraded
    other = worker(store, budget=budget)
    assert other.session("run").usage.tokens == 30
    assert "40 of 40" in other.session(client="acme").observe(step(4, tokens=10)).reason
    assert caplog.text.count("ZeroDivisionError") == 1


def test_a_write_that_is_refused_for_no_reason_is_made_again_whole(store, monkeypatch):
    session, write, refusals = worker(store).session("run"), store.write, [True, False] * 3
    monkeypatch.setattr(store, "write", lambda *given: not refusals.pop(0) and write(*given))
    actions(session, [STUCK] * 3)
    monkeypatch.undo()
    assert worker(store).session("run").observe(STUCK).signals["same_step"] == 3
