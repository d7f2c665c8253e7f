import asyncio
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import ConfigError
from loopfuse.guards import RateLimiter
from loopfuse.stores import RedisStore
from tests.stores.redis_server import RedisServer, redis_server, redis_url  # noqa: F401


class World:
    """A store, and time that passes on request."""

    def __init__(self, monkeypatch, server=None):
        self.url = server and server.url
        self.slept = []
        self._server = server
        self._now = time.time()
        monkeypatch.setattr(time, "time", lambda: self._now)
        monkeypatch.setattr(time, "sleep", self.sleep)

    def sleep(self, seconds):
        self.slept.append(seconds)
        self._now += seconds
        if self._server:  # Its clock cannot be moved, so its logs are aged.
            client = self._server.client
            for key in client.scan_iter():
                for n, stamp in enumerate(client.lrange(key, 0, -1)):
                    client.lset(key, n, float(stamp) - seconds)


@pytest.fixture(params=["memory", "redis"])
def world(request, monkeypatch):
    if request.param == "memory":
        return World(monkeypatch)
    request.getfixturevalue("redis_url")
    return World(monkeypatch, request.getfixturevalue("redis_server"))


def allowed(limiter, calls, key="ann"):
    return sum(limiter.acquire(key).allowed for _ in range(calls))


def test_says_what_remains_and_how_long_to_wait(world):
    limiter = RateLimiter(per_minute=2, per_day=100, store=world.url)
    assert limiter.acquire("a").remaining == 1
    world.sleep(20)
    assert limiter.acquire("a").remaining == 0
    refusal = limiter.acquire("a")
    assert not refusal
    assert not refusal.degraded
    assert refusal.retry_after == pytest.approx(40, abs=5)
    world.sleep(refusal.retry_after)
    assert allowed(limiter, 3, "a") == 1


def test_a_refusal_by_one_window_uses_up_no_other(world):
    limiter = RateLimiter(per_minute=3, per_hour=4, store=world.url)
    assert allowed(limiter, 10) == 3
    world.sleep(61)
    assert allowed(limiter, 10) == 1
    world.sleep(3510)
    assert allowed(limiter, 10) == 0
    world.sleep(30)
    assert allowed(limiter, 10) == 3


def test_the_wait_is_that_of_the_slowest_window(world):
    limiter = RateLimiter(per_minute=1, per_day=1, store=world.url)
    limiter.acquire("a")
    assert limiter.acquire("a").retry_after == pytest.approx(86_400, abs=5)


def test_any_text_is_a_key_of_its_own(world):
    limiter = RateLimiter(per_minute=1, store=world.url)
    keys = ["", "a", "A", "a/1", "a:*", "고객", "\0", "\ud800", "\ud801", "x" * 100_000]
    assert [allowed(limiter, 2, key) for key in keys] == [1] * len(keys)


def test_threads_never_get_more_than_the_limit(world):
    limiter = RateLimiter(per_minute=50, per_hour=60, store=world.url)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: allowed(limiter, 20), range(8))) == 50


def test_wait_sleeps_until_there_is_room_or_refuses_at_once(world):
    limiter = RateLimiter(per_minute=1, store=world.url)
    assert limiter.wait("a")
    assert not limiter.wait("a", timeout=5)
    assert world.slept == []
    assert limiter.wait("a", timeout=90)
    assert sum(world.slept) == pytest.approx(60, abs=5)


def test_await_turn(world, monkeypatch):
    async def sleep(seconds):
        world.sleep(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    limiter = RateLimiter(per_minute=1, store=world.url)
    turns = [asyncio.run(limiter.await_turn("a", timeout)) for timeout in (0, 5, None)]
    assert [turn.allowed for turn in turns] == [True, False, True]
    assert sum(world.slept) == pytest.approx(60, abs=5)


@given(st.lists(st.sampled_from([0, 1, 30, 60, 900, 3600]), max_size=60))
def test_agrees_with_a_plain_count(pauses):
    with pytest.MonkeyPatch.context() as patch:
        now, made = 1e9, []
        patch.setattr(time, "time", lambda: now)
        limiter = RateLimiter(per_minute=2, per_hour=5)
        for pause in pauses:
            now += pause
            free = min(n - sum(now - at < span for at in made) for n, span in [(2, 60), (5, 3600)])
            allowance = limiter.acquire("a")
            assert (allowance.allowed, allowance.remaining) == (free > 0, max(free - 1, 0))
            made += [now] * allowance.allowed


def test_a_clock_that_is_set_back_does_not_lengthen_the_wait(monkeypatch):
    world, limiter = World(monkeypatch), RateLimiter(per_minute=1)
    limiter.acquire("a")
    world.sleep(-86_400)
    assert limiter.acquire("a").retry_after == pytest.approx(60, abs=1)


def test_idle_keys_are_freed_without_a_thread(monkeypatch):
    world, limiter = World(monkeypatch), RateLimiter(per_minute=1)
    storage = limiter._local._storage
    storage.timer.join()
    for n in range(500):
        limiter.acquire(f"client {n}")
        world.sleep(7)
    assert len(storage.events) == 9
    assert not storage.timer.is_alive()


@pytest.mark.parametrize("limits", [{}, {"per_minute": 0}, {"per_day": 1.5}, {"per_hour": "9"}])
def test_bad_limits(limits):
    with pytest.raises(ConfigError, match="per_"):
        RateLimiter(**limits)


def take_thirty(url):
    return allowed(RateLimiter(per_minute=40, per_hour=45, store=url), 30)


def test_processes_share_a_limit(redis_url, redis_server):  # noqa: F811
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert sum(pool.map(take_thirty, [redis_url] * 3)) == 40
    (key,) = redis_server.client.keys()
    assert b"ann" not in key
    assert redis_server.client.llen(key) == 40
    assert 0 < redis_server.client.ttl(key) <= 3600


def test_redis_alone_keeps_every_window(redis_url, redis_server, monkeypatch):  # noqa: F811
    def by_new_workers(calls):
        return [RateLimiter(3, 4, store=redis_url).acquire("a") for _ in range(calls)]

    world = World(monkeypatch, redis_server)
    assert [each.remaining for each in by_new_workers(5) if each] == [2, 1, 0]
    world.sleep(61)
    last, refused = by_new_workers(2)
    assert last
    assert refused.retry_after == pytest.approx(3539, abs=10)


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_without_redis_each_process_keeps_the_limit_and_then_recovers(fault, caplog):
    with RedisServer() as server:
        limiter = RateLimiter(5, store=RedisStore(server.url, timeout=0.2, retry_after=0))
        assert allowed(limiter, 4) == 4
        getattr(server, fault)()
        last, refused = limiter.acquire("ann"), limiter.acquire("ann")
        assert (last.allowed, last.degraded) == (True, True)
        assert (refused.allowed, refused.degraded) == (False, True)
        assert caplog.text.count("Redis failed") == 1
        server.start() if fault == "stop" else server.thaw()
        again = limiter.acquire("ann")
        assert (again.allowed, again.degraded) == (False, False)
