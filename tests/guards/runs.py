"""Steps for tests to play."""

from loopfuse import Step, ToolCall, Usage

#: A token costs a cent.
PRICES = {"pricey": {"input": 10_000, "output": 10_000}}


def loop(session, steps=8, *, tool="search", cents=0):
    """Repeat one step, whose text is all "private", and return the verdicts."""
    call = ToolCall(name=tool, arguments={"q": "private query"}, result="private result")
    step = Step(
        text="private thought", calls=[call], usage=Usage(input_tokens=cents), model="pricey"
    )
    return [session.observe(step) for _ in range(steps)]
