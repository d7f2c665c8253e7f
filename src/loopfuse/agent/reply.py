"""One streamed reply, put together from its chunks."""

import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from loopfuse._values import fields, first, items, parsed
from loopfuse.agent.messages import Message, request_tokens
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.transcripts.usage import read_usage, served_by

_UNFINISHED = {
    "length": "reached the limit on its length",
    "content_filter": "was stopped by the provider's content filter",
    "chant": "began to repeat itself",
    "time": "ran out of time",
}


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: str = ""
    extra: object = None
    """Gemini's thought signature, which must be sent back with the call."""


@dataclass(slots=True)
class Reply:
    model: str
    sent: int
    """The estimated tokens of the request."""
    base_url: str | None = None
    text: str = ""
    reasoning: str = ""
    finish: str | None = None
    """The server's reason for ending it."""
    cut: Literal["chant", "time"] | None = None
    """Our reason for not reading it to the end."""
    begun: bool = False
    reported: Usage | None = None
    calls: list[_Call] = field(default_factory=list)
    _by_index: dict[object, _Call] = field(default_factory=dict)
    _wants_reasoning: bool = False

    def add(self, chunk: object) -> str:
        """Take a chunk, and return its reasoning and text. A server may leave out any key."""
        self.begun = True
        self.reported = read_usage(chunk) if fields(chunk).get("usage") else self.reported
        choice = fields(next(iter(items(fields(chunk).get("choices"))), None))
        self.finish = choice.get("finish_reason") or self.finish
        delta = fields(choice.get("delta"))
        for part in items(delta.get("tool_calls")):
            self._add_call(dict(fields(part)))
        said = _text(delta.get("content")) + _text(delta.get("refusal"))
        thought = _text(first(delta, "reasoning_content", "reasoning"))
        self._wants_reasoning |= bool(delta.get("reasoning_content"))
        self.text += said
        self.reasoning += thought
        return thought + said

    def _add_call(self, part: dict[str, Any]) -> None:
        function, given = fields(part.get("function")), _text(part.get("id"))
        name, call = _text(function.get("name")), self._by_index.get(part.get("index"))
        # Gemini gives no index, so there a new id starts the next call.
        if call is None or (name and call.name and given not in ("", call.id)):
            unique = given and all(given != other.id for other in self.calls)
            call = self._by_index[part.get("index")] = _Call(given if unique else _new_id())
            self.calls.append(call)
        call.name = call.name or name
        call.arguments += _text(function.get("arguments"))
        call.extra = part.get("extra_content") or call.extra

    @property
    def unfinished(self) -> str | None:
        """Why the text is not all that the model had to say."""
        why = _UNFINISHED.get(self.cut or self.finish or "")
        return why and f"The reply of {self.model} {why}."

    def message(self) -> Message:
        """The reply as it goes into the next request."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.calls:
            message |= {"content": self.text or None, "tool_calls": list(map(_sent, self.calls))}
            if self._wants_reasoning:
                message["reasoning_content"] = self.reasoning
        return message

    @property
    def usage(self) -> Usage:
        """As reported in the last chunk, or estimated if the reply was cut off before it."""
        if self.reported and self.reported.tokens:
            return served_by(self.reported, None, self.base_url)
        written = request_tokens([self.message() | {"reasoning_content": self.reasoning}])
        usage = Usage(input_tokens=self.sent, output_tokens=written * self.begun, estimated=True)
        return served_by(usage, None, self.base_url)

    def step(self) -> Step:
        """The reply for the session. Servers reuse call ids, so these are new."""
        calls = [
            ToolCall(name=call.name, arguments=parsed(call.arguments.strip() or "{}"), id=_new_id())
            for call in self.calls
        ]
        text = "\n".join(filter(None, (self.reasoning, self.text)))
        return Step(text=text, calls=calls, usage=self.usage, model=self.model)


def _sent(call: _Call) -> dict[str, Any]:
    # Servers that render the history refuse arguments that are no JSON object.
    arguments = call.arguments if isinstance(parsed(call.arguments), dict) else "{}"
    function = {"name": call.name or "unnamed", "arguments": arguments}
    extra = {"extra_content": call.extra} if call.extra else {}
    return {"id": call.id, "type": "function", "function": function, **extra}


def _new_id() -> str:
    return uuid.uuid4().hex[:9]


def _text(value: object) -> str:
    """Text without lone surrogates, which could not be encoded in the next request."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""
