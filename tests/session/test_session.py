import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, InputError, ModelError
from loopfuse.session import current_session
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.verdict import MARK
from tests.session.helpers import SEARCH, STUCK, actions, call, exchange, step, until, user


def test_a_loop_is_nudged_and_then_stopped(make):
    session = make().session()
    seen = actions(session, [STUCK] * 6)
    assert seen.count("nudge") == 1
    assert seen.index("nudge") < seen.index("stop")
    assert session.verdict.kind == "repeat"
    assert session.verdict.evidence
    assert not session.verdict.message.startswith(MARK)


@pytest.mark.parametrize(
    "release",
    [
        lambda session: session.resume(),
        lambda session: session.new_turn(),
        lambda session: session.hear("Try the other shop"),
    ],
)
def test_a_stop_holds_until_a_person_lifts_it(make, release):
    session = make().session()
    stop = until("stop", session)
    tokens = session.usage.tokens
    assert session.observe(step(1, tokens=10)) == session.check(call(2)) == stop
    assert session.feed([]) == session.stream().add("Hello") == session.record(call(3)) == stop
    release(session)
    assert session.verdict.action == "continue"
    assert session.usage.tokens == tokens + 10
    assert session.observe(STUCK).action == "continue"


def test_our_own_nudge_is_no_human_turn(make):
    session = make().session()
    assert not session.hear(until("nudge", session).message)
    assert "stop" in actions(session, [STUCK] * 4)


def test_without_inference_only_the_first_message_is_a_turn(make):
    session = make(infer_turns=False).session()
    assert session.hear("시계 가격 찾아줘")
    assert "중단" in until("stop", session).message
    assert not session.hear("Try the other shop")
    assert session.verdict.action == "stop"


def test_the_same_id_and_goal_reset_nothing_and_a_new_goal_starts_a_turn(make):
    detector = make()
    session = detector.session("run", "Find the price")
    until("stop", session)
    assert detector.session("run", "Find the price") is session
    assert session.verdict.action == "stop"
    assert detector.session("other").verdict.action == "continue"
    assert detector.session("run", "Find a shop").verdict.action == "continue"


def test_check_blocks_a_repeat_only_after_a_nudge_and_records_nothing(make):
    session = make().session()
    session.observe(STUCK)
    assert session.check(SEARCH).action == "continue"
    nudge = until("nudge", session)
    before = session.snapshot()
    verdict = session.check(SEARCH)
    assert verdict.action == "nudge"
    assert verdict.message.startswith(f"{MARK} This call was not run.")
    assert '"No results"' in verdict.message
    assert session.check(call(1)).action == "continue"
    assert (session.snapshot(), session.verdict) == (before, nudge)


def test_watch_only_enforces_nothing_and_goes_on_judging(make):
    session = make(watch_only=True).session()
    verdicts = [session.observe(STUCK) for _ in range(7)]
    assert [(v.action, v.step) for v in verdicts[5:]] == [("stop", 6), ("stop", 7)]
    assert not any(verdict.enforced for verdict in [*verdicts, session.check(SEARCH)])
    assert actions(session, map(step, range(5)))[-1] == "continue"


def test_a_chant_stops_the_stream_and_the_session(make):
    session = make().session()
    stream = session.stream()
    assert stream.add(None).action == stream.add("Here is the plan. ").action == "continue"
    verdicts = [stream.add("I will check the file again. ") for _ in range(100)]
    assert (verdicts[-1].action, verdicts[-1].kind) == ("stop", "chant")
    assert session.verdict == verdicts[-1]


def test_feed_returns_the_worst_verdict_since_a_person_spoke(make):
    history = [user("Find the price"), *exchange(SEARCH) * 4, *exchange(call(1))]
    session = make().session()
    assert session.feed(history).action in ("nudge", "stop")
    assert session.steps == 5
    answered = [user("Find the price"), *exchange(SEARCH) * 8, user("Never mind, read file 1")]
    assert make().session().feed(answered).action == "continue"


def test_feed_gives_a_nudge_once(make):
    session, history = make().session(), [user("Find the price")]
    while session.feed(history := history + exchange(SEARCH)).action != "nudge":
        assert len(history) < 10
    assert session.feed(history).action == "continue"


def test_a_snapshot_carries_on_where_it_was_taken(make):
    session = make().session("run \ud800", client="acme")
    actions(session, [STUCK] * 2)
    snapshot = session.snapshot()
    restored = make().restore(snapshot)
    assert (restored.id, restored.client) == (session.id, "acme")
    assert [restored.observe(STUCK) for _ in range(5)] == [session.observe(STUCK) for _ in range(5)]
    assert restored.usage == session.usage


def test_restore_takes_a_live_session_back(make):
    detector = make()
    session = detector.session("run")
    session.observe(STUCK)
    snapshot = session.snapshot()
    until("stop", session)
    assert detector.restore(snapshot) is session
    assert (session.steps, session.verdict.action) == (1, "continue")


def test_a_bad_snapshot_is_refused(make):
    detector = make()
    good = detector.session("run", "Find it").snapshot()
    for bad in (b"", "text", None, good[:-9], good.replace(b"ledger", b"legend")):
        with pytest.raises(InputError):
            detector.restore(bad)
    with pytest.raises(InputError, match="has format 9"):
        detector.restore(good.replace(b"loopfuse\x01", b"loopfuse\x09"))


def test_closing_frees_the_id_and_keeps_the_figures(make):
    detector = make()
    session = detector.session("run")
    session.observe(step(1, tokens=7))
    session.close()
    fresh = detector.session("run")
    fresh.observe(step(1, tokens=2))
    session.close()
    assert (session.usage.tokens, detector.session("run").usage.tokens) == (7, 2)


def test_odd_values_are_judged(make):
    itself = []
    itself.append(itself)
    odd = ToolCall(name="a\0\n\ud800", arguments=itself, result={"x": [float("nan"), b"\xff"]})
    session = make().session("\ud800 \n{*}", "\ud800", client="\ud800", metadata={"a": object})
    usage = Usage(input_tokens=10**30)
    verdict = until("stop", session, Step(text="\ud800", calls=[odd], model="\ud800", usage=usage))
    assert verdict.reason.isprintable()
    assert not verdict.degraded
    assert make().restore(session.snapshot()).verdict == verdict


def test_subscribers_hear_each_event_and_may_use_the_session(make):
    detector, events = make(), []
    unsubscribe = detector.subscribe(events.append)
    detector.subscribe(lambda event: detector.session(event.session_id).usage)
    session = detector.session("run", "Find it", client="acme", metadata={"team": "a"})
    session.feed([user("Find it")])
    verdict = session.observe(first := step(1, tokens=5))
    session.charge(Usage(output_tokens=1))
    session.resume()
    session.close()
    unsubscribe()
    detector.session("later", "Find it")
    assert [event.type for event in events] == ["turn", "step", "charge", "resume", "close"]
    assert [event.usage.tokens for event in events] == [0, 5, 6, 6, 6]
    assert (events[0].text, events[1].step, events[1].verdict) == ("Find it", first, verdict)
    assert all((event.client, event.metadata) == ("acme", {"team": "a"}) for event in events)


def test_a_raising_subscriber_is_logged_once(make, caplog):
    detector, events = make(), []
    detector.subscribe(lambda event: 1 / 0)
    detector.subscribe(events.append)
    assert actions(detector.session(), map(step, range(3))) == ["continue"] * 3
    assert len(events) == 3
    assert ["ZeroDivisionError" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("watch_only", [False, True])
def test_the_log_has_each_nudge_and_stop_and_no_transcript(make, caplog, watch_only):
    caplog.set_level(logging.INFO, "loopfuse")
    actions(make(watch_only=watch_only).session("run"), [STUCK] * 9)
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING"]
    assert ("would stop" in caplog.text) == watch_only
    assert "price" not in caplog.text
    assert "No results" not in caplog.text


def test_threads_on_one_session_lose_nothing(make):
    session = make().session()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(session.observe, (step(n, tokens=3) for n in range(100))))
    assert (session.steps, session.usage.tokens) == (100, 300)


def test_a_busy_session_holds_up_neither_the_event_loop_nor_other_sessions(make):
    entered, release = threading.Event(), threading.Event()

    class Slow:
        def __init__(self):
            self.readable = True

        def __str__(self):
            entered.set()
            return str(release.wait(30))

    async def main():
        detector = make()
        slow = Step(calls=[ToolCall(name="read", result=Slow())])
        busy = asyncio.create_task(detector.session().aobserve(slow))
        await asyncio.to_thread(entered.wait, 30)
        other = await detector.session().afeed(exchange(call(1)))
        assert not busy.done()
        release.set()
        return other.step, (await busy).step

    assert asyncio.run(main()) == (1, 1)


def test_each_task_has_its_own_current_session():
    detector = Detector(Config(semantic=False))
    outer = detector.session()

    async def work(session):
        with outer, session:
            await asyncio.sleep(0)
            return current_session()

    async def main():
        return await asyncio.gather(work(detector.session("a")), work(detector.session("b")))

    with outer:
        assert [session.id for session in asyncio.run(main())] == ["a", "b"]
        assert current_session() is outer
    assert current_session() is None
    assert detector.session(outer.id) is outer


def test_misuse_gets_a_clear_error(tmp_path):
    detector = Detector(Config(semantic=False))
    with pytest.raises(InputError, match="goes to feed"):
        detector.session().observe([user("Hello")])
    with pytest.raises(InputError, match="metadata"):
        detector.session(metadata={(1, 2): 3})
    with pytest.raises(ConfigError, match="semantic is false"):
        detector.similarity("a", "b")
    with pytest.raises(ConfigError, match=r"Config\.preset"):
        Detector("strict")
    with pytest.raises(ModelError):
        Detector(Config(cache_dir=tmp_path, download=False))


def test_similarity_works_across_languages():
    similarity = Detector().similarity
    assert similarity("watch", "watch") == pytest.approx(1)
    assert similarity("스마트워치 가격", "smartwatch price") > 0.15 + similarity(
        "rain", "git rebase"
    )


def test_events_say_what_is_new(make, clock):
    detector, events = make(), []
    detector.subscribe(events.append)
    reply = exchange(SEARCH, usage={"prompt_tokens": 10})
    detector.session().feed(reply * 9)
    assert [event.verdict.action for event in events if event.new] == ["nudge", "stop"]
    assert [event.added.tokens for event in events] == [10] * 9
    assert [event.time for event in events] == [None] * 8 + [clock.now]


def test_a_hammered_tool_can_rest_instead_of_ending_the_run(make, clock):
    session = make(tools={"search": {"cooldown": 30}}).session()
    verdicts = [session.observe(STUCK) for _ in range(12)]
    assert "stop" not in [verdict.action for verdict in verdicts]
    assert sum("resting for 30 s" in verdict.message for verdict in verdicts) == 1
    clock.now += 20
    assert "resting for 10 s" in session.check(SEARCH).message
    assert session.check(call(1)).action == session.observe(step(1)).action == "continue"
    clock.now += 10
    assert session.check(SEARCH).action == session.observe(STUCK).action == "continue"
    assert until("stop", session, step(1)).kind == "repeat"
