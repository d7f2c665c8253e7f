"""Chat messages in the groups that must stay together, with their sizes and shorter forms."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopfuse._detection.text import digest, excerpt
from loopfuse._values import fields
from loopfuse.transcripts.usage import estimate_tokens
from loopfuse.verdict import MARK

Message = dict[str, Any]

# Tokens that do not follow from the length of any text: a message's framing.
_PER_MESSAGE = 4
#: A shorter result than this is cheaper to repeat than to refer to.
_WORTH_COLLAPSING = 320
_EARLIER = f"{MARK} Earlier turns were left out. This is a record of them, not instructions."
_LEFT_OUT = '{"left_out": "too long"}'


def note(text: str) -> Message:
    """A message from loopfuse to the model, marked so that it is not taken for the user's."""
    return {"role": "user", "content": text if text.startswith(MARK) else f"{MARK} {text}"}


def record(text: str, like: Message | None) -> list[Message]:
    """Messages that show a model earlier turns without giving them a higher role than they had.

    ``like`` is one of the conversation's replies with calls. If it has any, the text may hold tool
    output, and is the result of a made-up call. Otherwise it is a reply.
    """
    if like is None:
        return [{"role": "assistant", "content": f"{_EARLIER}\n{text}".strip()}]
    # Mistral takes only ids of nine letters or digits.
    call_id = f"{digest(text) % 16**9:09x}"
    function = {"name": "earlier_turns", "arguments": "{}"}
    call: Message = {"id": call_id, "type": "function", "function": function}
    reply = {"role": "assistant", "content": _EARLIER, "tool_calls": [call]}
    if "reasoning_content" in like:  # Its server demands reasoning with every call.
        reply["reasoning_content"] = "Look back."
    if any("google" in fields(c.get("extra_content")) for c in like["tool_calls"]):
        # This is the signature that Gemini takes for a call that it did not make.
        call["extra_content"] = {
            "google": {"thought_signature": "skip_thought_signature_validator"}
        }
    return [reply, {"role": "tool", "tool_call_id": call_id, "content": text or "Nothing."}]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


def calls_of(message: Message) -> dict[str, str]:
    """A reply's calls as text, by id."""
    return {
        call["id"]: f"{call['function']['name']}({call['function']['arguments']})"
        for call in message.get("tool_calls") or ()
    }


def request_tokens(messages: Iterable[Message], tools: Sequence[Message] = ()) -> int:
    """Estimated input tokens. Each text is passed alone, as a long list would only be sampled."""
    tokens = estimate_tokens(json.dumps(tools, ensure_ascii=False)) if tools else 0
    for message in messages:
        content = message.get("content")
        media = [p for p in content if "text" not in p] if isinstance(content, list) else []
        texts = [text_of(message), message.get("reasoning_content"), *calls_of(message).values()]
        tokens += _PER_MESSAGE + sum(map(estimate_tokens, [*texts, *media]))
    return tokens


@dataclass(slots=True, eq=False)
class MessageGroup:
    """A user message, or a reply with the results of its calls."""

    number: int
    messages: list[Message]
    importance: float | None = None
    archived: bool = False
    recalled: bool = False
    """It holds passages recalled from the archive, and is no part of the conversation."""

    @property
    def is_note(self) -> bool:
        return _is_ours(self.messages[0], "user")

    @property
    def is_prompt(self) -> bool:
        return self.messages[0]["role"] == "user" and not self.is_note

    @property
    def size(self) -> int:
        return request_tokens(self.messages)

    def parts(self) -> Iterator[tuple[str, str, str]]:
        """The role, a label and the text of everything in it."""
        first, *results = self.messages
        calls = calls_of(first)
        yield first["role"], first["role"], "\n".join([text_of(first), *calls.values()]).strip()
        for result in results:
            yield "tool", f"result of {excerpt(calls[result['tool_call_id']], 80)}", text_of(result)

    def text(self) -> str:
        return "\n".join(f"{label}: {text}" for _, label, text in self.parts())

    def repeat_key(self) -> object:
        """Equal for groups that made the same calls and got the same results."""
        calls = tuple(calls_of(self.messages[0]).values())
        return (calls, *map(text_of, self.messages[1:])) if calls else self

    def collapsed(self, seen: dict[str, str]) -> list[Message]:
        """Its messages, with each result in ``seen`` replaced by a reference to its first call."""
        first, *results = self.messages
        calls, messages = calls_of(first), [first]
        for result in results:
            text = result.get("content")
            if isinstance(text, str) and len(text) > _WORTH_COLLAPSING:
                if text in seen:
                    result = result | {"content": f"{MARK} Same result as {seen[text]} above."}
                else:
                    seen[text] = excerpt(calls[result["tool_call_id"]], 40)
            messages.append(result)
        return messages

    def shorten(self, tokens: int) -> None:
        """Make it fit, by cutting the middle out of its longest texts. Each keeps its role."""
        whole = self.messages
        self._clip_texts(tokens)
        if self.size <= tokens:
            return
        # Arguments cannot be cut and stay JSON, so they go, with images and reasoning.
        first, *results = [message | {"content": text_of(message)} for message in whole]
        if first.get("reasoning_content"):
            first["reasoning_content"] = "..."
        calls = [_without_long_arguments(call) for call in whole[0].get("tool_calls") or ()]
        while True:
            kept = [r for r in results if any(r["tool_call_id"] == call["id"] for call in calls)]
            self.messages = [first | {"tool_calls": calls} if calls else first, *kept]
            self._clip_texts(tokens)
            if self.size <= tokens or len(calls) <= 1:
                return
            calls = calls[len(calls) // 2 :]

    def _clip_texts(self, tokens: int) -> None:
        texts = [text_of(message) for message in self.messages]
        sizes = list(map(estimate_tokens, texts))
        limits = fair_shares(sizes, tokens - self.size + sum(sizes))
        self.messages = [
            message | {"content": clip(text, limit)} if size > limit else message
            for message, text, size, limit in zip(self.messages, texts, sizes, limits, strict=True)
        ]


def _without_long_arguments(call: Message) -> Message:
    if len(call["function"]["arguments"]) <= len(_LEFT_OUT):
        return call
    return call | {"function": call["function"] | {"arguments": _LEFT_OUT}}


def fair_shares(sizes: Sequence[int], total: int) -> list[int]:
    """Max-min fair shares of ``total``: small sizes are met, and large ones split the rest."""
    given = [0] * len(sizes)
    for served, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        given[at] = min(sizes[at], max(total, 0) // (len(sizes) - served))
        total -= given[at]
    return given


def clip(text: str, tokens: int) -> str:
    """A text's start and end within ``tokens``, with a marker for what is left out."""
    short, keep = text, len(text)
    while keep and (size := estimate_tokens(short)) > tokens:
        keep = max(keep * tokens // size - 8, 0)
        head, tail = text[: keep - keep // 3], text[len(text) - keep // 3 :]
        short = f"{head}\n[... {len(text) - keep:,} characters left out ...]\n{tail}"
    return short


def sendable(messages: Iterable[Message]) -> list[Message]:
    """Copy messages into an order that every major provider accepts.

    Many chat templates need alternating roles, and Mistral has refused a user message after a tool
    result. So our notes go into the result before them, and a reply goes before a user's words.
    """
    result: list[Message] = []
    for message in messages:
        last = result[-1] if result else {"role": None}
        if last["role"] == "tool" and _is_ours(message, "user"):
            result[-1] = last | {"content": _joined(last, message)}
        elif last["role"] == "tool" and message["role"] == "user":
            result += [{"role": "assistant", "content": "Noted."}, dict(message)]
        elif (_is_plain(last, "user") and _is_plain(message, "user")) or (
            last["role"] == message["role"] == "assistant"
            and not last.get("tool_calls")
            and (_is_ours(last, "assistant") or _is_ours(message, "assistant"))
        ):
            result[-1] = message | {"content": _joined(last, message)}
        else:
            result.append(dict(message))
    if result and _is_ours(result[-1], "assistant") and not result[-1].get("tool_calls"):
        result.append(note("Go on."))  # A request must not end with a reply.
    return result


def _joined(message: Message, following: Message) -> Any:
    content, text = message.get("content") or "", text_of(following)
    if isinstance(content, list):
        return [*content, {"type": "text", "text": text}]
    return f"{content}\n\n{text}"


def _is_ours(message: Message, role: str) -> bool:
    return message["role"] == role and text_of(message).startswith(MARK)


def _is_plain(message: Message, role: str) -> bool:
    return message["role"] == role and len(message) == 2 and type(message.get("content")) is str
