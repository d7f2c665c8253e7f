"""A sub-agent draws on the budgets of the sessions above it."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from loopfuse import ConfigError
from loopfuse.session import current_session
from tests.session.helpers import SEARCH, actions, step, until


def spend(session, tokens, steps=1):
    return [session.observe(step(n, tokens=tokens)) for n in range(steps)][-1]


def test_sub_agents_use_up_their_parents_budget_and_stop_with_it(make):
    detector = make(budget={"tokens": 10_000})
    with detector.session() as parent:
        assert spend(detector.session(), 3000, 2).kind == "budget"  # Only a nudge so far.
        stop = spend(detector.session(), 2000, 2)
        assert stop.reason == (
            "The limit budget.tokens of a parent session is used up: 10,000 of 10,000."
        )
        late = detector.session()
        assert late.over_budget().action == late.check(SEARCH).action == "stop"
    assert (parent.usage.tokens, parent.steps) == (10_000, 0)
    assert parent.feed([]).action == "stop"
    assert spend(detector.session(), 10).action == "continue"


def test_every_ancestor_counts_it_and_the_client_and_subscribers_only_once(make):
    detector, events = make(budget={"client_tokens_per_hour": 1000}), []
    detector.subscribe(events.append)
    top, middle, low = (detector.session(client=name) for name in ("acme", "acme", None))
    with top, middle, low, middle:
        spend(low, 300)
        spend(middle, 20)
    assert [session.usage.tokens for session in (top, middle, low)] == [320, 320, 300]
    assert sum(event.added.tokens for event in events) == 320
    assert "1,000 of 1,000" in spend(detector.session(client="acme"), 680).reason


def test_a_parent_can_be_named_where_no_block_reaches(make):
    detector = make()
    parent = detector.session()
    children = [make().session(parent=parent) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda child: spend(child, 10, 5), children))
    assert parent.usage.tokens == 400


def test_sessions_that_name_each_other_count_once(make):
    detector = make()
    first = detector.session("a", parent=detector.session("b", parent=detector.session("a")))
    spend(first, 10)
    assert (first.usage.tokens, detector.session("b").usage.tokens) == (10, 10)


def test_a_task_that_outlives_the_block_is_no_sub_agent(make):
    detector = make()

    async def serve_others():
        return spend(detector.session(), 10)

    async def main():
        with detector.session() as parent:
            task = asyncio.create_task(serve_others())
        await task
        return parent.usage.tokens

    assert asyncio.run(main()) == 0


def test_delegation_ends_at_a_depth(make):
    detector, found = make(), []
    with ExitStack() as blocks:
        for _ in range(10):
            found.append(blocks.enter_context(detector.session()).feed([]))
    assert [verdict.action for verdict in found] == ["continue"] * 9 + ["stop"]
    assert "budget.depth" in found[-1].reason


def test_a_loop_stops_only_the_sub_agent(make):
    detector = make()
    with detector.session() as parent:
        until("stop", detector.session())
        assert actions(parent, [step(1)]) == ["continue"]


def test_a_watch_only_parent_counts_and_stops_nothing(make):
    with make(budget={"tokens": 10}, watch_only=True).session() as parent:
        assert spend(make().session(), 50, 2).action == "continue"
    assert parent.usage.tokens == 100


def test_a_parents_cost_budget_needs_the_sub_agents_price(make):
    with make().session() as top, make(budget={"cost": 1}).session():
        with pytest.raises(ConfigError, match="no model was named"):
            spend(make().session(), 50)
        assert top.usage.tokens == 50


def test_a_block_that_ends_in_another_thread_has_ended_in_its_own(make):
    detector = make()
    first = detector.session()

    def stream():
        with first:
            yield

    def serve():
        next(reply := stream())
        with ThreadPoolExecutor() as pool:
            pool.submit(list, reply).result()
        detector.session().observe(step(1, tokens=10))

    contextvars.Context().run(serve)
    assert first.usage.tokens == 0


def test_a_task_that_outlives_the_block_keeps_its_session_after_a_block_of_its_own(make):
    detector = make()
    with detector.session() as outer:
        task = contextvars.copy_context()

    def work():
        with detector.session():
            pass
        return current_session()

    assert task.run(work) is outer
