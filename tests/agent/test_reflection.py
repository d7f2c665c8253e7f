import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.chat_server import Raw, Say
from loopfuse import Config, Detector
from loopfuse.agent import refine
from loopfuse.agent.critique import read_issues, same_meaning

LETTER = (
    "Thank you for your order. The watch is a good buy for runners, and costs $250. "
    "We will ship it on Monday. It is safe to wear in the shower."
)
DRAFTS = ["Bees make honey.", "Honey comes from nectar, which bees collect.", "A hive has a queen."]


def issues(*found):
    return json.dumps({"issues": found})


@pytest.fixture
def reflect(serve):
    def run(script, config=None, **options):
        server, detector = serve(script), Detector(Config(**config or {}))
        options |= {"critic": "critic", "endpoint": server.endpoint(), "detector": detector}
        return refine("Write it.", "writer", **options), server

    return run


def test_rounds_report_issues_tokens_and_cost(reflect):
    script = [DRAFTS[0], issues("Too short."), DRAFTS[1], issues()]
    prices = {"writer": {"input": 10, "output": 10}, "critic": {"input": 1, "output": 1}}
    result, server = reflect([Say(text, usage=(90, 10)) for text in script], {"prices": prices})
    assert (result.ending, result.answer) == ("approved", DRAFTS[1])
    assert [request["model"] for request in server.requests] == ["writer", "critic"] * 2
    sent = [message for request in server.requests for message in request["messages"]]
    for text in (*DRAFTS[:2], "Too short."):
        assert {message["role"] for message in sent if text in message["content"]} == {"assistant"}
    assert [(each.issues, each.resolved, each.tokens) for each in result.rounds] == [
        (("Too short.",), (), 200),
        ((), ("Too short.",), 200),
    ]
    assert [each.cost for each in result.rounds] == pytest.approx([0.0011, 0.0011])


def test_rewording_has_converged_but_a_fixed_number_has_not(reflect):
    fixed = LETTER.replace("250", "205")
    script = [LETTER, issues("Wrong price."), fixed, issues("It sounds dull.")]
    result, _ = reflect([*script, fixed.replace("good", "great"), issues("Add a greeting.")])
    assert (result.ending, len(result.rounds)) == ("converged", 3)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LETTER, LETTER.replace("is safe", "is not safe")),
        (LETTER, LETTER.replace("Monday", "Friday")),
        (LETTER * 20 + "It has three straps.", LETTER * 20 + "It has four straps."),
        ("환불은 원래 카드로 지급됩니다.", "환불은 원래 카드로 지급되지 않습니다."),
        ("価格は三万円です。", "価格は五万円です。"),
        ("while index < size:", "while index <= size:"),
        ("for x in y:\n    f(x)\n    g()", "for x in y:\n    f(x)\ng()"),
    ],
    ids=["not", "day", "long", "ko", "ja", "operator", "indent"],
)
def test_a_small_change_can_be_one_of_meaning(detector, old, new):
    assert not same_meaning(detector, old, new)


def test_the_same_critique_in_other_words_ends_it(reflect):
    first, second = (
        "The summary does not mention the price.",
        "The price is missing from the summary.",
    )
    result, _ = reflect([DRAFTS[0], issues(first), DRAFTS[2], issues(second)])
    assert (result.ending, result.rounds[-1].resolved) == ("same_critique", ())


def test_rounds_run_out(reflect):
    script = [DRAFTS[0], issues("Too short."), DRAFTS[2], issues("Cite a source.")]
    result, server = reflect(script, rounds=2)
    assert (result.ending, result.answer, len(server.requests)) == ("rounds", DRAFTS[2], 4)


def test_the_budget_runs_out_and_the_draft_is_kept(reflect):
    result, server = reflect([Say(DRAFTS[0], usage=(90, 10))], {"budget": {"tokens": 100}})
    assert (result.ending, result.answer, len(server.requests)) == ("budget", DRAFTS[0], 1)
    assert result.rounds[0].issues is None


@pytest.mark.parametrize("fault", [Raw(401), Say("Honey com", finish="length"), ""])
def test_a_failed_revision_leaves_the_draft_before(reflect, fault):
    result, _ = reflect([DRAFTS[0], issues("Too short."), fault])
    assert (result.ending, result.answer) == ("failed", DRAFTS[0])
    assert result.error


def test_an_unreadable_critique_is_asked_for_again_and_is_no_approval(reflect):
    assert reflect([DRAFTS[0], "Looks fine!", issues()])[0].ending == "approved"
    result, server = reflect([DRAFTS[0], "Looks fine!"])
    assert (result.ending, result.answer, len(server.requests)) == ("unreadable", DRAFTS[0], 3)


def test_validators_come_before_the_critic_and_the_last_valid_draft_wins(reflect):
    script = ["def f(:", "raise SystemExit", issues("It only exits."), "def g(x"]
    result, server = reflect(script, validators=[ast.parse], rounds=3)
    assert [request["model"] for request in server.requests].count("critic") == 1
    assert "SyntaxError" in result.rounds[0].issues[0]
    assert [each.valid for each in result.rounds] == [False, True, False]
    assert (result.answer, result.rounds[-1].resolved) == ("raise SystemExit", ())


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('Sure {so}!\n```json\n{"issues": ["A {b}."]}\n```\nBye.', ["A {b}."]),
        ('All good: {"Issues": []}', []),
        ('{"issues": ["A."]} Otherwise I would say {"issues": []}', ["A."]),
        ('{"issues": [{"줄": 3}]}', ['{"줄": 3}']),
        ('Not {"issues": []} but {"issues": ["cut o', None),
        ('{"issues": null}', None),
        ('{"issues": ' + "[" * 100_000, None),
        ("[]", None),
        ("", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_critiques_are_read(text, found):
    assert read_issues(text) == found


@given(st.text(), st.lists(st.text(), max_size=5), st.text())
def test_prose_around_a_critique_changes_nothing(before, found, after):
    assert read_issues(before + issues(*found) + after) == found


def test_an_async_validator_is_awaited(serve, detector):
    async def has_price(draft):
        return "$" in draft

    endpoint = serve(["It is cheap.", "It is $200.", '{"issues": []}']).endpoint()
    result = refine("Price?", "small", validators=[has_price], endpoint=endpoint, detector=detector)
    assert [round.valid for round in result.rounds] == [False, True]
