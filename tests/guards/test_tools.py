import asyncio
import functools
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from loopfuse import ConfigError, Kind, LoopDetected, Step, ToolCall
from loopfuse.guards import Counts, guard, tool_counts
from loopfuse.session import current_session
from loopfuse.verdict import MARK


@pytest.fixture(params=["sync", "async"])
def guarded(request):
    """``guard``, on the function as it is or made async. Either way it is called plainly."""
    if request.param == "sync":
        return guard

    def as_async(function, **options):
        @functools.wraps(function)
        async def tool(*args, **kwargs):
            return function(*args, **kwargs)

        wrapped = guard(tool, **options)
        return lambda *args, **kwargs: asyncio.run(wrapped(*args, **kwargs))

    return as_async


@pytest.fixture
def steps(detector):
    seen = []
    detector.subscribe(lambda event: event.step and seen.append(event.step))
    return seen


def search(query, limit=10):
    """Look something up."""
    return "No results"


def until_stopped(call):
    results = []
    for _ in range(12):
        try:
            results.append(call())
        except LoopDetected as stop:
            return results, stop.verdict
    pytest.fail("never stopped")


def test_a_loop_is_nudged_then_blocked_then_stopped(guarded, session):
    tool = guarded(search, session=session)
    results, verdict = until_stopped(lambda: tool("watch"))
    *plain, nudged = [result for result in results if not result.startswith(MARK)]
    assert set(plain) == {"No results"}
    assert nudged.startswith(f"No results\n\n{MARK}")
    assert "not run" in results[-1]
    assert "No results" in results[-1]
    assert len(results) <= 5
    assert verdict.kind is Kind.REPEAT
    calls = len(results) + 1
    assert tool_counts(session) == {"search": Counts(calls, blocked=calls - len(plain) - 1)}
    with pytest.raises(LoopDetected):
        tool("something else")
    session.new_turn("Try once more")
    assert tool("watch") == "No results"


def test_the_call_that_reaches_a_stop_keeps_its_result(guarded, make_detector):
    session = make_detector(budget={"steps": 3}).session()
    numbers = iter(range(100))
    tool = guarded(lambda: next(numbers), session=session)
    results, verdict = until_stopped(tool)
    assert (results, verdict.kind, next(numbers)) == ([0, 1, 2], Kind.BUDGET, 3)


def test_a_call_past_the_tools_budget_is_not_run_and_stops_the_session(guarded, make_detector):
    session = make_detector(tools={"send": {"max_calls": 2}}).session()
    sent = []
    tool = guarded(lambda: sent.append(1) or len(sent), session=session, name="send")
    _, verdict = until_stopped(tool)
    assert (len(sent), verdict.kind, session.verdict.action) == (2, Kind.BUDGET, "stop")


def test_a_repeat_runs_after_a_change(guarded, session):
    files = {"a.py": "x = 1"}
    read = guarded(lambda path: files[path], name="read")
    write = guarded(lambda path, text: files.update({path: text}), name="write")
    with session:
        while MARK not in read("a.py"):
            pass
        write("a.py", "x = 2")
        assert read("a.py") == "x = 2"


def test_watch_only_changes_nothing(guarded, make_detector):
    session = make_detector(watch_only=True).session()
    tool = guarded(search, session=session)
    assert [tool("watch") for _ in range(12)] == ["No results"] * 12
    counts = tool_counts(session)["search"]
    assert (counts.calls, counts.blocked) == (12, 0)
    assert counts.would_block >= 8
    assert session.verdict.action == "stop"


def test_spellings_of_one_call_are_the_same_call(session, steps):
    class Shop:
        @guard
        def find(self, query, where, /, limit=10, **filters):
            return "ok"

    with session:
        Shop().find("watch", session, 5, colour="red")
        Shop().find("watch", session, colour="red", limit=5)
    expected = {"query": "watch", "limit": 5, "colour": "red"}
    assert [step.calls[0].arguments for step in steps] == [expected] * 2


def test_ignored_parameters_and_names(guarded, session, steps):
    guarded(lambda ctx, q: "ok", session=session, ignore=["ctx"], name="find")(object(), "a")
    assert (steps[0].calls[0].name, steps[0].calls[0].arguments) == ("find", {"q": "a"})


def test_which_session(detector):
    fixed, given, entered = (detector.session() for _ in range(3))
    with entered:
        guard(search, session=fixed)(given)
        guard(search)("a", limit=given)
        guard(search)("a")
    assert [each.steps for each in (fixed, given, entered)] == [1, 1, 1]


def test_without_a_session_it_runs_and_warns_once(guarded, caplog):
    tool = guarded(search)
    assert [tool("a") for _ in range(9)] == ["No results"] * 9
    assert caplog.text.count("search runs unguarded") == 1


def test_keeps_the_signature():
    class Fetch:
        async def __call__(self, url: str) -> bytes: ...

    tool = guard(timeout=1)(search)
    assert inspect.signature(tool) == inspect.signature(search)
    assert (tool.__name__, tool.__doc__) == ("search", "Look something up.")
    assert not inspect.iscoroutinefunction(tool)
    assert inspect.iscoroutinefunction(guard(Fetch()))


@dataclass
class Hit:
    title: str


@pytest.mark.parametrize("result", [None, b"\xff\0", Hit("a"), [], 0, {1.5}], ids=type)
def test_any_result_is_returned_as_it_is_and_counts_as_an_answer(session, result):
    tool = guard(lambda: result, session=session)
    results, _ = until_stopped(tool)
    assert len(results) <= 5
    assert all(each is result or each.startswith(MARK) for each in results)


def test_an_iterator_is_left_unread(session):
    tool = guard(lambda n: (yield from range(n)), session=session)
    assert [list(tool(n)) for n in range(12)] == [list(range(n)) for n in range(12)]


def test_a_dict_carries_the_nudge_in_a_copy(session):
    found = {"hits": []}
    results, _ = until_stopped(guard(lambda: found, session=session))
    nudged = [result for result in results if isinstance(result, dict)][-1]
    assert nudged["loopfuse"].startswith(MARK)
    assert nudged["hits"] == []
    assert found == {"hits": []}


def test_on_nudge_chooses_the_form(session):
    tool = guard(lambda q: [q], session=session, on_nudge=lambda hits, message: [*hits, message])
    results, _ = until_stopped(lambda: tool("a"))
    hit, nudge = [result for result in results if isinstance(result, list)][-1]
    assert hit == "a"
    assert nudge.startswith(MARK)


@pytest.mark.parametrize("error", [ValueError("no such table"), KeyError("table")], ids=repr)
def test_an_exception_is_recorded_and_raised_with_the_nudge(guarded, session, steps, error):
    def query():
        raise error

    tool = guarded(query, session=session)
    while session.verdict.action == "continue":
        with pytest.raises(type(error)) as raised:
            tool()
    assert raised.value is error
    assert MARK in (error.__notes__[0] if isinstance(error, KeyError) else str(error))
    assert "table" in steps[0].calls[0].error
    assert tool_counts(session)["query"].failed == len(steps)
    assert "not run" in tool()


def test_wrong_arguments_are_a_failed_call(guarded, session, steps):
    with pytest.raises(TypeError, match="qurey"):
        guarded(search, session=session)(qurey="a")
    assert steps[0].calls[0].arguments == {"qurey": "a"}


def test_timeout_of_a_sync_tool(session, steps):
    release = threading.Event()
    with session:
        assert guard(current_session, timeout=30)() is session
        with pytest.raises(ZeroDivisionError):
            guard(lambda: 1 / 0, timeout=30)()
        with pytest.raises(TimeoutError, match=r"hang gave no result within 0\.01 s"):
            guard(release.wait, timeout=0.01, name="hang")()
    release.set()
    assert steps[-1].calls[0].error.startswith("TimeoutError")


def test_timeout_of_an_async_tool(session, steps):
    @guard(session=session, timeout=0.01)
    async def hang(own):
        if own:
            raise TimeoutError("the tool's own")
        await asyncio.Event().wait()

    for own, text in [(False, "hang gave no result"), (True, "the tool's own")]:
        with pytest.raises(TimeoutError, match=text):
            asyncio.run(hang(own))
    assert len(steps) == 2


def test_gathered_calls_are_one_step(session, steps):
    @guard(session=session)
    async def fetch(page):
        return f"page {page}"

    async def main():
        return await asyncio.gather(*map(fetch, range(20)))

    assert asyncio.run(main()) == [f"page {n}" for n in range(20)]
    assert [len(step.calls) for step in steps] == [20]


def test_calls_in_threads_are_one_step(session, steps):
    together = threading.Barrier(4)
    tool = guard(lambda page: together.wait(30), session=session)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tool, range(4)))
    assert [len(step.calls) for step in steps] == [4]


def test_a_cancelled_call_does_not_hold_back_the_others(session, steps):
    @guard(session=session)
    async def fetch(page):
        return await asyncio.Event().wait() if page == "slow" else "ok"

    async def main():
        slow = asyncio.create_task(fetch("slow"))
        await asyncio.sleep(0)
        await fetch("quick")
        slow.cancel()
        await asyncio.wait([slow])
        await fetch("next")

    asyncio.run(main())
    pages = [[call.arguments["page"] for call in step.calls] for step in steps]
    assert pages == [["quick"], ["next"]]


def test_a_loop_inside_a_long_call_is_seen(session):
    tool = guard(search)
    sub_agent = guard(lambda: until_stopped(lambda: tool("watch")))
    with session:
        results, _ = sub_agent()
    assert len(results) <= 6


def test_a_call_that_the_host_reports_too_counts_once(session):
    tool = guard(search, session=session)
    for query in ("watch", "ring", "belt"):
        call = ToolCall(name="search", arguments={"query": query}, result=tool(query))
        session.observe(Step(text="Looking.", calls=[call]))
    assert session.steps == 3


def test_a_hammered_tool_rests_instead_of_ending_the_run(guarded, make_detector):
    now = 0.0
    detector = make_detector(tools={"search": {"cooldown": 30}}, clock=lambda: now)
    session = detector.session()
    tool = guarded(search, session=session)
    results = [tool("watch") for _ in range(20)]
    assert "resting" in results[-1]
    assert "resting" in tool("ring")
    assert guarded(lambda: "12:00", session=session)() == "12:00"
    now += 31
    assert tool("watch") == "No results"


def test_a_resting_tool_is_still_under_the_budget(make_detector):
    detector = make_detector(tools={"search": {"cooldown": 30}}, budget={"steps": 10}, clock=float)
    tool = guard(search, session=detector.session())
    _, verdict = until_stopped(lambda: tool("watch"))
    assert (verdict.kind, verdict.step) == (Kind.BUDGET, 10)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda: guard("search"), "by keyword"),
        (lambda: guard(session="run-1"), "must be a Session"),
        (lambda: guard(timeout=0), "timeout"),
        (lambda: guard(search, ignore=["ctx"]), "no parameter ctx"),
    ],
)
def test_misuse(misuse, cause):
    with pytest.raises(ConfigError, match=cause):
        misuse()


def test_counts_can_be_read_after_the_session_is_closed(session):
    guard(lambda: "Found", session=session, name="search")()
    session.close()
    assert tool_counts(session) == {"search": Counts(calls=1)}
