"""Traces to conversations: what OpenTelemetry GenAI and OpenInference spans have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopfuse._values import Fields, fields, first, items, name_of, parsed
from loopfuse.errors import InputError
from loopfuse.transcripts.limits import MAX_CALLS, MAX_DEPTH, few_enough
from loopfuse.transcripts.message import Call, Conversation, Message, Result
from loopfuse.transcripts.times import read_time

_SPAN_KEYS = ("context", "traceId", "trace_id", "start_time")


@dataclass(slots=True)
class Chat:
    """What a span says of one request to a model."""

    inputs: list[Message]
    reply: Message | None


@dataclass(slots=True)
class ToolUse:
    """What a span says of one use of a tool."""

    call: Call
    output: Any
    failed: bool = False


Convention = Callable[[Fields], Chat | ToolUse | None]


@dataclass(slots=True)
class _Span:
    trace: str
    id: str | None
    parent: str | None
    start: float
    end: float | None
    work: Chat | ToolUse | None


def matches(record: Fields) -> bool:
    if "resourceSpans" in record or "resource_spans" in record:
        return True
    return _is_span(record) or any(_is_span(fields(s)) for s in items(record.get("spans"))[:1])


def _is_span(record: Fields) -> bool:
    return "attributes" in record and any(key in record for key in _SPAN_KEYS)


def read(records: list[Fields], conventions: Sequence[Convention]) -> Iterator[Conversation]:
    spans: dict[tuple[str, str | int | None], _Span] = {}
    sessions: dict[str, str] = {}
    for number, source in enumerate(span for record in records for span in _sources(record)):
        attributes = _attributes(source.get("attributes"))
        span = _span(source, attributes, conventions)
        spans[span.trace, span.id or number] = span  # Exporters retry, so a span may come twice.
        if session := name_of(first(attributes, "gen_ai.conversation.id", "session.id")):
            sessions.setdefault(span.trace, session)

    threads: dict[str, list[_Span]] = {}
    for span in sorted(spans.values(), key=lambda span: span.start):
        if span.work is None:
            continue
        name = sessions.get(span.trace, span.trace)
        outer = _working_ancestor(span, spans)
        if outer and isinstance(outer.work, ToolUse):  # An agent that was called as a tool.
            name = f"{name}/{outer.id}"
        elif outer and isinstance(span.work, Chat):  # A framework and its SDK traced one request.
            continue
        threads.setdefault(name, []).append(span)
    conversations = [(name or None, _thread(thread)) for name, thread in threads.items()]
    if not any(message.role == "reply" for _, thread in conversations for message in thread):
        raise InputError("the spans hold no model replies; switch on the capture of their content")
    yield from conversations


def _sources(record: Fields) -> Iterator[Fields]:
    """The spans of an OTLP request, of a list under "spans", or one by itself."""
    if _is_span(record):
        yield record
        return
    keys = ("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "spans")
    for inner in few_enough(items(first(record, *keys))):
        yield from _sources(fields(inner))


def _attributes(source: object) -> Fields:
    if not isinstance(source, list):
        return fields(source)
    return {str(pair.get("key")): _value(pair.get("value")) for pair in map(fields, source)}


def _value(source: object) -> Any:
    """OTLP wraps each value in an object whose one key is its type."""
    kind, value = next(iter(fields(source).items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in items(fields(value).get("values"))]
    return _attributes(fields(value).get("values")) if kind.startswith("kvlist") else value


def _span(source: Fields, attributes: Fields, conventions: Sequence[Convention]) -> _Span:
    context = fields(source.get("context")) or source
    parent = first(source, "parentSpanId", "parent_span_id", "parent_id")
    work = next(filter(None, (convention(attributes) for convention in conventions)), None)
    if isinstance(work, ToolUse):
        status = fields(source.get("status"))
        code = str(first(status, "status_code", "code") or source.get("status_code")).lower()
        work.failed = code == "2" or code.endswith("error") or "error.type" in attributes
        if work.failed and work.output is None:
            work.output = first(status, "description", "message") or ""
    return _Span(
        _id(first(context, "traceId", "trace_id")) or "",
        _id(first(context, "spanId", "span_id")),
        _id(parent or fields(source.get("parent")).get("span_id")),
        read_time(first(source, "startTimeUnixNano", "start_time_unix_nano", "start_time")) or 0,
        read_time(first(source, "endTimeUnixNano", "end_time_unix_nano", "end_time")),
        work,
    )


def _id(value: object) -> str | None:
    return f"{value:x}" if isinstance(value, int) else name_of(value)


def _working_ancestor(
    span: _Span, spans: dict[tuple[str, str | int | None], _Span]
) -> _Span | None:
    """The nearest span above that is a tool's, or a request with a reply."""
    for _ in range(MAX_DEPTH):
        parent = spans.get((span.trace, span.parent))
        if (
            parent is None
            or isinstance(parent.work, ToolUse)
            or (parent.work and parent.work.reply)
        ):
            return parent
        span = parent
    return None


def _thread(spans: list[_Span]) -> list[Message]:
    """Each request repeats the history, so only what follows its last reply is new."""
    messages: list[Message] = []
    calls: list[Call] = []
    uses: dict[int, ToolUse] = {}
    opening: list[str] | None = None
    for span in spans:
        work = span.work
        if isinstance(work, ToolUse):
            if (index := _call_of(work, calls, uses)) is not None:
                uses[index] = work
            elif not calls and (work.call.arguments is not None or work.output is not None):
                result = Result(work.output or "", work.call.id, error=work.failed or None)
                messages.append(
                    Message("reply", calls=[work.call], results=[result], time=span.end)
                )
        elif work and work.reply:
            replies = [n for n, message in enumerate(work.inputs) if message.role == "reply"]
            new = work.inputs[replies[-1] + 1 :] if replies else work.inputs
            if opening is None and not any(m.role == "user" and m.texts for m in new):
                new = [m for m in work.inputs if m.role == "user" and m.texts][-1:]
            texts = [message.text for message in new if message.role == "user"]
            if not replies and texts == opening:  # The same request again: nobody spoke.
                new = [message for message in new if message.results]
            opening = texts if opening is None or not replies else opening
            messages += _with_results(new, calls, uses)
            for message in new:
                message.time = span.start or None
            work.reply.time = span.end
            messages.append(work.reply)
            calls, uses = work.reply.calls[:MAX_CALLS], {}
    return messages + _with_results([], calls, uses)


def _call_of(use: ToolUse, calls: list[Call], taken: dict[int, ToolUse]) -> int | None:
    """Which call a tool's span answers: by id, else by name and, if they agree, by arguments."""
    free = [n for n in range(len(calls)) if n not in taken]
    same = [n for n in free if use.call.id and calls[n].id == use.call.id]
    same = same or [n for n in free if calls[n].name == use.call.name]
    arguments = parsed(use.call.arguments)
    equal = (n for n in same if parsed(calls[n].arguments) == arguments)
    return next(equal, same[0]) if same else None


def _with_results(new: list[Message], calls: list[Call], uses: dict[int, ToolUse]) -> list[Message]:
    """Results as the model saw them in the next request, or else as the tools' spans have them."""
    if seen := [result for message in new for result in message.results]:
        failed = {calls[n].id or calls[n].name for n, use in uses.items() if use.failed}
        for result in seen:
            result.error = result.error or (result.id or result.name) in failed or None
        return new
    results = [
        Result(
            "" if use.output is None else use.output, calls[n].id, calls[n].name, use.failed or None
        )
        for n, use in sorted(uses.items())
    ]
    return [Message("tool", results=results), *new]


def one_reply(parts: list[Message], usage: Fields, model: object, own_id: object) -> Message | None:
    """The output messages of one request as the one reply that they are."""
    reply = Message("reply", id=name_of(own_id), model=name_of(model))
    for part in parts:
        reply.absorb(part)
    reply.usage = usage
    return reply if parts else None
