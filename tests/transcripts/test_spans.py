"""Traces that have lost attributes, or that nothing ties together."""

from pathlib import Path

import pytest

from loopfuse.errors import InputError
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts import Prompt, read_runs
from tests.transcripts import spell
from tests.transcripts.spell import essence, jsonl

TRACES = Path(__file__).parent / "traces"
SEARCH = ("search", {"q": "a"}, "none")


def search(q):
    return Step(calls=[ToolCall(name="search", arguments={"q": q}, result=f"no {q}")])


@pytest.mark.parametrize("name", ["chat", "responses"])
def test_a_long_loop_is_read_whole_past_the_limit_on_attributes(name):
    [run] = read_runs([TRACES / f"{name}.jsonl.gz"])
    assert essence(run.events)[:-1] == ["go", *[("", [SEARCH])] * 36]
    assert [(step.model, step.usage.tokens) for step in run.steps] == [("gpt-4o", 10)] * 37


@pytest.mark.parametrize(("name", "steps"), [("anthropic", 36), ("langchain", 17)])
def test_what_survives_is_read_and_what_is_lost_is_an_error(name, steps):
    run, error = read_runs([TRACES / f"{name}.jsonl.gz"])
    assert essence(run.events) == ["go", *[("", [SEARCH])] * steps]
    assert f"{37 - steps} of 37 model requests are missing" in str(error)


def rootless(spans, name):
    return [span | {"context": {"trace_id": f"{name}{n}"}} for n, span in enumerate(spans)]


@pytest.mark.parametrize("convention", [spell.otel, spell.openinference])
def test_spans_without_a_root_are_joined_by_their_history(read, convention):
    one, other = ([Prompt(p), search("a"), search(p), Step(text="Done.")] for p in "xy")
    found = read(jsonl(*rootless(convention(one), "x"), *rootless(convention(other), "y")))
    assert [essence(run.events) for run in found] == [essence(one), essence(other)]


def test_spans_that_nothing_ties_together_are_an_error(read):
    spans = [spell.openinference([Prompt(f"Try {n}"), search("a")])[0] for n in range(3)]
    *_, error = read(jsonl(*rootless(spans, "t")))
    assert "nothing ties the 3 spans together" in str(error)


def test_tool_spans_stand_in_for_a_lost_reply_but_a_failed_request_lost_nothing(read):
    spans = spell.openinference([Prompt("go"), search("a"), search("b")])
    spans[2] |= {"attributes": {"openinference.span.kind": "LLM"}, "droppedAttributesCount": 9}
    run, error = read(jsonl(*spans))
    assert essence(run.steps) == essence([search("a"), search("b")])
    assert isinstance(error, InputError)
    [run] = read(jsonl(*spans[:2], spans[2] | {"status": {"code": 2}}))
    assert len(run.steps) == 1


@pytest.mark.parametrize("output", [{}, {"output.value": "__REDACTED__"}])
def test_output_that_was_not_captured_is_unknown(read, output):
    request, tool = spell.openinference([Prompt("go"), search("a")])
    del tool["attributes"]["output.value"]
    tool["attributes"] |= output
    assert read(jsonl(request, tool))[0].steps[0].calls[0].result is None
