"""One run, spelt in each format without any of the code under test."""

import json

from hypothesis import strategies as st

from loopfuse.step import Step, ToolCall
from loopfuse.transcripts import Prompt

START = 1_800_000_000
words = st.text('ab 가격値段价\n"{', max_size=8).map(lambda text: f"w{text}.")
calls = st.builds(
    ToolCall,
    name=st.sampled_from(["search", "read"]),
    arguments=st.dictionaries(st.sampled_from("qrs"), words | st.integers(0, 3), max_size=2),
    result=words | st.just(""),
)


@st.composite
def runs(draw):
    """A prompt and steps, some of them verbatim repeats. A prompt follows each plain reply."""
    acting = st.builds(
        Step, text=words | st.just(""), calls=st.lists(calls, min_size=1, max_size=3)
    )
    pool = draw(st.lists(acting | st.builds(Step, text=words), min_size=1, max_size=4))
    events = [Prompt(draw(words))]
    for step in draw(st.lists(st.sampled_from(pool), min_size=1, max_size=10)):
        events += [step] if step.calls else [step, Prompt(draw(words))]
    return events


def essence(events):
    """What every format can say."""
    return [
        (e.text, [(c.name, c.arguments, c.result) for c in e.calls])
        if isinstance(e, Step)
        else e.text
        for e in events
    ]


def _spell(events, prompt, step):
    spelt = []
    for n, event in enumerate(events):
        if isinstance(event, Prompt):
            spelt += prompt(event.text)
        else:
            spelt += step(event.text, [(f"c{n}_{k}", call) for k, call in enumerate(event.calls)])
    return spelt


def user(text):
    return {"role": "user", "content": text}


def _user(text):
    return [user(text)]


def function(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def chat(events):
    def step(text, calls):
        made = [function(i, c.name, json.dumps(c.arguments)) for i, c in calls]
        results = [{"role": "tool", "tool_call_id": i, "content": c.result} for i, c in calls]
        return [{"role": "assistant", "content": text or None, "tool_calls": made}, *results[::-1]]

    return _spell(events, _user, step)


def anthropic(events):
    def step(text, calls):
        blocks = [{"type": "text", "text": text}] if text else []
        blocks += [
            {"type": "tool_use", "id": i, "name": c.name, "input": c.arguments} for i, c in calls
        ]
        results = [{"type": "tool_result", "tool_use_id": i, "content": c.result} for i, c in calls]
        return [{"role": "assistant", "content": blocks}, *([user(results)] if calls else [])]

    return _spell(events, _user, step)


def responses(events):
    def step(text, calls):
        said = [{"type": "output_text", "text": text}]
        return [
            {"type": "reasoning", "summary": []},
            *([{"type": "message", "role": "assistant", "content": said}] if text else []),
            *(
                {
                    "type": "function_call",
                    "call_id": i,
                    "name": c.name,
                    "arguments": json.dumps(c.arguments),
                }
                for i, c in calls
            ),
            *({"type": "function_call_output", "call_id": i, "output": c.result} for i, c in calls),
        ]

    return _spell(events, _user, step)


def gemini(events):
    def step(text, calls):
        parts = [
            {"text": text},
            *({"functionCall": {"name": c.name, "args": c.arguments}} for _, c in calls),
        ]
        results = [
            {"function_response": {"name": c.name, "response": {"output": c.result}}}
            for _, c in calls
        ]
        return [
            {"role": "model", "parts": parts},
            *([{"role": "user", "parts": results}] * bool(calls)),
        ]

    return _spell(events, lambda text: [{"role": "user", "parts": [{"text": text}]}], step)


def langchain(events):
    def step(text, calls):
        made = [{"id": i, "name": c.name, "args": c.arguments} for i, c in calls]
        results = [{"type": "tool", "tool_call_id": i, "content": c.result} for i, c in calls]
        return [{"type": "ai", "data": {"content": text, "tool_calls": made}}, *results]

    return _spell(events, lambda text: [{"type": "human", "content": text}], step)


def claude_code(events):
    lines = [{"type": "file-history-snapshot", "snapshot": {}}]
    for n, message in enumerate(anthropic(events)):
        content = message["content"]
        for part in [content] if isinstance(content, str) else [[block] for block in content]:
            body = message | {"content": part, "id": f"msg_{n}"}
            lines.append({"type": message["role"], "uuid": f"u{len(lines)}", "message": body})
    return lines


def codex(events):
    items = [{"type": "response_item", "payload": item} for item in responses(events)]
    return [{"type": "session_meta", "payload": {"id": "s"}}, *items]


def atif(events):
    def step(text, calls):
        made = [
            {"tool_call_id": i, "function_name": c.name, "arguments": c.arguments} for i, c in calls
        ]
        results = [{"source_call_id": i, "content": c.result} for i, c in calls]
        return [
            {
                "source": "agent",
                "message": text,
                "tool_calls": made,
                "observation": {"results": results},
            }
        ]

    steps = _spell(events, lambda text: [{"source": "user", "message": text}], step)
    return [{"schema_version": "ATIF-v1.7", "steps": steps}]


def _spans(events, request, tool):
    history, attributes = [], []
    for n, event in enumerate(events):
        if isinstance(event, Step):
            messages = chat([*events[:n], event])
            history, reply = chat(events[:n]), messages[len(chat(events[:n]))]
            attributes += [request(history, reply), *map(tool, event.calls[::-1])]
    return [
        {"context": {"trace_id": "t", "span_id": f"s{n}"}, "start_time": START + n, "attributes": a}
        for n, a in enumerate(attributes)
    ]


def otel(events):
    def typed(message):
        if message["role"] == "tool":
            parts = [
                {
                    "type": "tool_call_response",
                    "id": message["tool_call_id"],
                    "response": message["content"],
                }
            ]
        else:
            parts = [{"type": "text", "content": message["content"] or ""}]
            parts += [
                {"type": "tool_call", "id": c["id"], **c["function"]}
                for c in message.get("tool_calls", [])
            ]
        return {"role": message["role"], "parts": parts}

    def request(history, reply):
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": json.dumps([typed(message) for message in history]),
            "gen_ai.output.messages": json.dumps([typed(reply)]),
        }

    def tool(call):
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.arguments": json.dumps(call.arguments),
            "gen_ai.tool.call.result": call.result,
        }

    return _spans(events, request, tool)


def openinference(events):
    def flat(prefix, message):
        keys = {key: message.get(key) for key in ("role", "content", "tool_call_id")}
        for n, made in enumerate(message.get("tool_calls", [])):
            keys[f"tool_calls.{n}.tool_call.id"] = made["id"]
            keys |= {
                f"tool_calls.{n}.tool_call.function.{k}": v for k, v in made["function"].items()
            }
        return {
            f"{prefix}.message.{key}": value for key, value in keys.items() if value is not None
        }

    def request(history, reply):
        attributes = {"openinference.span.kind": "LLM"} | flat("llm.output_messages.0", reply)
        for n, message in enumerate(history):
            attributes |= flat(f"llm.input_messages.{n}", message)
        return attributes

    def tool(call):
        return {
            "openinference.span.kind": "TOOL",
            "tool.name": call.name,
            "input.value": json.dumps(call.arguments),
            "output.value": call.result,
        }

    return _spans(events, request, tool)


LISTS = {"openai": chat} | {f.__name__: f for f in (anthropic, responses, gemini, langchain)}
LOGS = {"claude-code": claude_code} | {f.__name__: f for f in (codex, atif, otel, openinference)}


def exchange(query, result="none", call_id=None):
    """One step in OpenAI chat."""
    made = function(call_id, "search", json.dumps({"q": query}))
    return [
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def reply(text, **more):
    return {"role": "assistant", "content": text, **more}


def jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
