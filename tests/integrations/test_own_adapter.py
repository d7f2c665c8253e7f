"""The public base, as the author of an adapter uses it."""

import gc
import weakref

import pytest

from loopfuse import Config, Detector, Kind, Step, ToolCall, Usage
from loopfuse._session import registry
from loopfuse.integrations import Adapter, resume
from tests.integrations.bench import GOAL

CALL = ToolCall(name="search", arguments={"query": "watch price"}, id="1")
ANSWER = Step(text="Done.", usage=Usage(input_tokens=10))


@pytest.fixture
def no_collector():
    """Only reference counts free objects, so a cycle shows as a leak."""
    gc.disable()
    yield
    gc.enable()


def answer(adapter, key=None, **options):
    monitor = adapter.start(None, **options)
    monitor.after_reply(ANSWER)
    monitor.end(key)
    return monitor.session


def test_the_hooks_nudge_skip_and_stop(bench):
    monitor, nudges = Adapter(bench.detector).start(None), []
    stop = monitor.before_model([GOAL])
    while stop is None:
        nudges.append(monitor.take_nudge())
        monitor.after_reply(Step(calls=[CALL]))
        monitor.after_tool("1", monitor.before_tool(CALL) or bench.search("watch price"))
        stop = monitor.before_model()
    monitor.end()
    monitor.end()

    assert stop.kind is Kind.REPEAT
    assert len(bench.searched) == [bool(nudge) for nudge in nudges].index(True) < stop.step
    assert (monitor.needs_fallback, monitor.stops, len(bench.of("suspend"))) == (True, 1, 1)


def test_a_resume_key_works_once_and_with_one_detector(bench):
    session = answer(Adapter(bench.detector), "reply-1")

    assert answer(Adapter(Detector(Config(semantic=False))), resume_key="reply-1") is not session
    assert answer(Adapter(bench.detector), resume_key="reply-1") is session
    assert answer(Adapter(bench.detector), resume_key="reply-1") is not session
    assert session.usage.tokens == 20


def test_the_registry_ends_the_life_of_suspended_runs(bench, monkeypatch, no_collector):
    monkeypatch.setattr(registry, "_MOST_SUSPENDED", 2)
    adapter = Adapter(bench.detector)
    held = answer(adapter, "held")
    sessions = [weakref.ref(answer(adapter, n)) for n in range(5)]

    assert [session() is not None for session in sessions] == [False] * 3 + [True] * 2
    assert [n for n in range(5) if adapter.find(n)] == [3, 4]
    assert held.closed
    assert answer(adapter, resume_key="held").id != held.id


def test_an_abandoned_run_is_freed_with_its_idle_session(bench, no_collector):
    adapter = Adapter(bench.detector)
    monitor = adapter.start(None)
    monitor.after_reply(Step(calls=[CALL]))
    monitor.save("reply-1")
    session, state = weakref.ref(monitor.session), weakref.ref(monitor._state)
    del monitor
    assert adapter.find("reply-1").awaits_results

    bench.now += bench.detector.config.session_idle_seconds + 1
    bench.detector.session()
    assert (state(), adapter.find("reply-1")) == (None, None)
    bench.now += bench.detector.config.totals_idle_seconds
    bench.detector.session()
    assert session() is None


def test_a_named_session_keeps_few_keys_and_those_of_unfinished_runs(bench, no_collector):
    adapter = Adapter(bench.detector, session="shared")
    parent = adapter.start(None)
    parent.after_reply(Step(calls=[CALL]))
    parent.save("parent")
    for n in range(50):
        answer(adapter, n)

    assert sum(adapter.find(n) is not None for n in range(50)) == resume._MOST_FINISHED
    assert adapter.start(None, resume_key="parent").awaits_results


def test_a_conversation_is_free_again_once_its_run_is_abandoned(bench, no_collector):
    adapter = Adapter(bench.detector)
    first = adapter.start(None, conversation_id="chat")
    assert answer(adapter, conversation_id="chat").id != "chat"
    del first
    assert answer(adapter, conversation_id="chat").id == "chat"
