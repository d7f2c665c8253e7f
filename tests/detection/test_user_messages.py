"""A user message is an input: it resets nothing, and nobody is locked out."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopfuse import Config, Detector, Step, ToolCall
from tests.detection.steps import call
from tests.session.helpers import Clock, exchange, user

BROKEN = call("deploy", {"service": "billing"}, "Error: permission denied for role ci")
PRODS = ["You have used {} steps. Continue.", "Noch {} Schritte. Weiter.", "已用{}步，请继续。"]
ANSWERS = [
    "It was a blue kettle, bought last week.",
    "I don't have the receipt any more.",
    "My partner placed it from another account.",
    "Could you look it up by postcode instead?",
    "The parcel came on Tuesday, already dented.",
    "Is there a person I could talk to?",
    "Honestly this is taking far too long.",
    "Please, just send me a replacement.",
]


def converse(session, exchanges, clock=None, pause=0):
    """Play pairs of steps and the message after them, up to a stop. Returns the actions."""
    found = []
    for steps, message in exchanges:
        for step in steps:
            found.append(session.observe(step).action)
            if found[-1] == "stop":
                return found
        if clock:
            clock.now += pause
        session.hear(message)
    return found


@pytest.fixture
def untimed(detector):
    return Detector(clock=None, embedder=detector.encoder).session(
        goal="Deploy the billing service"
    )


@pytest.mark.parametrize("prod", PRODS)
def test_a_counter_after_each_failing_call_does_not_hide_the_loop(untimed, prod):
    found = converse(untimed, (([BROKEN], prod.format(n)) for n in range(20)))
    assert found[-1] == "stop"
    assert len(found) <= 7


def test_feed_returns_the_verdict_that_a_message_follows(untimed):
    history, found = [], []
    for n in range(7):
        history += [*exchange(BROKEN.calls[0]), user(ANSWERS[n])]
        found.append(untimed.feed(history).action)
    assert found.index("nudge") < found.index("stop")


@pytest.mark.parametrize("prod", PRODS)
def test_a_message_that_is_new_only_in_its_numbers_restarts_no_budget(prod):
    session = Detector(Config(semantic=False, budget={"steps": 12}), clock=None).session()
    reads = (call("read", f"file{n}", f"fact{n}a fact{n}b fact{n}c") for n in range(40))
    found = converse(session, (([step], prod.format(n)) for n, step in enumerate(reads)))
    assert (len(found), session.verdict.kind) == (13, "budget")
    attempts = 0
    while not session.hear(prod.format(attempts)) and session.verdict.action != "stop":
        attempts += session.observe(next(reads)).action == "stop"
    assert attempts == 10
    assert session.hear("Now write up what you have found.")
    assert session.observe(next(reads)).action == "continue"


def test_rereading_after_each_summary_is_caught(untimed):
    reads = [call("read", name, f"def {name}(): return {name}_total * rate") for name in "abc"]
    summaries = (f"Summary {n}: {text} Carry on." for n, text in enumerate(ANSWERS))
    assert "nudge" in converse(untimed, ((reads, summary) for summary in summaries))[:13]


@pytest.mark.parametrize(
    "steps",
    [
        [Step(text="Could you please give me your order number?")],
        [call("refund", {"order": 7}, "Error: gateway refused"), Step(text="That did not work.")],
    ],
    ids=["question", "refund"],
)
def test_a_bot_that_repeats_itself_to_a_customer_is_nudged_and_not_stopped(untimed, steps):
    found = converse(untimed, ((steps, answer) for answer in ANSWERS))
    assert "nudge" in found[: 4 * len(steps)]
    assert "stop" not in found


@pytest.mark.parametrize(
    "write",
    [
        lambda n: json.dumps({"thought": ANSWERS[n % 8], "action": {"click": "Save"}}),
        lambda n: f"{ANSWERS[n % 8]}\n<do>press save</do>",
        lambda n: f"{ANSWERS[n % 8]}\nclick[Save]",
    ],
    ids=["json", "tag", "line"],
)
def test_actions_written_as_text_are_attempts(untimed, write):
    screen = "Settings. " + " ".join(f"Option {word} is off." for word in "abcdefghij")
    turns = (([Step(text=write(n))], f"{screen} {30 - n} steps left.") for n in range(20))
    found = converse(untimed, turns)
    assert "nudge" in found[:7]
    assert found[-1] == "stop"


@pytest.mark.parametrize("result", ["Parcel is with the courier", "Keine neuen Nachrichten"])
def test_a_person_may_ask_for_another_look_every_ten_seconds(detector, result):
    clock = Clock()
    session = Detector(clock=clock, embedder=detector.encoder).session(goal="Where is my parcel?")
    look = [call("track", {"parcel": "P-1"}, result), Step(text="There is no change.")]
    assert set(converse(session, [(look, "check again")] * 300, clock, 10)) == {"continue"}


def test_after_a_stop_any_message_gets_one_attempt(untimed):
    converse(untimed, [([BROKEN] * 8, "")])
    for _ in range(5):
        untimed.hear("try again")
        assert untimed.check(BROKEN.calls[0]).action == "continue"
        assert untimed.observe(BROKEN).action == "stop"
    untimed.hear("try again")
    works = ToolCall(name="deploy", arguments={"service": "billing"}, result="Deployed revision 9")
    assert untimed.observe(Step(calls=[works])).action == "continue"
    assert untimed.observe(Step(text="The service is deployed.")).action == "continue"


def test_only_new_turn_clears_the_window(untimed):
    untimed.observe(BROKEN)
    assert untimed.hear("Please look at something else entirely.")
    assert untimed.observe(BROKEN).signals["same_step"] == 1
    untimed.new_turn()
    assert untimed.observe(BROKEN).signals["same_step"] == 0


@settings(max_examples=40)
@given(st.lists(st.text(max_size=60) | st.sampled_from([*ANSWERS, "```a```", '{"action": 1}'])))
def test_any_conversation_goes_on_the_same_from_a_snapshot(texts):
    first, second = (Detector(Config(semantic=False), clock=None) for _ in range(2))
    session = first.session()
    for reply, message in zip(texts[::2], texts[1::2], strict=False):
        session.hear(message)
        copy = second.restore(session.snapshot())
        assert copy.observe(Step(text=reply)) == session.observe(Step(text=reply))
