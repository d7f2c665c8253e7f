"""Many workers on one Redis. The tests in ``tests/session`` run on it too, with one worker."""

import itertools
import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError
from loopfuse.packaged import SCENARIOS
from loopfuse.step import Step, ToolCall
from loopfuse.stores import RedisStore
from loopfuse.transcripts import Prompt, read_runs
from tests.session.helpers import SEARCH, STUCK, Clock, actions, exchange, step, until, user
from tests.stores.redis_server import redis_server, redis_url  # noqa: F401


@pytest.fixture
def server(redis_server, redis_url):  # noqa: F811
    return redis_server


@pytest.fixture
def worker(server):
    def worker(embedder=None, **settings):
        config = Config(**{"semantic": False, **settings})
        store = RedisStore(server.url, timeout=20)
        return Detector(config, store=store, clock=Clock(), embedder=embedder)

    return worker


def replay(run, detectors):
    verdicts = []
    for event, detector in zip(run.events, detectors, strict=False):
        session = detector.session(run.id)
        if isinstance(event, Prompt):
            verdicts.append(session.hear(event.text, event.time, event.speaker))
        else:
            verdicts += [session.check(call) for call in event.calls[:1]]
            verdicts.append(session.observe(event))
    return verdicts, session.usage


def test_workers_that_take_turns_give_the_verdicts_of_memory(worker):
    settings = {"semantic": True, "watch_only": True, "loops": {"window": 8}}
    alone = Detector(Config(**settings), clock=Clock())
    workers, dice = [worker(**settings) for _ in range(3)], random.Random(1)
    turns = (dice.choice(workers) for _ in itertools.count())
    runs = list(read_runs([SCENARIOS]))[::4]
    assert len(runs) > 10
    for run in runs:
        assert replay(run, turns) == replay(run, itertools.repeat(alone)), run.id


@pytest.mark.parametrize("absence", [1, 31, 32, 33, 70])
def test_a_worker_catches_up_however_long_it_was_away(worker, absence):
    sessions = [worker().session("run"), worker().session("run")]
    alone = Detector(Config(semantic=False), clock=Clock()).session()
    steps = [*map(step, range(absence + 1)), *[STUCK] * 6]
    who = [0, 1, 0] + [1] * absence + [0] * 6
    for index, made in zip(who, [STUCK, STUCK, *steps], strict=True):
        assert sessions[index].observe(made) == alone.observe(made)


def test_a_restart_loses_nothing(worker):
    history = [user("Find the price")]
    for _ in range(6):
        history += exchange(SEARCH, usage={"prompt_tokens": 10})
        session = worker().session("run", "Find the price")
        verdict = session.feed(history)
    assert (verdict.action, session.steps, session.usage.tokens) == ("stop", 6, 60)


def test_a_redelivery_to_another_worker_counts_once(worker):
    for _ in range(7):
        verdict = worker().session("run").observe(STUCK.model_copy(update={"id": "one"}))
    assert (verdict.action, verdict.step) == ("continue", 1)


def test_stop_resume_and_close_reach_other_workers(worker):
    here, there = worker().session("run"), worker().session("run")
    actions(there, map(step, range(20)))
    stop = until("stop", here)
    assert there.check(SEARCH) == stop
    there.resume()
    assert here.observe(STUCK).action == "continue"
    here.close()
    assert there.observe(STUCK).step == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_writers_lose_no_step_and_no_token(worker):
    detector = worker(budget={"client_tokens_per_day": 3 * 161 + 1})
    session = detector.session("run", client="acme")
    session.observe(step(0, tokens=3))

    def write(start):
        actions(session, (step(n, tokens=3) for n in range(start, start + 40)))

    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=write, args=[100 * n]) for n in range(1, 5)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert (session.steps, session.usage.tokens) == (161, 3 * 161)
    assert "484 of 484" in detector.session(client="acme").observe(step(1, tokens=1)).reason


def test_a_worker_that_was_not_told_the_client_still_applies_its_budget(worker):
    budget = {"client_tokens_per_hour": 100}
    worker(budget=budget).session("run", client="acme")
    worker(budget=budget).session("earlier", client="acme").observe(step(1, tokens=95))
    assert worker(budget=budget).session("run").observe(step(1, tokens=5)).action == "stop"


@pytest.mark.parametrize(("workers", "trips"), [(1, 1), (2, 2)])
def test_a_step_takes_two_round_trips_at_most_and_sends_only_changes(
    server, worker, workers, trips
):
    turns = itertools.cycle([worker().session("run") for _ in range(workers)])
    for n in range(40):
        next(turns).observe(step(n))
    server.client.config_resetstat()
    for n in range(40, 60):
        next(turns).observe(step(n))
    assert server.client.info("commandstats")["cmdstat_evalsha"]["calls"] == 20 * trips
    traffic = server.client.info("stats")
    whole = len(next(turns).snapshot())
    assert traffic["total_net_input_bytes"] < 20 * whole / 4
    assert traffic["total_net_output_bytes"] < 20 * whole / 2


def test_keys_are_plain_and_expire_and_hold_only_excerpts(server, worker):
    detector = worker(session_idle_seconds=500, budget={"client_tokens_per_hour": 10**6})
    long = "filler " * 200 + "the-secret-middle " + "filler " * 200
    for name in ("a b\r\n*{x}", "가" * 10_000, "\ud800", "\ud801"):
        made = Step(text=long, calls=[ToolCall(name="read", arguments=long, result=long)])
        assert detector.session(name, long, client=name).observe(made).step == 1
    keys = server.client.keys("loopfuse:1:session:*")
    assert len(keys) == 4
    assert all(0 < server.client.ttl(key) <= 500 for key in keys)
    for key in server.client.scan_iter():
        assert key.replace(b":", b"").isalnum()
        assert server.client.ttl(key) > 0
        assert b"secret" not in b"".join(server.client.hvals(key))


def test_spending_and_the_place_in_a_history_outlive_the_window(server, worker):
    budget, history = {"tokens": 30, "client_tokens_per_hour": 1000}, [user("Find the price")]
    stale = worker(budget=budget).session("run", client="acme")
    for _ in range(3):
        history += exchange(SEARCH, usage={"prompt_tokens": 10})
        stale.feed(history)
    [window], [totals] = server.client.keys("*:session:*"), server.client.keys("*:totals:*")
    assert server.client.ttl(window) <= 86_400 < 29 * 86_400 < server.client.ttl(totals)
    assert b"No results" not in b"".join(server.client.hvals(totals))
    for session in (worker(budget=budget).session("run"), stale):
        server.client.delete(window)
        history += exchange(SEARCH, usage={"prompt_tokens": 10})
        assert session.feed(history).kind == "budget"
    fresh = worker(budget=budget).session("run")
    assert (fresh.steps, fresh.usage.tokens) == (5, 50)
    assert server.client.hget(server.client.keys("*:client:*")[0], "tokens") == b"50"
    fresh.close()
    assert server.client.ttl(totals) <= 86_400


@pytest.mark.parametrize("options", ["", "?max_connections=4"])
def test_many_threads_are_no_outage(server, options):
    detector = Detector(Config(semantic=False), store=RedisStore(server.url + options, timeout=20))
    server.client.client_pause(300)  # So that all threads wait for the server at once.
    with ThreadPoolExecutor(160) as pool:
        verdicts = list(pool.map(lambda n: detector.session().observe(step(n)), range(640)))
    assert not any(verdict.degraded for verdict in verdicts)


def test_a_session_pushed_out_of_this_process_is_whole_in_redis(worker):
    detector = worker(max_sessions=1)
    for _ in range(6):
        verdict = detector.session("run").observe(STUCK)
        detector.session().observe(STUCK)
        detector.session().observe(STUCK)
    assert verdict.action == "stop"


@pytest.mark.parametrize(("field", "kept"), [("ledger", 0), ("head", 1), ("s0", 1)])
def test_damaged_state_is_replaced_and_readable_totals_kept(server, worker, caplog, field, kept):
    worker().session("run").observe(step(1))
    server.client.hset(server.client.keys("*:session:*")[0], field, b"\xc1junk")
    assert not worker().session("run").observe(step(2)).degraded
    assert worker().session("run").observe(step(3)).step == 2 + kept
    assert caplog.text.count("damaged") == 1


def test_vectors_of_another_model_are_dropped(server, worker):
    def vectors():
        fields = server.client.hgetall(server.client.keys("*:session:*")[0])
        return [name for name, data in fields.items() if name[1:].isdigit() and name[0] == ord("v")]

    session = worker(semantic=True, watch_only=True).session("run", "Find the price of the watch")
    for words in ("watch price", "cost of the watch", "how much is the watch", "watch pricing"):
        session.observe(Step(calls=[SEARCH.model_copy(update={"arguments": {"q": words}})]))
    assert vectors()
    assert worker(watch_only=True).session("run").observe(step(1)).step == 5
    assert not vectors()


def test_a_url_is_enough_and_a_bad_one_is_not_quoted(server):
    detector = Detector(Config(semantic=False), store=server.url)
    assert detector.store.url == server.url
    assert Detector(Config(semantic=False)).store is None
    with pytest.raises(ConfigError, match="redis://") as raised:
        Detector(Config(semantic=False), store="postgres://me:hunter2@127.0.0.1")
    assert "hunter2" not in str(raised.value)
