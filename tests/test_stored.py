"""What a release has written must open in every later one. Add files here; never rewrite them."""

import json
import random
from pathlib import Path

import msgspec
import numpy as np
import pytest

from loopfuse import Config, Detector, Step, ToolCall
from loopfuse._detection.state import Running
from loopfuse.stores import RedisStore
from tests.detection.test_meaning import REWORDED
from tests.session.helpers import until
from tests.stores.redis_server import redis_server, redis_url  # noqa: F401

STORED = Path(__file__).parent / "data" / "stored"
#: What was fed to the session "fed", at the time ``THEN``.
HISTORY = json.loads((STORED / "history.json").read_bytes())
THEN = 1_800_000_000.0
CONFIG = Config(budget={"client_tokens_per_day": 10_000})
AGAIN = Step(calls=[ToolCall(name="search", arguments={"q": "Orbit 3 价格"}, result="No results")])


@pytest.fixture
def old_redis(redis_server, redis_url):  # noqa: F811
    """A detector on the keys that release 0.1.0 left in Redis."""
    for key, fields in msgspec.msgpack.decode((STORED / "redis-1.bin").read_bytes()).items():
        redis_server.client.hset(key, mapping=fields)
    return Detector(CONFIG, store=RedisStore(redis_url, timeout=20), clock=lambda: THEN)


@pytest.fixture(params=["snapshot", "redis"])
def reopen(request):
    """Opens a session of release 0.1.0 by its id, and returns it with its detector."""
    if request.param == "redis":
        detector = request.getfixturevalue("old_redis")
        return lambda name: (detector.session(name), detector)
    detector = Detector(CONFIG, clock=lambda: THEN)
    return lambda name: (detector.restore(snapshot_of(name)), detector)


def snapshot_of(name):
    return (STORED / f"session-1-{name}.bin").read_bytes()


def test_totals_goal_steps_and_the_place_in_a_history_carry_over(reopen):
    session, detector = reopen("fed")
    events = []
    detector.subscribe(events.append)
    assert session.feed(HISTORY).action == "continue"
    assert (session.steps, session.client, events) == (3, "acme", [])
    usage = session.usage
    assert (usage.tokens, usage.unpriced_tokens, usage.estimated) == (3650, 500, False)
    assert usage.by_model["gpt-4o"].cost == pytest.approx(0.009)

    verdict = session.observe(AGAIN)
    assert (verdict.step, verdict.signals["same_result"], verdict.degraded) == (4, 3, False)
    assert verdict.signals["on_goal"] > 0.8
    verdict = until("nudge", session, AGAIN)
    assert {1, 3} <= {match.step for match in verdict.evidence}
    assert "도구" in verdict.message
    assert events[-1].metadata == {"team": "shop"}


def test_a_held_stop_carries_over(reopen):
    session, _ = reopen("stopped")
    verdict = session.check(ToolCall(name="open"))
    assert (verdict.action, verdict.kind, verdict.step) == ("stop", "repeat", 6)
    assert (session.usage.tokens, session.usage.estimated) == (111, True)


def test_a_clients_spending_in_redis_carries_over(old_redis):
    verdict = old_redis.session(client="acme").charge({"input_tokens": 6350})
    assert "10,000 of 10,000" in verdict.reason


def with_other_signals(snapshot, change):
    """The snapshot as a release with other signals would have written it."""
    whole = msgspec.msgpack.decode(snapshot)
    head = msgspec.msgpack.decode(whole["fields"]["head"], type=Running)
    values = np.frombuffer(head.averages["calls+"], np.float32)
    pairs = change(list(zip(head.signal_names.split(), values, strict=True)))
    head.signal_names = " ".join(name for name, _ in pairs)
    head.averages = {"calls+": np.float32([value for _, value in pairs]).tobytes()}
    whole["fields"] |= {"head": msgspec.msgpack.encode(head), "something later": b"?"}
    return msgspec.msgpack.encode(whole)


def chance_after(snapshot):
    verdict = Detector(clock=None).restore(snapshot).observe(AGAIN)
    assert (verdict.step, verdict.degraded, verdict.signals["same_result"]) == (4, False, 3)
    return verdict.signals["chance"]


@pytest.mark.parametrize(
    "change",
    [
        lambda pairs: random.Random(0).sample(pairs, len(pairs)),
        lambda pairs: [("since_dropped", 9.0), *pairs],
    ],
    ids=["reordered", "one more"],
)
def test_other_signals_in_stored_state_change_no_score(change):
    snapshot = snapshot_of("fed")
    assert chance_after(with_other_signals(snapshot, change)) == chance_after(snapshot)


def test_a_signal_that_stored_state_lacks_starts_its_average_afresh():
    snapshot = snapshot_of("fed")
    fewer = with_other_signals(snapshot, lambda pairs: pairs[1:])
    assert chance_after(fewer) == pytest.approx(chance_after(snapshot), abs=0.05)


def test_a_session_of_format_1_goes_on_where_it_was():
    session = Detector(clock=None).restore((STORED / "session-1.bin").read_bytes())
    assert (session.id, session.steps) == ("run-1", 4)
    assert session.usage.tokens > 0
    verdict = session.observe(REWORDED[0])
    assert (verdict.step, verdict.signals["same_step"], verdict.degraded) == (5, 1, False)


def test_settings_of_format_1_load():
    config = Config.load(STORED / "settings-1.toml")
    assert (config.language, config.budget.tokens, config.budget.cost) == ("ko", None, 2.0)
    assert (config.loops.drift, config.tools["job"].polling) == ("stop", True)
