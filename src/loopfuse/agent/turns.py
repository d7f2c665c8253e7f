"""Chat messages in the groups that must stay together, with their sizes and shorter forms."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from loopfuse._detection.text import excerpt
from loopfuse.transcripts.usage import estimate_tokens
from loopfuse.verdict import MARK

Message = dict[str, Any]

_PER_MESSAGE = 4
_PER_IMAGE = 1000
#: A shorter result than this is cheaper to repeat than to refer to.
_WORTH_COLLAPSING = 320


def note(text: str) -> Message:
    """Something that we tell the model. The mark keeps it from passing for a person's words."""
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


def size_of(message: Message) -> int:
    """Estimated tokens."""
    content = message.get("content")
    images = sum("text" not in part for part in content) if isinstance(content, list) else 0
    texts = [text_of(message), message.get("reasoning_content") or "", *calls_of(message).values()]
    return _PER_MESSAGE + images * _PER_IMAGE + sum(map(estimate_tokens, texts))


def size_of_request(messages: Iterable[Message], tools: Sequence[Message] = ()) -> int:
    schemas = estimate_tokens(json.dumps(tools, ensure_ascii=False)) if tools else 0
    return schemas + sum(map(size_of, messages))


@dataclass(slots=True, eq=False)
class Turn:
    """A user message, or a reply with the results of its calls."""

    number: int
    messages: list[Message]
    importance: float | None = None
    archived: bool = False
    recalled: bool = False
    """It is made of what the archive holds."""

    @property
    def is_note(self) -> bool:
        return self.messages[0]["role"] == "user" and text_of(self.messages[0]).startswith(MARK)

    @property
    def is_prompt(self) -> bool:
        return self.messages[0]["role"] == "user" and not self.is_note

    @property
    def size(self) -> int:
        return size_of_request(self.messages)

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
        """Equal for turns that made the same calls and got the same results."""
        calls = tuple(calls_of(self.messages[0]).values())
        return (calls, *map(text_of, self.messages[1:])) if calls else self

    def collapsed(self, seen: dict[str, str]) -> list[Message]:
        """Its messages, where a result that is in ``seen`` only names the call that gave it."""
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
        limits = shares(sizes, tokens - self.size + sum(sizes))
        self.messages = [
            message | {"content": clip(text, limit)} if size > limit else message
            for message, text, size, limit in zip(self.messages, texts, sizes, limits, strict=True)
        ]
        if self.size > tokens:  # Arguments cannot be cut and stay JSON, so it is all retold.
            self.messages = [note(clip(f"{MARK} Too long to show whole:\n{whole}", tokens - 8))]


def shares(sizes: Sequence[int], total: int) -> list[int]:
    """Divide ``total`` so that the small keep their size and the large get equal parts."""
    given = [0] * len(sizes)
    for served, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        given[at] = min(sizes[at], max(total, 0) // (len(sizes) - served))
        total -= given[at]
    return given


def clip(text: str, tokens: int) -> str:
    """A text's start and end, with a word on what is missing between them."""
    short, keep = text, len(text)
    while keep and (size := estimate_tokens(short)) > tokens:
        keep = max(keep * tokens // size - 8, 0)
        head, tail = text[: keep - keep // 3], text[len(text) - keep // 3 :]
        short = f"{head}\n[... {len(text) - keep:,} characters left out ...]\n{tail}"
    return short


def joined(messages: Iterable[Message]) -> list[Message]:
    """Copies, with user messages in a row as one: many chat templates insist on taking turns."""
    result: list[Message] = []
    for message in messages:
        if result and _is_plain_user(result[-1]) and _is_plain_user(message):
            result[-1]["content"] += f"\n\n{message['content']}"
        else:
            result.append(dict(message))
    return result


def _is_plain_user(message: Message) -> bool:
    return message["role"] == "user" and len(message) == 2 and type(message.get("content")) is str
