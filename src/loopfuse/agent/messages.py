"""Chat messages in the groups that must stay together, with their sizes and shorter forms."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopfuse._detection.text import excerpt
from loopfuse.transcripts.usage import estimate_tokens
from loopfuse.verdict import MARK

Message = dict[str, Any]

# Tokens that do not follow from the length of any text: a message's framing.
_PER_MESSAGE = 4
#: A shorter result than this is cheaper to repeat than to refer to.
_WORTH_COLLAPSING = 320


def note(text: str) -> Message:
    """A message from loopfuse to the model, marked so that it is not taken for the user's."""
    return {"role": "user", "content": text if text.startswith(MARK) else f"{MARK} {text}"}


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
        return self.messages[0]["role"] == "user" and text_of(self.messages[0]).startswith(MARK)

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
        """Make it fit, by cutting the middle out of its longest texts."""
        whole, texts = self.text(), [text_of(message) for message in self.messages]
        sizes = list(map(estimate_tokens, texts))
        limits = fair_shares(sizes, tokens - self.size + sum(sizes))
        self.messages = [
            message | {"content": clip(text, limit)} if size > limit else message
            for message, text, size, limit in zip(self.messages, texts, sizes, limits, strict=True)
        ]
        if self.size > tokens:  # Arguments cannot be cut and stay JSON, so it becomes a note.
            self.messages = [note(clip(f"{MARK} Too long to show whole:\n{whole}", tokens - 8))]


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


def merge_user_messages(messages: Iterable[Message]) -> list[Message]:
    """Copy messages, merging consecutive user ones: many chat templates need alternating roles."""
    result: list[Message] = []
    for message in messages:
        if result and _is_plain_user(result[-1]) and _is_plain_user(message):
            result[-1]["content"] += f"\n\n{message['content']}"
        else:
            result.append(dict(message))
    return result


def _is_plain_user(message: Message) -> bool:
    return message["role"] == "user" and len(message) == 2 and type(message.get("content")) is str
