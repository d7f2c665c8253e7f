"""Frameworks' own histories. A test of a package that is not installed is skipped."""

import json

import pytest
from pydantic_ai import Agent, BinaryContent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from loopfuse import Config, Detector
from loopfuse.transcripts import Cursor, read_messages, read_new
from tests.transcripts.spell import essence, jsonl, user


def search(q, result):
    return ("", [("search", {"q": q}, result)])


def fed(messages):
    """The last verdict of a session that sees the list grow."""
    session = Detector(Config().derive(semantic=False), clock=None).session()
    return [session.feed(messages[: end + 1]) for end in range(len(messages))][-1]


def test_pydantic_ai_messages_as_objects_and_as_json(read):
    queries = ["a", "b", "c"]

    def model(messages, info):
        part = ToolCallPart("search", {"q": queries.pop(0)}) if queries else TextPart("Done.")
        return ModelResponse([part])

    agent = Agent(FunctionModel(model, model_name="m"), system_prompt="Be useful.")

    @agent.tool_plain
    def search(q: str):
        if q == "b":
            raise ModelRetry("Too short")
        return "none" if q == "a" else BinaryContent(b"ABC", media_type="image/png")

    result = agent.run_sync("go")
    events = read_messages(result.all_messages())
    prompt, first, second, third, last = events
    assert (prompt.text, last.text, last.model) == ("go", "Done.", "m")
    assert (first.calls[0].arguments, first.calls[0].result) == ({"q": "a"}, "none")
    assert (second.calls[0].result, second.calls[0].error) == ("Too short", True)
    assert third.calls[0].result.startswith("[image ")
    assert sum(step.usage.tokens for step in events[1:]) == result.usage.total_tokens
    assert read(result.all_messages_json())[0].events == events
    assert fed(result.all_messages()).step == 4


def test_a_reply_without_usage_is_estimated_from_the_history_and_keeps_its_provider():
    response = ModelResponse([TextPart("word" * 50)], provider_name="groq")
    usage = read_new([user("word" * 1000), response], Cursor()).events[1].usage
    assert (usage.input_tokens, usage.output_tokens, usage.provider) == (1000, 50, "groq")


def framework_dicts(queries):
    """What Agent Framework's ``Message.to_dict`` gives."""
    plain = {"additional_properties": {}}

    def message(role, **content):
        return {"type": "message", "role": role, "contents": [content | plain], **plain}

    messages = [message("user", type="text", text="go")]
    for n, q in enumerate(queries):
        made = {"call_id": f"c{n}", "name": "search", "arguments": {"q": q}, "hosted": False}
        found = {"result": q, "items": [{"type": "text", "text": q, **plain}]}
        messages.append(message("assistant", type="function_call", **made))
        messages.append(message("tool", type="function_result", call_id=f"c{n}", **found))
    return messages


def framework_objects(queries):
    framework = pytest.importorskip("agent_framework")
    Content, Message = framework.Content, framework.Message
    messages = [Message("user", ["go"])]
    for n, q in enumerate(queries):
        made = Content.from_function_call(f"c{n}", "search", arguments={"q": q})
        found = Content.from_function_result(f"c{n}", result=q)
        messages += [Message("assistant", [made]), Message("tool", [found])]
    assert [message.to_dict() for message in messages] == framework_dicts(queries)
    return messages


def gemini_objects(queries):
    types = pytest.importorskip("google.genai.types")
    messages = [types.UserContent("go")]
    for q in queries:
        made = types.Part.from_function_call(name="search", args={"q": q})
        found = types.Part.from_function_response(name="search", response={"result": q})
        signed = types.Part(thought_signature=b"Eq")
        messages += [types.ModelContent([made, signed]), types.UserContent(found)]
    return messages


def smolagents_dicts(queries):
    """The keys of smolagents' ``dict`` methods that are not None."""
    steps = [{"task": "go", "task_images": None}]
    for n, q in enumerate(queries):
        made = {"id": f"c{n}", "function": {"name": "search", "arguments": {"q": q}}}
        timing = {"start_time": n, "end_time": n + 1}
        steps.append({"step_number": n, "timing": timing, "tool_calls": [made], "observations": q})
    return steps


def smolagents_message_dicts(queries):
    messages = [user("go")]
    for n, q in enumerate(queries):
        made = [{"id": f"c{n}", "function": {"name": "search", "arguments": {"q": q}}}]
        texts = {"assistant": "", "tool-call": f"Calling tools:\n{made}"}
        texts["tool-response"] = f"Observation:\n{q}"
        messages += [
            {"role": r, "content": [{"type": "text", "text": t}]} for r, t in texts.items()
        ]
    return messages


def run_smolagent(replies, agent_class="ToolCallingAgent"):
    smolagents = pytest.importorskip("smolagents")
    script = iter(replies)

    class Scripted(smolagents.Model):
        def generate(self, *arguments, **options):
            usage = smolagents.TokenUsage(9, 1)
            return smolagents.ChatMessage("assistant", **next(script), token_usage=usage)

    class Search(smolagents.Tool):
        name, description, output_type = "search", "Searches.", "string"
        inputs = {"q": {"type": "string", "description": "The query."}}  # noqa: RUF012

        def forward(self, q):
            return q

    agent = getattr(smolagents, agent_class)([Search()], Scripted(), verbosity_level=-1)
    agent.run("go")
    return agent


def smolagents_objects(queries):
    calls = [("search", {"q": q}) for q in queries] + [("final_answer", {"answer": "Done."})]
    made = (
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(calls)
    )
    return run_smolagent({"tool_calls": [call]} for call in made).memory.steps[:-1]


HISTORIES = [
    *(framework_dicts, framework_objects, gemini_objects),
    *(smolagents_dicts, smolagents_objects),
]
TOPICS = "watch,tide tables,bus to Oslo,rye bread,tax forms,owl calls,chess clubs,rain".split(",")


@pytest.mark.parametrize("history", HISTORIES)
def test_a_healthy_history_goes_on_and_a_loop_is_stopped(history):
    assert essence(read_messages(history(TOPICS))) == ["go", *(search(q, q) for q in TOPICS)]
    healthy = fed(history(TOPICS))
    assert (healthy.action, healthy.step) == ("continue", len(TOPICS))
    assert fed(history(["watch"] * 10)).action == "stop"


@pytest.mark.parametrize("history", [framework_dicts, smolagents_dicts, smolagents_message_dicts])
def test_a_saved_history_is_recognised(read, history):
    for content in (json.dumps(history("ab")), jsonl(*history("ab"))):
        [run] = read(content)
        assert essence(run.events) == ["go", search("a", "a"), search("b", "b")]


def test_agent_framework_images_errors_reasoning_and_usage():
    framework = pytest.importorskip("agent_framework")
    Content, Message = framework.Content, framework.Message

    def step(image):
        said = [
            Content.from_text_reasoning(text="hm", protected_data=image.hex()),
            Content.from_function_call("1", "look"),
            Content.from_function_call("2", "fail"),
            Content.from_usage({"input_token_count": 9, "output_token_count": 1}),
        ]
        found = [
            Content.from_function_result("1", result=[Content.from_data(image, "image/png")]),
            Content.from_function_result("2", result="Error", exception="Boom"),
        ]
        return read_messages([Message("assistant", said, author_name="a"), Message("tool", found)])[
            0
        ]

    one = step(b"ABC")
    assert (one.text, one.speaker, one.usage.tokens, one.calls[1].error) == ("hm", "a", 10, True)
    assert one.calls[0].result == step(b"ABC").calls[0].result != step(b"ABD").calls[0].result


def test_a_code_agents_messages_say_what_its_memory_says():
    scripts = ["print(search(q='a'))", "print('before'); 1 / 0", "final_answer(1)"]
    agent = run_smolagent(({"content": f"Hm\n<code>{s}</code>"} for s in scripts), "CodeAgent")
    agent.memory.steps[1].observations_images = [pytest.importorskip("PIL.Image").new("L", (2, 2))]
    memory = read_messages(agent.memory.steps)[1:]
    messages = agent.write_memory_to_messages()
    assert [step.usage.tokens for step in memory] == [10] * 3
    for steps in (memory, read_messages(messages)[1:]):
        first, second, _ = calls = [step.calls[0] for step in steps]
        assert [call.arguments for call in calls] == scripts
        assert [call.error for call in calls] == [None, True, None]
        assert first.result == memory[0].calls[0].result
        assert first.result.startswith("[image ")
        assert "before" in second.result
        assert "ZeroDivisionError" in second.result


def test_smolagents_messages_are_fed_a_step_at_a_time():
    session = Detector(Config().derive(semantic=False), clock=None).session()
    assert [session.feed(smolagents_message_dicts(TOPICS[:n])).step for n in (1, 2, 3)] == [1, 2, 3]
