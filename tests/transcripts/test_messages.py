import dataclasses
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from anthropic.types import Message
from hypothesis import given
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_to_dict,
)
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from loopfuse.errors import InputError
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.transcripts import Prompt, read_messages, to_messages
from loopfuse.transcripts.usage import estimate_tokens, read_usage
from loopfuse.verdict import MARK
from tests.transcripts.spell import essence, exchange, function, reply, runs, user


def tool(call_id, content, **more):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **more}


def results(messages):
    return [[c.result for c in e.calls] for e in read_messages(messages) if isinstance(e, Step)]


def test_every_assistant_message_is_a_step_and_instructions_are_nothing():
    messages = [{"role": "system", "content": "s"}, {"role": "developer", "content": "d"}]
    assert read_messages([*messages, reply(None), reply(""), reply("hi")]) == [
        Step(),
        Step(),
        Step(text="hi"),
    ]


def test_results_may_be_missing_empty_or_out_of_order():
    made = [function("a", "x", "{}"), function("b", "x", "ls -la"), function("c", "x", '{"n": 1}')]
    [step] = read_messages(
        [reply(None, tool_calls=made), tool("c", "3", is_error=True), tool("a", None)]
    )
    assert [(c.arguments, c.result, c.error) for c in step.calls] == [
        ({}, "", None),
        ("ls -la", None, None),
        ({"n": 1}, "3", True),
    ]


def test_a_reused_call_id_answers_the_latest_call():
    assert results([exchange("a", call_id="c")[0], *exchange("b", "B", "c")]) == [[None], ["B"]]


def test_a_result_finds_its_call_after_another_reply():
    first, second = exchange("a", "A", "1"), exchange("b", "B", "2")
    assert results([first[0], second[0], first[1], second[1]]) == [["A"], ["B"]]


def test_a_result_with_a_foreign_id_answers_nothing():
    assert results([exchange("a", call_id="1")[0], tool("2", "x")]) == [[None]]


def test_replies_that_share_an_id_stay_apart():
    assert [s.id for s in read_messages([reply("a", id="r"), reply("b", id="r")])] == ["r", None]


def test_an_image_has_one_digest_in_every_format():
    def seen(block):
        return read_messages([user([block])])[0].text

    url = seen({"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}})
    raw = {"parts": [{"inline_data": {"mime_type": "image/png", "data": b"ABC"}}]}
    assert (
        url == seen({"type": "image", "source": {"data": "QUJD"}}) == read_messages([raw])[0].text
    )
    assert url != seen({"type": "image", "source": {"data": "QUJE"}})
    assert url.startswith("[image ")
    assert len(url) == len("[image 3fa9c1d2e4b5]")


def test_a_screenshot_after_a_result_is_part_of_it():
    shot = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}])
    assert results([*exchange("a"), shot]) == [[f"none\n{read_messages([shot])[0].text}"]]
    assert len(read_messages([*exchange("a"), shot])) == 1


@pytest.mark.parametrize(
    "messages",
    [
        [reply("so", reasoning_content="hm")],
        [
            reply(
                [
                    {"type": "thinking", "thinking": "hm"},
                    {"type": "redacted_thinking", "data": "x"},
                    "so",
                ]
            )
        ],
        [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}]},
            reply("so", type="message"),
        ],
        [{"role": "model", "parts": [{"text": "hm", "thought": True}, {"text": "so"}]}],
    ],
)
def test_reasoning_is_part_of_the_text(messages):
    assert read_messages(messages) == [Step(text="hm\nso")]


def test_our_nudges_are_neither_prompts_nor_results():
    nudge = {"type": "text", "text": f"{MARK} Try something else."}
    made = reply([{"type": "tool_use", "id": "a", "name": "x", "input": {}}])
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "text", "text": "no"}, nudge],
    }
    note = {"type": "text", "text": "<system-reminder>Be brief.</system-reminder>"}
    events = read_messages([made, user([result, nudge, note]), user(nudge["text"])])
    assert essence(events) == [("", [("x", {}, "no")])]


def test_a_blocked_call_keeps_our_sentence():
    assert results(exchange("a", [{"type": "text", "text": f"{MARK} No."}])) == [[f"{MARK} No."]]


@pytest.mark.parametrize(
    ("said", "answer", "call"),
    [
        ("Hm\nAction 1: Search[cats]", "Observation 1: none", ("Search", "cats", "none")),
        ("Hm\nAction: search[cats]", "none", ("search", "cats", "none")),
        (
            'Hm\nAction: find\nAction Input: {"q": 1}',
            "Observation: none",
            ("find", {"q": 1}, "none"),
        ),
        (
            'Hm\n<tool_call>\n{"name": "find", "arguments": {"q": 1}}\n</tool_call>',
            "<tool_response>\nnone\n</tool_response>",
            ("find", {"q": 1}, "none"),
        ),
        (
            "Hm\n<function=sh>\n<parameter=c>ls</parameter>\n</function>",
            "a.py",
            ("sh", {"c": "ls"}, "a.py"),
        ),
        (
            "Hm\n```bash\nls\n```",
            "<returncode>0</returncode>\n<output>\n</output>",
            ("bash", {"command": "ls"}, "<returncode>0</returncode>\n<output>\n</output>"),
        ),
        ("Hm\n```\nls\n```", "a.py\nbash-$", ("bash", {"command": "ls"}, "a.py\nbash-$")),
    ],
)
def test_tool_output_in_a_user_message_is_a_result(said, answer, call):
    assert essence(read_messages([user("go"), reply(said), user(answer)])) == ["go", ("Hm", [call])]


@pytest.mark.parametrize(
    "said", ["Run:\n```bash\nls\n```", "Action: call the bank", "Action: Finish[42]"]
)
def test_a_person_who_answers_such_a_reply_is_still_a_person(said):
    assert read_messages([reply(said), user("Thanks")]) == [Step(text=said), Prompt("Thanks")]


def test_sdk_objects_of_several_providers_mix_in_one_list():
    completion = ChatCompletion.model_validate(
        {
            "id": "r1",
            "object": "chat.completion",
            "created": 1_800_000_000,
            "model": "gpt",
            "choices": [
                {
                    "index": 0,
                    "finish_reason": "tool_calls",
                    "message": exchange("a", call_id="1")[0],
                }
            ],
            "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10},
        }
    )
    claude = Message.model_validate(
        {
            "id": "r2",
            "type": "message",
            "role": "assistant",
            "model": "claude",
            "content": [{"type": "tool_use", "id": "2", "name": "search", "input": {"q": "a"}}],
            "usage": {"input_tokens": 4, "output_tokens": 1, "cache_read_input_tokens": 5},
        }
    )
    item = {"type": "function_call", "call_id": "3", "name": "search", "arguments": '{"q": "a"}'}
    response = Response.construct(
        id="r3",
        object="response",
        model="o",
        output=[item],
        usage={"input_tokens": 9, "output_tokens": 1},
    )
    chain = AIMessage(
        [{"type": "tool_use", "id": "4", "name": "search", "input": {"q": "a"}}],
        id="r4",
        tool_calls=[{"id": "4", "name": "search", "args": {"q": "a"}}],
        usage_metadata={"input_tokens": 9, "output_tokens": 1, "total_tokens": 10},
        response_metadata={"model_name": "m"},
    )
    steps = read_messages(
        [
            *(completion, tool("1", "none")),
            *(claude, user([{"type": "tool_result", "tool_use_id": "2", "content": "none"}])),
            *(response, {"type": "function_call_output", "call_id": "3", "output": "none"}),
            *(chain, ToolMessage("none", tool_call_id="4")),
        ]
    )
    same = ("", [("search", {"q": "a"}, "none")])
    assert essence(steps) == [same] * 4
    assert [(s.id, s.model, s.usage.tokens) for s in steps] == [
        ("r1", "gpt", 10),
        ("r2", "claude", 10),
        ("r3", "o", 10),
        ("r4", "m", 10),
    ]
    parts = [completion.choices[0].message, tool("1", "none"), *response.output, tool("3", "none")]
    assert essence(read_messages(parts)) == [same] * 2


@pytest.mark.parametrize("dump", [lambda m: m, lambda m: m.model_dump(), message_to_dict, dumpd])
def test_langchain_messages_in_each_serialisation(dump):
    messages = [
        SystemMessage("s"),
        HumanMessage("go"),
        AIMessage(
            "",
            id="r",
            name="a",
            invalid_tool_calls=[{"id": "1", "name": "x", "args": "{oops", "error": None}],
        ),
        ToolMessage("bad", tool_call_id="1", status="error"),
    ]
    call = ToolCall(name="x", arguments="{oops", result="bad", id="1", error=True)
    assert read_messages([dump(m) for m in messages]) == [
        Prompt("go"),
        Step(calls=[call], id="r", speaker="a"),
    ]


def test_tools_that_the_provider_runs_need_no_answer():
    search = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "a"}}
    events = read_messages([search, reply("Found.", type="message")])
    assert essence(events) == [("Found.", [("web_search", {"query": "a"}, None)])]


@pytest.mark.parametrize("messages", [[1, 2], ["hello"], "hello", [{"a": 1}], None])
def test_a_list_without_messages_is_an_error(messages):
    with pytest.raises(InputError, match=r"message 1 .* is in no known format"):
        read_messages(messages)


@pytest.mark.parametrize(
    "usage",
    [
        {
            "prompt_tokens": 100,
            "completion_tokens": 7,
            "prompt_tokens_details": {"cached_tokens": 60},
        },
        {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}},
        {"usage": {"input_tokens": 40, "output_tokens": 7, "cache_read_input_tokens": 60}},
        {"prompt_tokens": "100", "completion_tokens": 7.0, "cache_read_input_tokens": 60},
        {"input_tokens": 100, "output_tokens": 7, "input_token_details": {"cache_read": 60}},
        {
            "promptTokenCount": 100,
            "candidatesTokenCount": 3,
            "thoughtsTokenCount": 4,
            "cachedContentTokenCount": 60,
        },
    ],
)
def test_usage_includes_cache_and_reasoning_whoever_reports_it(usage):
    read = read_usage(usage)
    assert (read.input_tokens, read.output_tokens, read.cache_read_tokens) == (100, 7, 60)


def test_cache_writes_count_as_input_and_no_usage_is_none():
    written = read_usage({"input_tokens": 1, "output_tokens": 0, "cache_creation_input_tokens": 9})
    assert written == Usage(input_tokens=10, cache_write_tokens=9)
    split = {"cache_creation": 0, "ephemeral_5m_input_tokens": 4, "ephemeral_1h_input_tokens": 5}
    by_lifetime = read_usage({"input_tokens": 10, "input_token_details": split})
    assert by_lifetime.model_copy(update={"units": None}) == written
    assert [read_usage(x) for x in (None, {}, {"usage": None}, reply("a"), 5)] == [None] * 5


def test_east_asian_text_takes_more_tokens_a_character():
    assert estimate_tokens("word" * 100) == 100
    assert [estimate_tokens(text * 10_000) for text in ("가격", "値段", "价格")] == [16_000] * 3
    # Sampling must not fall in step with a text that repeats.
    assert estimate_tokens("a가" * 3000) == pytest.approx(3150, rel=0.05)


@pytest.mark.parametrize(
    "value",
    [
        {"query": "watch price", "limit": 10},
        [{"title": f"Result {n:05}", "text": "word " * 40} for n in range(50_000)],
        {"status": 200, "body": {"data": {"page": {"parts": [{"text": "가격" * 5000}]}}}},
        dict.fromkeys("abcdefghij", "x") | {"content": "word" * 5000},
    ],
)
def test_a_structure_is_estimated_like_its_json(value):
    text = json.dumps(value, ensure_ascii=False)
    assert estimate_tokens(value) == pytest.approx(estimate_tokens(text), rel=0.15, abs=2)


def test_any_value_has_an_estimate():
    endless = []
    endless += [endless] * 100_000
    assert 0 < estimate_tokens(endless) <= 1 << 40
    assert estimate_tokens(Prompt("word" * 1000)) == pytest.approx(1000, rel=0.02)
    assert [estimate_tokens(value) for value in (None, 10**5000, object())] == [0, 2, 2]


@given(runs())
def test_written_messages_read_as_the_same_run(events):
    assert essence(read_messages(json.loads(json.dumps(to_messages(events))))) == essence(events)


def test_the_writer_keeps_time_usage_model_and_errors():
    calls = [
        ToolCall(name="x", id="1", arguments="5", result="no", error="Boom"),
        ToolCall(name="y", id="2"),
    ]
    usage = Usage(input_tokens=9, output_tokens=2, cache_read_tokens=3, cache_write_tokens=4)
    time = datetime(2026, 1, 31, 9, 30, 0, 250_000, UTC)
    events = [
        Prompt("go", 5.0, "kim"),
        Step(calls=calls, id="r", time=time, usage=usage, model="m", speaker="a"),
    ]
    assert read_messages(to_messages(events)) == events


def test_the_writer_takes_any_value():
    @dataclasses.dataclass
    class Row:
        price: float

    circle = [b"\0", "\ud800", Row(float("nan")), {(1, 2): {3}}, object(), 10**5000]
    circle.append(circle)
    [_, result] = to_messages([Step(calls=[ToolCall(name="x", arguments=circle, result=circle)])])
    assert json.loads(result["content"].encode())[1:5] == [
        "?",
        {"price": "nan"},
        {"[1, 2]": [3]},
        "<loopfuse:unreadable object>",
    ]


@pytest.mark.parametrize("wrap", [dict, SimpleNamespace])
def test_a_reply_inside_an_unknown_field_is_not_read_as_empty(wrap):
    with pytest.raises(InputError, match="payload"):
        read_messages([{"role": "assistant", "payload": wrap(text="Page 2")}])
    assert read_messages([{"role": "assistant", "usage": {"service_tier": "default"}}])
