import multiprocessing
from types import SimpleNamespace

import pytest

from loopfuse._session import registry, replica
from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.embedding.encoder import load_encoder
from loopfuse.step import Step
from loopfuse.stores import RedisStore
from tests.session.helpers import SEARCH, STUCK, Clock, actions, call, exchange, step, until, user
from tests.stores.redis_server import RedisServer


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def worker(server):
    def worker(timeout=20, retry_after=0, **settings):
        store = RedisStore(server.url, timeout=timeout, retry_after=retry_after)
        return Detector(Config(semantic=False, **settings), store=store, clock=Clock())

    return worker


def spend(session, numbers):
    return [session.observe(step(n, tokens=10)).degraded for n in numbers]


def totals(session):
    return session.steps, session.usage.tokens


@pytest.mark.parametrize("keep_data", [True, False])
def test_an_outage_degrades_is_logged_once_and_loses_nothing(server, worker, caplog, keep_data):
    session = worker().session("run")
    assert spend(session, [1, 2]) == [False, False]
    server.stop(keep_data=keep_data)
    assert spend(session, [3, 4, 5]) == [True] * 3
    server.start()
    assert spend(session, [6]) == [False]
    assert totals(worker().session("run")) == (6, 60)
    assert [message[:12] for message in caplog.messages] == ["Redis failed", "Redis is bac"]


def test_loops_and_budgets_are_stopped_without_redis(server, worker):
    server.stop()
    detector = worker(budget={"client_tokens_per_hour": 30})
    assert until("stop", detector.session("run")).degraded
    crashes = [detector.session(client="acme").observe(step(1, tokens=10)) for _ in range(3)]
    assert crashes[-1].action == "stop"
    server.start()
    assert not detector.session("run").verdict.degraded
    other = worker(budget={"client_tokens_per_hour": 30})
    assert other.session("run").verdict.action == "stop"
    assert "30 of 30" in other.session(client="acme").check(SEARCH).reason


def test_a_restart_between_steps_goes_unnoticed(server, worker):
    session = worker().session("run")
    actions(session, [STUCK] * 3)
    server.stop()
    server.start()
    assert not session.observe(STUCK).degraded
    assert actions(worker().session("run"), [STUCK] * 2)[-1] == "stop"


def test_what_workers_counted_apart_is_added_up(server, worker):
    first, second, newcomer = (worker().session("run") for _ in range(3))
    spend(first, [1])
    spend(second, [2])
    server.stop(keep_data=True)
    spend(first, [3, 4])
    spend(second, [5])
    spend(newcomer, [6])
    server.start()
    for n, session in enumerate([newcomer, first, second], 7):
        assert spend(session, [n]) == [False]
    assert totals(worker().session("run")) == (9, 90)


def test_a_history_that_two_workers_read_apart_counts_once(server, worker):
    history = [user("Read the files")]

    def feed(session):
        history.extend(exchange(call(len(history)), usage={"prompt_tokens": 10}))
        session.feed(history)

    first, second = worker().session("run"), worker().session("run")
    feed(first)
    server.stop(keep_data=True)
    for session in (first, second, first, second):
        feed(session)
    server.start()
    feed(first)
    feed(second)
    assert totals(worker().session("run")) == (7, 70)


def test_a_write_that_timed_out_but_was_made_counts_once(server, worker):
    session = worker(timeout=0.5).session("run")
    spend(session, [1, 2])
    server.freeze()
    assert spend(session, [3]) == [True]
    server.thaw()
    assert totals(worker().session("run")) == (3, 30)
    spend(worker().session("run"), [4])
    spend(session, [5])
    assert totals(session) == totals(worker().session("run")) == (5, 50)


def test_after_a_failure_the_server_is_left_alone(server, worker):
    session = worker(retry_after=1000).session("run")
    server.stop()
    spend(session, [1])
    server.start()
    assert spend(session, [2, 3]) == [True, True]
    assert server.client.info("clients")["connected_clients"] == 1


def test_other_sessions_send_for_one_that_has_ended(server, worker):
    detector = worker()
    server.stop()
    spend(detector.session("ended"), [1, 2])
    server.start()
    spend(detector.session("next"), [1])
    assert totals(worker().session("ended")) == (2, 20)


def test_a_server_that_refuses_writes_is_an_outage(server, worker):
    session = worker().session("run")
    spend(session, [1])
    server.client.config_set("maxmemory", 1)
    assert spend(session, [2, 3]) == [True, True]
    server.client.config_set("maxmemory", 0)
    spend(session, [4])
    assert totals(worker().session("run")) == (4, 40)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_what_was_unsent_at_a_fork_is_sent_once(server, worker):
    session = worker().session("run")
    server.stop()
    spend(session, [1])
    server.start()
    child = multiprocessing.get_context("fork").Process(target=spend, args=[session, [2]])
    child.start()
    child.join()
    assert totals(session) == (2, 20)


def test_a_failing_embedder_degrades_is_logged_once_and_recovers(caplog):
    class Flaky:
        broken = True

        def __getattr__(self, name):
            if self.broken and name.startswith(("embed", "tokenize")):
                raise RuntimeError("out of memory")
            return getattr(load_encoder(), name)

    def reworded(turn):
        session = detector.session(goal="Find the price of the watch")
        for words in (
            "watch price",
            "cost of the watch",
            "how much is it",
            "what does it sell for",
        ):
            asked = SEARCH.model_copy(update={"arguments": {"q": f"{words} {turn}"}})
            yield session.observe(Step(calls=[asked])).degraded

    embedder = Flaky()
    detector = Detector(embedder=embedder)
    assert any(list(reworded("today")))
    assert caplog.text.count("embedding model failed") == 1
    assert until("stop", detector.session()).kind == "repeat"
    embedder.broken = False
    assert not any(reworded("now"))


@pytest.mark.parametrize("collides", [False, True])
def test_a_slow_call_gives_up_only_after_one_read_and_one_write(worker, monkeypatch, collides):
    detector, clock = worker(timeout=20), Clock()
    read = detector.store.read

    def slow(*arguments):
        record = read(*arguments)
        spend(worker().session("run"), [7] * collides)
        clock.now += 50
        return record

    monkeypatch.setattr(replica, "time", SimpleNamespace(monotonic=clock))
    with monkeypatch.context() as patch:
        patch.setattr(detector.store, "read", slow)
        assert spend(detector.session("run"), [1]) == [collides]
    assert spend(detector.session("run"), [2]) == [False]
    assert totals(worker().session("run")) == (2 + collides, 20 + 10 * collides)


def test_a_client_pays_once_for_a_write_whose_answer_was_lost(worker, monkeypatch):
    budget = {"client_tokens_per_hour": 41}
    detector = worker(budget=budget)
    session, write = detector.session("run", client="acme"), detector.store.write
    spend(session, [1])
    with monkeypatch.context() as patch:
        patch.setattr(detector.store, "write", lambda *change: write(*change) / 0)
        assert spend(session, [2]) == [True]
    spend(session, [3, 4])
    verdict = worker(budget=budget).session(client="acme").observe(step(5, tokens=10))
    assert "50 of 41" in verdict.reason


def test_usage_that_was_fed_to_two_workers_apart_is_added_up(server, worker):
    first, second, history = worker().session("run"), worker().session("run"), [user("Go.")]
    for session in (first, second):
        session.feed(history)
    server.stop(keep_data=True)
    for n, session in enumerate([first, first, first, second]):
        history += exchange(call(n))
        session.feed(history, usage={"prompt_tokens": 100_000, "completion_tokens": 0})
    server.start()
    assert (first.steps, second.steps) == (3, 4)
    assert totals(worker().session("run")) == (4, 400_000)


def test_a_session_that_was_closed_in_an_outage_starts_afresh(server, worker):
    detector = worker()
    until("stop", detector.session("run"))
    server.stop(keep_data=True)
    detector.session("run").close()
    server.start()
    assert detector.session("run").observe(step(1, tokens=10)).action == "continue"
    assert totals(worker().session("run")) == (1, 10)


def test_an_outage_holds_no_closed_session_and_only_so_many_others(server, worker, monkeypatch):
    monkeypatch.setattr(replica, "_MOST_UNSENT", 3)
    detector = worker()
    server.stop()
    for _ in range(5):
        spend(session := detector.session(), [1])
        session.close()
    assert not detector._replicas.unsent
    for _ in range(5):
        spend(session := detector.session(), [1])
    assert len(detector._replicas.unsent) == 3
    server.start()
    assert totals(session) == totals(worker().session(session.id)) == (1, 10)


def test_a_suspended_session_that_another_worker_continued_is_not_erased(worker, monkeypatch):
    monkeypatch.setattr(registry, "_MOST_SUSPENDED", 2)
    first, second = worker(), worker()
    for name in ("left", "continued"):
        spend(first.session(name), [1])
        first.session(name).suspend()
    spend(second.session("continued"), [2])
    for _ in range(2):
        first.session().suspend()
    assert totals(worker().session("left")) == (0, 0)
    assert totals(worker().session("continued")) == (2, 20)
