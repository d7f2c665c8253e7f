import gzip
import json

import pytest
from hypothesis import given, settings
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.transcripts import Prompt, Run, read_runs
from tests.transcripts import spell
from tests.transcripts.spell import LISTS, LOGS, essence, jsonl, reply, runs, user

SEARCH = Step(calls=[ToolCall(name="search", arguments={"q": "a"}, result="none")])


@pytest.mark.parametrize("format", LISTS | LOGS)
@settings(max_examples=25)
@given(events=runs())
def test_the_same_run_in_any_format_gives_the_same_steps(read, format, events):
    if format in ("otel", "openinference"):
        # Only a later request shows a prompt, or which of two equal calls got which result.
        events = [*events, Step(text="Done.")]
    records = (LISTS | LOGS)[format](events)
    for content in (jsonl(*records), json.dumps(records, indent=1)):
        for options in ({}, {"format": format}):
            [run] = read(content, **options)
            assert essence(run.events) == essence(events)


@settings(max_examples=25)
@given(events=runs())
def test_the_same_run_in_any_format_gives_the_same_verdicts(read, events):
    events = [*events, *[SEARCH] * 6, Step(text="Done.")]
    detector = Detector(Config().derive(semantic=False))

    def verdicts(format, spelt):
        [run] = read(jsonl(*spelt))
        session = detector.session(format)
        given = [session.observe(step) for step in run.steps]
        return [(verdict.action, verdict.kind) for verdict in given]

    first, *others = (verdicts(name, spell(events)) for name, spell in (LISTS | LOGS).items())
    assert others == [first] * len(others)
    assert first[-1][0] == "stop"


@pytest.mark.parametrize("format", ["codex", "atif", "gemini", "swe-agent", "otel", "claude-code"])
def test_a_wrong_format_is_an_error(read, format):
    [error] = read(json.dumps(spell.chat([Prompt("go"), SEARCH])), format=format)
    assert not isinstance(error, Run)


def test_claude_code_merges_blocks_and_parts_sub_agents(read):
    def line(message, **more):
        return {"type": message["role"], "sessionId": "s", "message": message, **more}

    def use(call_id, tokens):
        block = {"type": "tool_use", "id": call_id, "name": "Read", "input": {}}
        return line(reply([block], id="m", usage={"input_tokens": 1, "output_tokens": tokens}))

    def result(call_id):
        return line(user([{"type": "tool_result", "tool_use_id": call_id, "content": call_id}]))

    main, side = read(
        jsonl(
            {"type": "summary", "summary": "Earlier"},
            {"type": "system", "subtype": "compact_boundary", "content": "Compacted"},
            line(user("Caveat"), isMeta=True),
            line(user("go"), uuid="1"),
            line(user("go"), uuid="1"),
            *(use("a", 2), result("a"), use("b", 9)),
            line(reply("Helping."), isSidechain=True, agentId="x"),
            result("b"),
            line(user("So far"), isCompactSummary=True),
            line(user("<local-command-stdout>ok</local-command-stdout>")),
            line(reply("API Error", model="<synthetic>")),
        )
    )
    assert essence(main.events) == ["go", ("", [("Read", {}, "a"), ("Read", {}, "b")])]
    assert (main.id, main.steps[0].usage.tokens, side.id, len(side.steps)) == ("s", 10, "s/x", 1)


def test_codex_strips_what_always_changes_and_counts_tokens_once(read):
    def command(n, output):
        made = {"type": "function_call", "call_id": n, "name": "sh", "arguments": "{}"}
        answer = {"type": "function_call_output", "call_id": n, "output": output}
        last = {"input_tokens": 10 * n, "cached_input_tokens": 4, "output_tokens": 1}
        info = {"total_token_usage": {"total_tokens": n}, "last_token_usage": last}
        count = {"type": "event_msg", "payload": {"type": "token_count", "info": info}}
        return [
            *({"type": "response_item", "payload": item} for item in (made, answer)),
            count,
            count,
        ]

    header = (
        "Chunk ID: 5f\nWall time: 0.5 seconds\nProcess exited with code {}\n"
        "Original token count: 2\nOutput:\n"
    )
    [run] = read(
        jsonl(
            {"type": "turn_context", "payload": {"model": "gpt"}},
            {
                "type": "response_item",
                "payload": user("<environment_context>x</environment_context>"),
            },
            *command(1, header.format(0) + "a.py"),
            *command(2, header.format(2) + "no"),
            *command(
                3,
                json.dumps({"output": "b.py", "metadata": {"exit_code": 0, "duration_seconds": 1}}),
            ),
            {"type": "event_msg", "payload": {"type": "agent_message", "message": "again"}},
        )
    )
    assert [
        (s.calls[0].result, s.calls[0].error, s.usage.input_tokens, s.model) for s in run.events
    ] == [
        ("a.py", None, 10, "gpt"),
        ("Process exited with code 2\nno", True, 20, "gpt"),
        ("b.py", None, 30, "gpt"),
    ]


@pytest.mark.parametrize(
    ("format", "spelt", "respelt"),
    [
        ("claude-code", '"type": "assistant"', '"type": "Assistant "'),
        ("openinference", "LLM", " llm"),
    ],
)
def test_case_and_spaces_in_a_records_type_lose_no_step(read, format, spelt, respelt):
    content = jsonl(*LOGS[format]([Prompt("go"), SEARCH]))
    assert read(content.replace(spelt, respelt)) == read(content)


def printed(code, output):
    return json.dumps(
        {"chunk_id": "5f", "wall_time_seconds": 1, "exit_code": code, "output": output}
    )


@pytest.mark.parametrize(
    ("status", "body", "result", "error"),
    [
        ("completed", "a.py", "a.py", None),
        ("completed", printed(0, "a.py"), "a.py", None),
        ("completed", printed(2, "no"), "Exit code: 2\nno", True),
        ("completed", "Exit code: 2\nWall time: 1 seconds\nOutput:\nno", "Exit code: 2\nno", True),
        ("failed", "Script error:\nboom", "Script failed\nScript error:\nboom", True),
        ("running with cell ID 3", "...", "Script running with cell ID 3\n...", None),
    ],
)
def test_codex_code_mode(read, status, body, result, error):
    texts = (f"Script {status}\nWall time 0.3 seconds\nOutput:\n", body)
    output = [{"type": "input_text", "text": text} for text in texts]
    items = [
        {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": "text(1)"},
        {"type": "ghost_snapshot", "ghost_commit": {"id": "5f"}},
        {"type": "custom_tool_call_output", "call_id": "1", "output": output},
    ]
    [run] = read(jsonl(*({"type": "response_item", "payload": item} for item in items)))
    assert (run.steps[0].calls[0].result, run.steps[0].calls[0].error) == (result, error)


def test_codex_refuses_an_unknown_item_that_has_content(read):
    item = {"type": "response_item", "payload": {"type": "macro", "call_id": "1"}}
    [error] = read(jsonl(*spell.codex([Prompt("go"), SEARCH]), item))
    assert "unknown type 'macro'" in str(error)


def test_atif_skips_copied_context_and_parts_sub_agents(read):
    metrics = {"prompt_tokens": 9, "completion_tokens": 1, "cached_tokens": 4}
    step = {
        "source": "agent",
        "message": "ls",
        "metrics": metrics,
        "observation": {"results": [{"content": "a"}]},
    }
    inner = {"trajectory_id": "inner", "steps": [step]}
    steps = [step | {"is_copied_context": True}, step]
    outer, sub = read(
        jsonl({"schema_version": "ATIF-v1.8", "steps": steps, "subagent_trajectories": [inner]})
    )
    assert essence(outer.events) == [("", [("action", "ls", "a")])]
    assert (outer.steps[0].usage, sub.id) == (
        Usage(input_tokens=9, output_tokens=1, cache_read_tokens=4),
        "inner",
    )


def test_swe_agent_and_its_small_sibling_agree(read):
    history = [user("Demo") | {"is_demo": True}, user("Fix it")]
    step = {"thought": "Look.", "action": "ls\n", "observation": "a.py"}
    messages = [
        user("Fix it"),
        reply(
            "Look.\n```bash\nls\n```",
            extra={"response": {"usage": {"prompt_tokens": 3}}, "timestamp": 5.0},
        ),
        user("a.py"),
        {"role": "exit", "content": ""},
    ]
    full, mini = read(
        jsonl(
            {"trajectory": [step], "history": history},
            {"trajectory_format": "mini-swe-agent-1.1", "messages": messages},
        )
    )
    assert (
        essence(full.events)
        == essence(mini.events)
        == ["Fix it", ("Look.", [("bash", {"command": "ls"}, "a.py")])]
    )
    assert (mini.steps[0].usage.tokens, mini.steps[0].time) == (3, 5.0)


def test_spans_as_the_opentelemetry_sdk_prints_them(read):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    span = provider.get_tracer("test").start_as_current_span
    request, use = (record["attributes"] for record in spell.otel([Prompt("go"), SEARCH]))
    inner = spell.otel([Prompt("help"), Step(text="No.")])[0]["attributes"]
    with span("agent", attributes={"gen_ai.conversation.id": "chat-1"}):
        with (
            span("framework", attributes=request | {"gen_ai.usage.input_tokens": 7}),
            span("sdk", attributes=request),
        ):
            pass
        with (
            span("tool", attributes=use | {"error.type": "Timeout"}),
            span("sub-agent", attributes=inner),
        ):
            pass
    main, sub = read(
        "".join(finished.to_json() + "\n" for finished in exporter.get_finished_spans())
    )
    assert essence(main.events) == essence([Prompt("go"), SEARCH])
    assert (main.id, main.steps[0].usage.tokens, main.steps[0].calls[0].error) == (
        "chat-1",
        7,
        True,
    )
    assert essence(sub.events) == ["help", ("No.", [])]


def test_otlp_requests_with_two_traces(read):
    def request(trace):
        spans = [
            {
                "traceId": trace,
                "spanId": f"{n}",
                "startTimeUnixNano": str((spell.START + n) * 10**9),
                "endTimeUnixNano": str((spell.START + n + 1) * 10**9),
                "attributes": [
                    {"key": k, "value": {"stringValue": v}} for k, v in span["attributes"].items()
                ],
            }
            for n, span in enumerate(spell.openinference([Prompt("go"), SEARCH]))
        ]
        return {"resourceSpans": [{"scopeSpans": [{"spans": spans[::-1]}]}]}

    found = read(jsonl(request("a"), request("b")))
    assert [(run.id, run.steps[0].time, run.steps[0].calls[0].result) for run in found] == [
        ("a", spell.START + 1, "none"),
        ("b", spell.START + 1, "none"),
    ]


def test_spans_without_content_say_so(read):
    [error] = read(jsonl({"traceId": "a", "attributes": {"gen_ai.operation.name": "chat"}}))
    assert "capture of their content" in str(error)


def test_every_native_sample_is_recognised(shared):
    for folder in (path for path in (shared / "formats").iterdir() if path.is_dir()):
        for run in read_runs([folder]):
            assert isinstance(run, Run), run
            assert isinstance(run.events[0], Prompt)
            assert run.steps[0].calls[0].result


def test_steps_of_the_corpus_are_numbered_as_its_labels_are(shared):
    """Labels count assistant messages, so the nth step must be the nth of those."""
    path = shared / "corpus" / "runs.jsonl.gz"
    with gzip.open(path) as lines:
        records = [json.loads(line) for line in lines]
    assert records
    for record, run in zip(records, read_runs([path]), strict=True):
        assert isinstance(run, Run), run
        replies = [message for message in record["messages"] if message["role"] == "assistant"]
        assert (run.id, len(run.steps)) == (record["id"], len(replies))
        for step, message in zip(run.steps, replies, strict=True):
            if calls := message.get("tool_calls"):
                assert [call.id for call in step.calls] == [call["id"] for call in calls]
            elif not step.calls:
                assert step.text.endswith(message["content"] or "")
