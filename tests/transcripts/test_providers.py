"""The items and blocks that the providers' own packages define."""

from typing import Annotated, get_args, get_origin

import pytest
from anthropic.types import WebSearchToolResultBlock
from openai.types.beta import BetaResponseInputItem, BetaResponseOutputItem
from openai.types.responses import ResponseInputItem, ResponseItem, ResponseOutputItem

from loopfuse.step import Step
from loopfuse.transcripts import Prompt, read_messages
from tests.transcripts.spell import essence, jsonl, reply, user


def members(union):
    arguments = get_args(union)[:1] if get_origin(union) is Annotated else get_args(union)
    return [found for member in arguments for found in members(member)] or [union]


ITEM_TYPES = {
    kind
    for union in (
        *(ResponseInputItem, ResponseOutputItem, ResponseItem),
        *(BetaResponseInputItem, BetaResponseOutputItem),
    )
    for model in members(union)
    for kind in members(model.model_fields["type"].annotation)
    if isinstance(kind, str)
}


@pytest.mark.parametrize("kind", sorted(ITEM_TYPES - {"message"}))
def test_every_responses_item_is_read(read, kind):
    [run] = read(jsonl([user("go"), {"type": kind, "id": "i"}, reply("Done.", type="message")]))
    is_call = kind.endswith("_call") or kind == "program"
    assert [(step.text, len(step.calls)) for step in run.steps] == [("Done.", is_call)]


def test_programs_and_built_in_tools_keep_their_arguments_and_results():
    items = [
        {"type": "program", "id": "a", "call_id": "1", "code": "f()", "fingerprint": "xyz"},
        {"type": "program_output", "id": "b", "call_id": "1", "result": "42"},
        {"type": "video_read_call", "id": "c", "call_id": "2", "start_seconds": 5},
        {"type": "video_read_call_output", "id": "d", "call_id": "2", "output": "A dog"},
        {"type": "tool_search_call", "id": "e", "arguments": {"q": "a"}},
        {"type": "tool_search_output", "id": "f", "tools": [{"name": "a"}]},
    ]
    assert [calls for _, calls in essence(read_messages(items))] == [
        [("program", "f()", "42")],
        [("video_read", {"start_seconds": 5}, "A dog")],
        [("tool_search", {"q": "a"}, [{"name": "a"}])],
    ]


def test_bookkeeping_within_a_reply_does_not_split_it():
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]}
    tools = {"type": "additional_tools", "role": "assistant", "tools": []}
    assert read_messages([thought, tools, reply("so", type="message")]) == [Step(text="hm\nso")]


def test_another_agents_message_is_a_prompt():
    content = [{"type": "text", "text": "go"}, {"type": "encrypted_content"}]
    item = {"type": "agent_message", "author": "root", "content": content}
    assert read_messages([item]) == [Prompt("go", speaker="root")]


def server_call(result):
    made = {"type": "server_tool_use", "id": "1", "name": "x", "input": {}}
    if isinstance(result, dict):
        result = {"type": "x_tool_result", "tool_use_id": "1", "content": result}
    return read_messages([reply([made, result])])[0].calls[0]


def test_search_results_are_compared_without_their_ciphertext():
    hit = {"type": "web_search_result", "title": "Watch", "url": "https://example.com"}
    block = WebSearchToolResultBlock(
        type="web_search_tool_result", tool_use_id="1", content=[hit | {"encrypted_content": "Eq"}]
    )
    assert server_call(block).result == [hit]
    page = {"type": "web_fetch_result", "url": "https://example.com"}
    assert server_call(page | {"retrieved_at": "2026-01-31T09:30:00Z"}).result == page


def test_a_result_that_is_only_ciphertext_is_unknown():
    ran = {"type": "encrypted_code_execution_result", "encrypted_stdout": "Eq", "return_code": 1}
    assert (server_call(ran).result, server_call(ran).error) == (None, True)
    assert (
        server_call({"type": "advisor_redacted_result", "encrypted_content": "Eq"}).result is None
    )


def test_a_tools_own_signature_is_kept_and_a_server_tools_error_is_seen():
    own = {"type": "function", "signature": "f(x)"}
    assert (server_call(own).result, server_call(own).error) == (own, None)
    assert server_call({"type": "web_search_tool_result_error"}).error is True


@pytest.mark.parametrize(
    "message",
    [
        lambda said, sign: reply([{"type": "chart", "of": said, "id": sign, "signature": sign}]),
        lambda said, sign: {"role": "model", "parts": [{"chart": said, "thoughtSignature": sign}]},
        lambda said, sign: {
            "object": "response",
            "output": [{"type": "z", "of": said, "id": sign}],
        },
        lambda said, sign: reply(None, audio={"id": sign, "transcript": said}),
        lambda said, sign: {
            "role": "assistant",
            "contents": [{"type": "z", "of": said, "id": sign}],
        },
        lambda said, sign: {
            "kind": "response",
            "parts": [{"part_kind": "chart", "of": said, "signature": sign}],
        },
    ],
)
def test_an_unknown_part_is_equal_only_for_equal_content(message):
    one, same, other = (read_messages([message(*made)]) for made in ("ax", "ay", "bx"))
    assert one == same != other


@pytest.mark.parametrize(
    "messages",
    [
        [
            reply([{"text": "Hm"}, {"toolUse": {"toolUseId": "1", "name": "x", "input": {}}}]),
            user([{"toolResult": {"toolUseId": "1", "content": [{"text": "no"}]}}]),
        ],
        [
            reply(["Hm", {"type": "tool-call", "toolCallId": "1", "toolName": "x", "input": {}}]),
            {
                "role": "tool",
                "content": [{"type": "tool-result", "toolCallId": "1", "output": "no"}],
            },
        ],
        [
            {"role": "model", "parts": ["Hm", {"toolCall": {"toolName": "x", "args": {}}}]},
            {"role": "user", "parts": [{"toolResponse": {"response": {"output": "no"}}}]},
        ],
    ],
    ids=["Bedrock", "AI SDK", "Gemini's own tools"],
)
def test_calls_in_other_spellings(messages):
    assert essence(read_messages(["go", *messages])) == ["go", ("Hm", [("x", {}, "no")])]
