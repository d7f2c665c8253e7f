"""Read runs from traces: what OpenTelemetry GenAI and OpenInference spans have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from typing import Any

from loopfuse._values import Fields, fields, first, items, name_of, parsed
from loopfuse.errors import InputError
from loopfuse.transcripts.assemble import assemble
from loopfuse.transcripts.blocks import new_call, result_value
from loopfuse.transcripts.formats.traces import Conversations, is_prefix
from loopfuse.transcripts.limits import MAX_CALLS, MAX_DEPTH, check_length
from loopfuse.transcripts.model import CallPart, Message, ResultPart, Run, merged_reply
from loopfuse.transcripts.times import read_time

_SPAN_KEYS = ("context", "traceId", "trace_id", "start_time")
#: The SDKs keep this many attributes by default. Not every exporter says that some were dropped.
_ATTRIBUTE_LIMIT = 128


@dataclass(slots=True)
class ModelRequest:
    """What a span says of one request to a model."""

    inputs: list[Message] | None
    """None if they were lost."""
    reply: Message | None
    model: str | None = None


#: Reads a span's attributes as a model request, or as a tool call with its result. The flag says
#: that the span has reached the limit on attributes, so that some may be missing.
Convention = Callable[[Fields, bool], ModelRequest | CallPart | None]


@dataclass(slots=True)
class _Span:
    trace: str
    id: str | None
    parent: str | None
    start: float
    end: float | None
    work: ModelRequest | CallPart | None
    failed: bool


_Spans = dict[tuple[str, str | int | None], _Span]


def matches(record: Fields) -> bool:
    if "resourceSpans" in record or "resource_spans" in record:
        return True
    return _is_span(record) or any(_is_span(fields(s)) for s in items(record.get("spans"))[:1])


def _is_span(record: Fields) -> bool:
    return "attributes" in record and any(key in record for key in _SPAN_KEYS)


def read(conventions: Sequence[Convention], records: list[Fields]) -> Iterator[Run]:
    spans: _Spans = {}
    sessions: dict[str, str] = {}
    for number, source in enumerate(span for record in records for span in _sources(record)):
        attributes = _attributes(source.get("attributes"))
        span = _span(source, attributes, conventions)
        spans[span.trace, span.id or number] = span  # Exporters retry, so a span may come twice.
        if session := name_of(first(attributes, "gen_ai.conversation.id", "session.id")):
            sessions.setdefault(span.trace, session)

    threads = _threads(spans, sessions)
    requests = [[s.work for s in t if isinstance(s.work, ModelRequest)] for t in threads.values()]
    for request, following in (pair for thread in requests for pair in pairwise(thread)):
        request.reply = request.reply or _reply_in_history(request, following)
    conversations = {name: _thread(thread) for name, thread in threads.items()}
    if not any(message.role == "reply" for thread in conversations.values() for message in thread):
        raise InputError("the spans hold no model replies; switch on the capture of their content")
    yield from (Run(name, assemble(messages)) for name, messages in conversations.items())

    # What could be read is worth scanning, but it must not pass for the whole.
    every = [request for thread in requests for request in thread]
    if lost := sum(request.inputs is None or request.reply is None for request in every):
        raise InputError(
            f"the messages of {lost:,} of {len(every):,} model requests are missing; capture their "
            f"content, and raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT above its {_ATTRIBUTE_LIMIT}"
        )
    alone = (len(t) == 1 and not t[0].parent and t[0].trace == name for name, t in threads.items())
    if len(threads) > 1 and all(alone):
        raise InputError(
            f"nothing ties the {len(threads):,} spans together, so each is a run of one step; "
            "give an agent's spans a common root span or a session id"
        )


def _threads(spans: _Spans, sessions: dict[str, str]) -> dict[str, list[_Span]]:
    """The requests and tool calls of each run, in order."""
    wrappers = {
        id(ancestor)
        for span in spans.values()
        if isinstance(span.work, ModelRequest)
        for ancestor in _ancestors(span, spans)
    }
    threads: dict[str, list[_Span]] = {}
    names, conversations = dict(sessions), Conversations()
    for span in sorted(spans.values(), key=lambda span: span.start):
        work, outer = span.work, _enclosing_work(span, spans)
        if work is None:
            continue
        if isinstance(work, ModelRequest):
            if outer and isinstance(outer.work, ModelRequest):
                # A framework and its SDK traced the same request.
                outer.work.inputs = outer.work.inputs or work.inputs
                continue
            if work.reply is None and (span.failed or id(span) in wrappers):
                continue
        if span.trace not in names:
            if isinstance(work, ModelRequest):
                earlier = conversations.continued_by(work.inputs or [])
            else:
                earlier = (
                    None if (span.trace, span.parent) in spans else conversations.caller_of(work)
                )
            names[span.trace] = earlier or span.trace
        name = names[span.trace]
        if outer and isinstance(outer.work, CallPart):  # An agent that was called as a tool.
            name = f"{name}/{outer.id}"
        elif isinstance(work, ModelRequest):
            conversations.add(name, work.inputs, work.reply)
        threads.setdefault(name, []).append(span)
    return threads


def _reply_in_history(request: ModelRequest, following: ModelRequest) -> Message | None:
    """A reply that its span has lost, from the next request if that only adds to the history."""
    before, after = request.inputs, following.inputs
    if not (before and after) or not is_prefix(before, after):
        return None
    parts = list(takewhile(lambda message: message.role == "reply", after[len(before) :]))
    return merged_reply(parts, None, request.model, None) if parts else None


def _sources(record: Fields) -> Iterator[Fields]:
    """The spans of an OTLP request, of a list under "spans", or one by itself."""
    if _is_span(record):
        yield record
        return
    keys = ("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "spans")
    for inner in check_length(items(first(record, *keys))):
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
    dropped = first(source, "droppedAttributesCount", "dropped_attributes_count")
    is_full = dropped not in (None, 0, "0") or len(attributes) == _ATTRIBUTE_LIMIT
    work = next(filter(None, (convention(attributes, is_full) for convention in conventions)), None)
    status = fields(source.get("status"))
    code = str(first(status, "status_code", "code") or source.get("status_code")).lower()
    failed = code == "2" or code.endswith("error") or "error.type" in attributes
    if failed and isinstance(work, CallPart):
        work.result = work.result or ResultPart(first(status, "description", "message"))
        work.result.error = True
    return _Span(
        _id(first(context, "traceId", "trace_id")) or "",
        _id(first(context, "spanId", "span_id")),
        _id(parent or fields(source.get("parent")).get("span_id")),
        read_time(first(source, "startTimeUnixNano", "start_time_unix_nano", "start_time")) or 0,
        read_time(first(source, "endTimeUnixNano", "end_time_unix_nano", "end_time")),
        work,
        failed,
    )


def _id(value: object) -> str | None:
    return f"{value:x}" if isinstance(value, int) else name_of(value)


def _ancestors(span: _Span, spans: _Spans) -> Iterator[_Span]:
    for _ in range(MAX_DEPTH):
        if (parent := spans.get((span.trace, span.parent))) is None:
            return
        yield (span := parent)


def _enclosing_work(span: _Span, spans: _Spans) -> _Span | None:
    """The nearest ancestor that is a tool call, or a request with a reply."""
    for parent in _ancestors(span, spans):
        if isinstance(parent.work, CallPart) or (parent.work and parent.work.reply):
            return parent
    return None


def _thread(spans: list[_Span]) -> list[Message]:
    """Each request repeats the history, so only what follows its last reply is new."""
    messages: list[Message] = []
    calls: list[CallPart] = []
    traced: dict[int, ResultPart] = {}
    opening: list[str] | None = None
    for span in spans:
        work = span.work
        if isinstance(work, CallPart):
            result = work.result or ResultPart(None)
            if (index := _call_of(work, calls, traced)) is not None:
                traced[index] = replace(result, id=calls[index].id, name=calls[index].name)
            elif not calls and (work.arguments is not None or work.result):
                work.result = replace(result, id=work.id)
                messages.append(
                    Message("reply", calls=[work], results=[work.result], time=span.end)
                )
        elif work:
            inputs = work.inputs or []
            replies = [n for n, message in enumerate(inputs) if message.role == "reply"]
            new = inputs[replies[-1] + 1 :] if replies else inputs
            if opening is None and not any(m.role == "user" and m.texts for m in new):
                new = [m for m in inputs if m.role == "user" and m.texts][-1:]
            texts = [message.text for message in new if message.role == "user"]
            if not replies and texts == opening:  # The same request again: it is no new prompt.
                new = [message for message in new if message.results]
            opening = texts if opening is None or not replies else opening
            messages += _with_results(new, traced)
            for message in new:
                message.time = span.start or None
            if work.reply:
                work.reply.time = span.end
                messages.append(work.reply)
            # After a reply that was lost, the spans of its tools stand in for it.
            calls, traced = work.reply.calls[:MAX_CALLS] if work.reply else [], {}
    return messages + _with_results([], traced)


def _call_of(use: CallPart, calls: list[CallPart], taken: dict[int, ResultPart]) -> int | None:
    """Which call a tool's span answers: by id, else by name and, if they agree, by arguments."""
    free = [n for n in range(len(calls)) if n not in taken]
    same = [n for n in free if use.id and calls[n].id == use.id]
    same = same or [n for n in free if calls[n].name == use.name]
    arguments = parsed(use.arguments)
    equal = (n for n in same if parsed(calls[n].arguments) == arguments)
    return next(equal, same[0]) if same else None


def _with_results(new: list[Message], traced: dict[int, ResultPart]) -> list[Message]:
    """Results as the model saw them in the next request, or else as the tools' spans have them."""
    if seen := [result for message in new for result in message.results]:
        failed = {result.id or result.name for result in traced.values() if result.error}
        for result in seen:
            result.error = result.error or (result.id or result.name) in failed or None
        return new
    return [Message("tool", results=[traced[n] for n in sorted(traced)]), *new]


def tool_span(name: object, arguments: object, call_id: object, output: object) -> CallPart:
    call = new_call(name, arguments, call_id)
    call.result = None if output is None else ResultPart(result_value(output))
    return call
