"""Steps and messages for the session tests."""

import json

from loopfuse.step import Step, ToolCall, Usage

SEARCH = ToolCall(name="search", arguments={"q": "watch price"}, result="No results")
STUCK = Step(text="Let me search again.", calls=[SEARCH])


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


def call(n, name="read", **fields):
    """A call that learns something new each time."""
    result = " ".join(f"fact{n}x{word}" for word in range(12))
    return ToolCall(name=name, arguments={"path": f"file{n}.txt"}, result=result, **fields)


def step(n, tokens=None, **fields):
    usage = None if tokens is None else Usage(input_tokens=tokens)
    return Step(calls=[call(n)], usage=usage, **fields)


def user(text):
    return {"role": "user", "content": text}


def exchange(*calls, **fields):
    """An OpenAI reply that makes these calls, and their results."""
    ids = [call.id or f"call_{n}" for n, call in enumerate(calls)]
    asked = [
        {
            "id": id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for id, call in zip(ids, calls, strict=True)
    ]
    results = [
        {"role": "tool", "tool_call_id": id, "content": call.result}
        for id, call in zip(ids, calls, strict=True)
    ]
    return [{"role": "assistant", "content": None, "tool_calls": asked, **fields}, *results]


def actions(session, steps):
    return [session.observe(step).action for step in steps]


def until(action, session, step=STUCK):
    """Repeat a step, and return the first verdict with this action."""
    for _ in range(8):
        if (verdict := session.observe(step)).action == action:
            return verdict
    raise AssertionError(f"no {action}")
