import multiprocessing
import os
import subprocess
import sys
import threading
import time

import pytest

from loopfuse import Kind, Step, Usage
from loopfuse.guards import Alerts, background
from tests.guards.runs import PRICES, loop
from tests.stores.redis_server import redis_server, redis_url  # noqa: F401


@pytest.fixture
def listen():
    """Gives a function that returns the alerts so far."""
    opened = []

    def start(detector, **options):
        got = []
        opened.append(alerts := Alerts(detector, got.append, **options))
        return lambda: alerts.flush(30) and got

    yield start
    for alerts in opened:
        alerts.close()


@pytest.mark.parametrize("watch_only", [False, True])
def test_one_alert_for_each_incident(make_detector, listen, watch_only):
    detector = make_detector(watch_only=watch_only)
    stops, both = listen(detector), listen(detector, nudges=True)
    session = detector.session("run-1", client="acme", metadata={"team": "search"})
    loop(session, 30)
    assert [alert.type for alert in both()] == ["nudge", "stop"]
    (alert,) = stops()
    assert (alert.session_id, alert.client, alert.metadata) == ("run-1", "acme", {"team": "search"})
    assert (alert.kind, alert.enforced) == (Kind.REPEAT, not watch_only)
    assert "search" in alert.reason
    assert "private" not in repr(alert)
    session.new_turn("Try again")
    loop(session)
    assert len(stops()) == 2


def test_a_held_stop_is_not_told_again_by_another_worker(make_detector, listen, redis_url):  # noqa: F811
    workers = [make_detector(store=redis_url, prices=PRICES) for _ in range(2)]
    heard = [listen(worker) for worker in workers]
    for turn in range(12):
        loop(workers[turn % 2].session("run-1"), 1, cents=150)
    assert sorted(alert.type for got in heard for alert in got()) == ["cost", "stop"]


def test_text_only_on_request(detector, session, listen):
    got = listen(detector, include_text=True)
    loop(session)
    assert got()[0].text == "private thought | search | q: private query | private result"


@pytest.mark.parametrize(
    ("cents", "severity"), [(9, "low"), (11, "medium"), (101, "high"), (1001, "critical")]
)
def test_severity_follows_the_money(make_detector, listen, cents, severity):
    detector = make_detector(prices=PRICES)
    got, session = listen(detector), detector.session()
    session.charge(Usage(input_tokens=cents), "pricey")
    loop(session)
    assert (got()[-1].severity, got()[-1].known_cost) == (severity, pytest.approx(cents / 100))


@pytest.mark.parametrize("cents", [1, 7, 10, 30, 100, 1000])
def test_one_alert_when_a_session_passes_ten_dollars(make_detector, listen, cents):
    detector = make_detector(prices=PRICES)
    got, session = listen(detector), detector.session()
    for _ in range(2100 // cents):
        session.charge(Usage(input_tokens=cents), "pricey")
    (alert,) = got()
    assert (alert.type, alert.severity) == ("cost", "critical")
    assert 1000 < alert.tokens <= 1000 + cents


def test_summaries_come_by_themselves_and_count_everything_once(make_detector):
    detector, got, arrived = make_detector(prices=PRICES), [], threading.Event()
    alerts = Alerts(detector, lambda alert: (got.append(alert), arrived.set()), summary_every=0.01)
    loop(detector.session(), 1, cents=5)
    assert arrived.wait(30)
    loop(detector.session(), 2, cents=5)
    assert alerts.close(30)
    assert got[0].reason == "Steps: 1. Nudged: 0. Stopped: 0."
    assert sum(alert.known_cost for alert in got) == pytest.approx(0.15)
    assert all(alert.type == "summary" and alert.tokens for alert in got)


def test_a_stuck_callback_holds_up_no_agent_and_the_queue_is_bounded(detector, monkeypatch, caplog):
    monkeypatch.setattr(background, "MOST_WAITING", 3)
    release, got = threading.Event(), []
    alerts = Alerts(detector, lambda alert: release.wait() and got.append(alert))
    for _ in range(10):
        assert loop(detector.session())[-1].action == "stop"
    assert not alerts.flush(0)
    release.set()
    assert alerts.close(30)
    assert (len(got), alerts.dropped) == (3, 7)
    assert caplog.text.count("dropped") == 1


def test_an_async_callback_that_raises_is_called_again(detector, caplog):
    async def broken(alert):
        raise RuntimeError(alert.session_id)

    alerts = Alerts(detector, broken)
    loop(detector.session("first"))
    loop(detector.session("second"))
    assert alerts.close(30)
    assert "RuntimeError: second" in caplog.text


def test_nothing_after_close(detector, session):
    got = []
    alerts = Alerts(detector, got.append)
    alerts.close()
    loop(session)
    assert alerts.flush(0)
    assert got == []


PROGRAM = """
import os, sys, threading
from loopfuse import Config, Detector
from loopfuse.guards import Alerts, background
from tests.guards.runs import loop

detector = Detector(Config(semantic=False))
def tell(alert):
    os.write(1, f"{alert.session_id or alert.reason}\\n".encode())
"""


def run(program):
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM + program],
        cwd=root,
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    )
    return done.stdout.splitlines(), done.stderr


def test_a_forked_child_sends_its_own_alerts_and_both_flush_at_exit():
    lines, _ = run("""
forked = threading.Event()
Alerts(detector, lambda alert: forked.wait() and tell(alert), summary_every=3600)
loop(detector.session("parent"), 8)
child = os.fork()
forked.set()
os.wait() if child else loop(detector.session("child"), 7)
""")
    summaries = [f"Steps: {steps}. Nudged: 1. Stopped: 1." for steps in (7, 8)]
    assert sorted(lines) == [*summaries, "child", "parent"]


def test_exit_does_not_wait_for_ever():
    _, errors = run("""
background.EXIT_SECONDS = 0.05
Alerts(detector, lambda alert: threading.Event().wait())
loop(detector.session())
""")
    assert "1 alerts unsent" in errors


@pytest.mark.parametrize(("end", "expected"), [("suspend", 1), ("close", 3)])
def test_an_incident_lasts_as_long_as_its_session(make_detector, listen, end, expected):
    detector = make_detector(watch_only=True)
    got = listen(detector, nudges=True)
    for _ in range(3):
        session = detector.session("run-1")
        loop(session)
        session.observe(Step(text="Something else."))
        getattr(session, end)()
    assert [alert.type for alert in got()] == ["nudge", "stop"] * expected


def test_severity_counts_tokens_without_a_price(detector, session):
    received = []
    alerts = Alerts(detector, received.append)
    session.charge(Usage(input_tokens=3_000_000), "no-such-model")
    alerts.close()
    assert [(alert.type, alert.severity) for alert in received] == [("cost", "critical")]


def test_a_child_process_sends_its_alerts_before_it_ends(detector, session, tmp_path):
    def slowly(alert):
        time.sleep(0.3)
        (tmp_path / alert.type).touch()

    alerts = Alerts(detector, slowly)
    child = multiprocessing.get_context("fork").Process(target=loop, args=[session])
    child.start()
    child.join()
    alerts.close()
    assert [path.name for path in tmp_path.iterdir()] == ["stop"]
