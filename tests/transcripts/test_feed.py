import copy

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import Config, Detector
from loopfuse.errors import InputError
from loopfuse.step import Step
from loopfuse.transcripts import Cursor, Prompt, history, read_messages, read_new
from loopfuse.verdict import MARK
from tests.transcripts.spell import LISTS, essence, exchange, reply, runs, user

TASK = [{"role": "system", "content": "Be useful."}, user("Find the price.")]


class Feeder:
    """Feeds fresh copies, each of them twice, and keeps its cursor as a store would."""

    def __init__(self):
        self.cursor, self.events, self.charged = Cursor(), [], 0

    def __call__(self, messages):
        update = read_new(copy.deepcopy(messages), self.cursor)
        self.cursor = msgspec.msgpack.decode(msgspec.msgpack.encode(update.cursor), type=Cursor)
        again = read_new(messages, self.cursor)
        assert (again.events, again.pending) == ([], None)
        self.cursor = again.cursor
        self.events += update.events
        self.charged += sum(
            bool(getattr(e, "usage", None)) for e in [*update.events, update.pending]
        )
        return update

    @property
    def queries(self):
        return [e.calls[0].arguments["q"] for e in self.events if isinstance(e, Step) and e.calls]

    @property
    def prompts(self):
        return [e.text for e in self.events if isinstance(e, Prompt)]


def steps(queries):
    return [message for query in queries for message in exchange(query)]


@pytest.mark.parametrize("spell", LISTS.values(), ids=LISTS)
@given(events=runs(), data=st.data())
def test_the_events_are_the_same_however_the_list_grows(spell, events, data):
    messages, feed = spell(events), Feeder()
    for end in sorted(data.draw(st.sets(st.integers(0, len(messages)))) | {len(messages)}):
        # The items of one response come together.
        if not (end < len(messages) and messages[end].get("type") == "function_call"):
            feed(messages[:end])
    assert essence(feed.events) == essence(read_messages(messages)) == essence(events)
    assert feed.charged == sum(isinstance(event, Step) for event in events)


@pytest.mark.parametrize(
    ("action", "output"),
    [
        ("Hm\n```bash\nls {}\n```", "<returncode>0</returncode>"),
        ("Action: look[{}]", "Observation: no"),
    ],
)
def test_actions_in_text_wait_for_their_output(action, output):
    messages, feed = [user("go")], Feeder()
    for message in [m for n in (1, 2, 2) for m in (reply(action.format(n)), user(output))]:
        messages.append(message)
        feed(messages)
    assert essence(feed.events) == essence(read_messages(messages))
    assert [len(step.calls) for step in feed.events[1:]] == [1, 1, 1]


def test_actions_of_no_known_form_wait_once_output_has_come_for_one():
    messages, feed = [user("go")], Feeder()
    for message in [
        m for n in range(3) for m in (reply(f"open door {n}"), user("Observation: no"))
    ]:
        messages.append(message)
        feed(messages)
    assert [[c.result for c in step.calls] for step in feed.events[1:]] == [[], ["no"], ["no"]]


def test_a_reply_is_charged_at_once_and_given_with_its_results():
    made, result = exchange("a", call_id="1")
    made |= {"id": "r", "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    feed = Feeder()
    first = feed([made])
    assert (first.events, first.pending.usage.tokens, first.pending.calls[0].id) == ([], 7, "1")
    [step] = feed([made, result]).events
    assert (step.id, step.usage, step.calls[0].result) == ("r", None, "none")
    assert [s.text for s in feed([made, result, reply("Done.")]).events] == ["Done."]


@pytest.mark.parametrize("after", [reply("Never mind."), user("Stop.")])
def test_a_reply_stops_waiting_when_someone_speaks(after):
    feed = Feeder()
    feed(exchange("a")[:1])
    assert essence(feed([exchange("a")[0], after]).events)[0] == (
        "",
        [("search", {"q": "a"}, None)],
    )


def test_one_reply_id_for_all_replies_is_given_once():
    messages, feed = [], Feeder()
    for message in steps("abc"):
        messages.append(message | {"id": "same"})
        feed(messages)
    assert [step.id for step in feed.events] == ["same", None, None]


def test_a_whole_completion_may_be_replaced_by_its_message():
    made, result = exchange("a", call_id="1")
    feed = Feeder()
    feed([*TASK, {"id": "r", "choices": [{"message": made}], "usage": {"prompt_tokens": 5}}])
    feed([*TASK, made, result])
    assert (feed.queries, feed.charged) == (["a"], 1)


def test_missing_usage_is_estimated_from_the_history_and_only_in_a_feed():
    messages = [user("word" * 1000), *exchange("a", "가" * 1000), reply("word" * 50)]
    feed = Feeder()
    for end in range(1, 5):
        feed(messages[:end])
    usage = feed.events[-1].usage
    assert usage.estimated
    assert (usage.input_tokens, usage.output_tokens) == pytest.approx((1800, 50), rel=0.1)
    assert read_messages(messages)[-1].usage is None


@given(
    st.lists(st.sampled_from("abc"), min_size=1, max_size=50),
    st.integers(3, 40),
    st.sampled_from([0, 2]),
    st.sampled_from(["ids", "results", "neither"]),
)
def test_a_sliding_window_gives_each_step_that_can_be_told(queries, size, pinned, differ):
    messages, feed, expected = [], Feeder(), []
    window = []
    for n, query in enumerate(queries):
        messages += exchange(
            query, f"{n}" if differ == "results" else "none", f"c{n}" if differ == "ids" else None
        )
        before, window = window, messages[-size:]
        # If no reply and no result has changed its place, nothing shows that the window has slid.
        if window[len(window) % 2 :] != before[len(before) % 2 :]:
            expected.append(query)
        feed(TASK[:pinned] + window)
    if differ == "results" and size == 3:  # One reply whose result changed may as well be an edit.
        expected = [q for n, q in enumerate(queries) if queries[n - 1 : n] != [q]]
    assert feed.queries == expected
    assert len(feed.prompts) == pinned // 2


@given(
    st.lists(
        st.sampled_from(["grow", "grow", "front", "middle", "summary", "mask", "undo"]), max_size=60
    )
)
def test_steps_with_ids_count_once_whatever_is_done_to_the_history(changes):
    kept, head, feed, made = [], list(TASK), Feeder(), 0
    feed(head)
    for number, change in enumerate(changes):
        if change == "front":
            kept = kept[len(kept) // 2 :]
        elif change == "middle":
            kept = kept[:1] + kept[1:][-2:]
        elif change == "summary" and kept:
            head, kept = [TASK[0], user(f"So far: {number}")], kept[len(kept) - number % 3 :]
        elif change == "mask":
            kept = [[call, result | {"content": "[cleared]"}] for call, result in kept]
        elif change == "undo":
            kept = kept[:-1]
        kept.append(exchange("same", call_id=f"c{made}"))
        made += 1
        feed(head + [message for step in kept for message in step])
    assert [e.calls[0].id for e in feed.events[1:]] == [f"c{n}" for n in range(made)]


@pytest.mark.parametrize(
    ("before", "after", "new"),
    [
        (steps("abb"), steps("bbb"), "b"),
        (steps("abab"), steps("baba"), "a"),
        (steps("abc"), steps("cab"), "ab"),
        (steps("pabb"), steps("pbbb"), "b"),
        (steps("abcde"), steps("abcee"), "e"),
        (steps("abc"), steps("abd"), "d"),
        (steps("bb"), [TASK[0], user("Reminder"), *steps("bbb")], "b"),
        (steps("abb"), [user("Summary: a"), *steps("bbb")], "b"),
        (steps("abc"), [reply("Summary: a, b"), *steps("cd")], "d"),
        (steps("abc"), [reply("Summary: a, b, c"), *steps("d")], "d"),
        (steps("abc"), [user("이전 작업: a, b, c"), *steps("d")], "d"),
        (steps("abc"), [*steps("c"), user("Summary: a, b")], ""),
        (steps(range(99)), [*steps([0, 1]), user("Earlier: 2 to 98"), *steps("x")], "x"),
    ],
)
def test_reshaped_histories_without_ids(before, after, new):
    feed = Feeder()
    feed(TASK + before)
    assert essence(feed(TASK + after).events) == essence(read_messages(steps(new)))


@pytest.mark.parametrize("fresh", [1, 2, 5])
def test_a_verbatim_loop_is_counted_while_old_outputs_are_masked(fresh):
    feed = Feeder()
    for count in range(1, 41):
        masked = exchange("a", "[cleared]") * max(0, count - fresh)
        feed(TASK + masked + exchange("a") * min(count, fresh))
    assert len(feed.queries) == 40


def test_a_nudge_in_the_history_changes_nothing():
    feed = Feeder()
    feed(TASK + steps("aa"))
    feed([*TASK, *exchange("a"), *exchange("a", f"none\n\n{MARK} Stop."), user(f"{MARK} Stop.")])
    feed(TASK + steps("aaa"))
    assert (feed.queries, len(feed.prompts)) == (["a"] * 3, 1)


def test_a_person_is_heard_after_a_summary_and_in_a_list_of_their_own():
    feed = Feeder()
    feed(TASK + steps("ab"))
    feed([TASK[0], user("What happened so far."), user("Now the weight."), reply("40 g")])
    feed([TASK[0], user("And the colour?")])
    assert feed.prompts == ["Find the price.", "Now the weight.", "And the colour?"]


@pytest.mark.parametrize("window", [False, True])
@pytest.mark.parametrize("ids", [False, True])
def test_a_long_history_is_not_read_again(monkeypatch, window, ids):
    def reads(count):
        messages = [
            m for n in range(count + 1) for m in exchange(n * window, call_id=ids * f"c{n}")
        ]
        cursor = read_new(messages[:-2], Cursor()).cursor
        seen, real = [], history.require_message
        with monkeypatch.context() as patch:
            patch.setattr(history, "require_message", lambda *at: seen.append(at) or real(*at))
            assert len(read_new(messages[2 * window :], cursor).events) == 1
        return len(seen)

    assert reads(1000) <= reads(10) <= 12


def test_the_cursor_holds_no_text():
    cursor = read_new([user("secret"), *exchange("secret", "secret", "secret")], Cursor()).cursor
    assert b"secret" not in msgspec.json.encode(cursor)


class Hostile:
    @property
    def __dict__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "unknown",
    [
        None,
        3,
        "A bare reply",
        Hostile(),
        {"role": {}},
        {"role": "critic", "content": "No."},
        {"type": "TextMessage", "source": "agent", "content": "Hi"},
        {"role": "assistant", "blocks": [{"text": "Hi"}]},
        {"role": "assistant", "content": "", "toolCalls": [{"name": "search"}]},
        {"role": "assistant", "content": [{"name": "search", "arguments": "{}"}]},
        {"role": "tool", "tool_call_id": "1", "output": "none"},
    ],
)
def test_a_message_that_cannot_be_read_raises_and_changes_nothing(unknown):
    session = Detector(Config().derive(semantic=False), clock=None).session()
    session.feed(TASK + steps("a"))
    before = session.snapshot()
    with pytest.raises(InputError, match="message 7"):
        session.feed([*TASK, *steps("ab"), unknown, *steps("c")], usage={"input_tokens": 9})
    assert session.snapshot() == before
    assert session.feed(TASK + steps("abc")).step == 3


def test_odd_values_in_known_messages_do_not_raise():
    circle = {"text": "\ud800\0", "n": float("nan")}
    circle["a"] = circle["b"] = circle
    call = {"id": [], "function": {"name": None, "arguments": circle}}
    odd = reply(circle, tool_calls=[call], timestamp="soon", usage={"prompt_tokens": -1}, name=7)
    result = {"role": "tool", "content": circle}
    [step] = read_new([odd, result], Cursor()).events
    assert step.calls[0].result is circle


def test_a_structure_that_shares_its_parts_is_read_in_bounded_time():
    value = []
    for _ in range(80):
        value = [value, value]
    [step] = read_new(exchange("a", value), Cursor()).events
    assert step.calls[0].result is value
