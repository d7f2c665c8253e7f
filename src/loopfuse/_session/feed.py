"""Judge the new part of a provider's message list."""

from collections.abc import Iterator, Sequence
from typing import Any

from loopfuse._session import dedupe
from loopfuse._session.engine import Engine
from loopfuse._values import clean_name
from loopfuse.step import Step, Usage
from loopfuse.transcripts import Event, Prompt, Update, read_messages, read_new
from loopfuse.verdict import Action, Verdict

#: Seconds that one reply may take. Time beyond that was spent waiting for a person.
_SLOW_REPLY = 45
#: Messages that are read to find the last step of a history.
_RECENT = 300


def feed(
    engine: Engine, messages: Sequence[Any], usage: Usage | None, model: str | None
) -> Verdict:
    totals, fed = engine.totals, engine.totals.feed
    update = read_new(messages, fed.cursor)
    timed = _timed(engine, update, working=fed.cursor.called_tools)
    fed.cursor = update.cursor
    turn = totals.turn
    done = (event for event in reversed(update.events) if isinstance(event, Step))
    newest = update.pending or next(done, None)
    worst = last = unseen = None
    held = totals.turn.stop
    is_live = sum(isinstance(event, Step) for event in update.events) == 1
    for event, now in timed:
        if isinstance(event, Prompt):
            stopped = totals.turn.stop
            if engine.hear(event.text, now, event.speaker) or stopped is not totals.turn.stop:
                # What came before has been answered. But the caller has not seen the verdict on
                # the last step, and the message may be a program's.
                worst = None
                if last and (last.action is Action.NUDGE or (is_live and last is not held)):
                    unseen = last
            continue
        step, keys = event, dedupe.keys_of(event)
        if step.usage:  # It has none if it was charged for while it waited for its results.
            if usage and event is newest:
                step = step.model_copy(update={"usage": usage})
            if model and not step.model:
                step = step.model_copy(update={"model": model})
            engine.charge_step(step, keys, dedupe.FEED)
        if event is update.pending:
            dedupe.expect_in_steps(totals.dedupe, step)
            engine.emit("charge", engine.unchanged())
            continue
        steps = totals.steps
        verdict = engine.report(step, keys, dedupe.FEED, now)
        fed.steps += totals.steps - steps
        last, unseen = verdict, None
        if worst is None or verdict.action.severity >= worst.action.severity:
            worst = verdict
    if unseen and unseen.action is not Action.CONTINUE:
        worst = unseen
    if newest or totals.turn is not turn:
        fed.unchanged = 0
    if usage and not (newest and newest.usage):  # No new reply has been charged for it.
        worst = _charge_without_reply(engine, messages, update, usage, model) or worst
    if worst and worst.action is Action.STOP:
        return worst
    return engine.spending_stop() or worst or engine.unchanged()


def _charge_without_reply(
    engine: Engine, messages: Sequence[Any], update: Update, usage: Usage, model: str | None
) -> Verdict | None:
    """Count a request that left no new reply in the history.

    Its reply was dropped, or the history is a sliding window over steps that are all the same.
    """
    totals = engine.totals
    if any(isinstance(event, Step) for event in update.events):
        # The results of a reply have come, perhaps with its usage again, or for the first time.
        totals.model = clean_name(model or totals.model)
        if not (engine.correct_estimate(usage) or usage.tokens == totals.reply_tokens):
            engine.charge(usage, model)
    else:
        engine.charge(usage, model)
        totals.feed.unchanged += 1
        if totals.feed.unchanged > 1:  # One such request is a retry. More are the agent repeating.
            recent = messages[-_RECENT:] if isinstance(messages, list) else messages
            last = [None, *read_messages(recent)][-1]
            step = Step(text=last.text, calls=last.calls) if isinstance(last, Step) else Step()
            return engine.judge(step, engine.tick(None))
    engine.emit("charge", engine.unchanged())
    return None


def _timed(
    engine: Engine, update: Update, *, working: bool
) -> Iterator[tuple[Event, float | None]]:
    """Each event with its time. ``working``: the reply before them made calls.

    The clock tells when the last event happened, but not when those before it did.
    """
    events = [*update.events, update.pending] if update.pending else update.events
    last = max(len(update.events) - 1, 0)
    awaited = _awaited_prompt(engine, events, working)
    for n, event in enumerate(events):
        now = engine.tick(event.time, use_clock=n in (last, awaited))
        yield event, engine.totals.timeline.now if n + 1 == awaited else now


def _awaited_prompt(engine: Engine, events: list[Event], working: bool) -> int | None:
    """The index of a user message, if more time has passed than the replies can account for."""
    clock, timeline = engine.clock, engine.totals.timeline
    if clock is None or timeline.now is None or not timeline.from_clock:
        return None
    for n, event in enumerate(events):
        if isinstance(event, Step):
            working = bool(event.calls)
        elif not working:
            replies = sum(isinstance(each, Step) for each in events)
            idled = clock() + timeline.offset - timeline.now >= _SLOW_REPLY * replies
            return n if idled and all(each.time is None for each in events) else None
    return None
