"""ATIF, Harbor's Agent Trajectory Interchange Format. Sub-agents are runs of their own."""

from collections.abc import Iterator

from loopfuse._values import Fields, as_text, fields, first, flag, items, name_of
from loopfuse.errors import InputError
from loopfuse.transcripts.assemble import assemble
from loopfuse.transcripts.blocks import new_call, read_content, result_value
from loopfuse.transcripts.limits import check_length
from loopfuse.transcripts.model import Message, ResultPart, Run, new_message


def matches(record: Fields) -> bool:
    return (name_of(record.get("schema_version")) or "").upper().startswith("ATIF")


def read(trajectory: Fields) -> Iterator[Run]:
    model = name_of(fields(trajectory.get("agent")).get("model_name"))
    steps = map(fields, check_length(items(trajectory.get("steps"))))
    messages = [_step(step, model) for step in steps if not step.get("is_copied_context")]
    yield Run(name_of(first(trajectory, "trajectory_id", "session_id")) or "", assemble(messages))
    for inner in items(trajectory.get("subagent_trajectories")):
        yield from read(fields(inner))


def _step(step: Fields, model: str | None) -> Message:
    message = new_message(step.get("source"))
    if message is None:
        raise InputError('the "source" of every step must be "system", "user" or "agent"')
    message.time = step.get("timestamp")
    read_content(message, step.get("message"))
    if message.role != "reply":
        return message
    if thought := step.get("reasoning_content"):
        message.thoughts = [as_text(thought)]
    message.model = name_of(step.get("model_name")) or model
    metrics = fields(step.get("metrics"))
    written = fields(metrics.get("extra")).get("cache_creation_input_tokens")
    message.usage = {**metrics, "cache_write_tokens": written}
    message.calls = [
        new_call(made.get("function_name"), made.get("arguments"), made.get("tool_call_id"))
        for made in map(fields, items(step.get("tool_calls")))
    ]
    message.results = [
        ResultPart(
            result_value(result.get("content")),
            name_of(result.get("source_call_id")),
            error=flag(first(fields(result.get("extra")), "tool_result_is_error", "is_error")),
        )
        for result in map(fields, items(fields(step.get("observation")).get("results")))
    ]
    return message
