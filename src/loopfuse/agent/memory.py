"""A conversation that builds each request within a token budget."""

import copy
import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pydantic import BaseModel

from loopfuse.agent.archive import Archive
from loopfuse.agent.messages import (
    Message,
    MessageGroup,
    calls_of,
    clip,
    fair_shares,
    record,
    request_tokens,
    sendable,
    text_of,
)
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, InputError

log = logging.getLogger("loopfuse")

# Shares of the room that the pinned tier leaves. Compaction changes the prompt's prefix and so
# misses the provider's cache. It therefore frees much at once, and is rare.
_RECENT = 0.4
_RECALLED = 0.2
_LEAST_ROOM = 256

_TO_SUMMARISE = "A conversation needs a summary. Show its summary so far, and the turns since."
_SUMMARISE = """Update the summary with those turns. Keep facts, figures, names, decisions and \
failed attempts. Use at most {words} words, in the conversation's language."""

Summariser = Callable[[list[Message]], str]


class Memory:
    """Three tiers: the system prompt and pinned facts, recent messages, and an archive.

    With no ``budget`` it keeps everything as it is. ``detector`` lends its embedding model; if it
    has none, nothing old is recalled. One memory is one conversation, in one thread at a time.
    """

    def __init__(self, budget: int | None = None, *, detector: Detector | None = None) -> None:
        if budget is not None and budget < _LEAST_ROOM:
            raise ConfigError(f"a context budget must be {_LEAST_ROOM} tokens or more")
        self.budget = budget
        self.system = ""
        self._facts: list[str] = []
        self._groups: list[MessageGroup] = []
        self._added = 0
        self._summary = ""
        self._with_calls: Message | None = None
        """The latest reply that called tools. If there is one, any old text may be a tool's."""
        self._scale = 1.0
        self._built = 0
        self._recalled_for = 0
        encoder = (detector or Detector()).encoder if budget else None
        self._archive = Archive(encoder) if encoder else None

    def pin(self, fact: str) -> None:
        """Put a fact into every request."""
        if fact not in self._facts:
            self._facts.append(fact)

    def add(self, message: Any, *, importance: float | None = None) -> int:
        """Take the next chat message, and return its number. A tool result gets that of its call.

        ``importance``, from 0 to 1, replaces that of its role when old messages are recalled.
        """
        message = _checked(message)
        if message["role"] in ("system", "developer"):
            if (text := text_of(message)) not in self.system:
                self.system = f"{self.system}\n\n{text}".strip()
        elif message["role"] == "tool":
            asked = message.get("tool_call_id")
            group = next((t for t in self._groups[::-1] if asked in calls_of(t.messages[0])), None)
            if group is None:
                raise InputError(f"the result {asked!r} answers no call in this memory")
            group.messages.append(message)
            group.importance = group.importance if importance is None else importance
            return group.number
        else:
            self._added += 1
            self._with_calls = message if message.get("tool_calls") else self._with_calls
            self._groups.append(MessageGroup(self._added, [message], importance))
        return self._added

    def forget(self, numbers: Collection[int]) -> None:
        """Drop the recent messages with these numbers, and exact repeats of a call and result."""
        kept: dict[object, MessageGroup] = {}
        for group in self._groups:
            if group.number not in numbers:
                kept.setdefault(group.repeat_key(), group)
        self._groups = list(kept.values())

    def calibrate(self, input_tokens: int) -> None:
        """Learn from the provider's count of the last request, where the estimate was too low."""
        if self._built:
            self._scale = min(max(input_tokens / self._built, 1), 2)

    def build(
        self, tools: Sequence[Message] = (), *, summariser: Summariser | None = None
    ) -> list[Message]:
        """The messages of the next request, which leave room for the schemas of ``tools``.

        ``summariser(messages)`` asks a model; it is called when messages go to the archive.
        """
        pinned = "\n\n".join(filter(None, [self.system, *self._facts]))
        head = [{"role": "system", "content": pinned}] if pinned else []
        if self.budget is None:
            return sendable(head + [m for group in self._groups for m in group.messages])
        fixed = request_tokens(head, tools)
        if self.budget - fixed < _LEAST_ROOM:
            raise ConfigError(
                f"The system prompt, pinned facts and tools take {fixed:,} tokens, which leaves "
                f"too little of the context budget of {self.budget:,}."
            )
        room = max(int(self.budget / self._scale) - fixed, _LEAST_ROOM)
        self._recall_for_prompt(room)
        if request_tokens(recent := self._recent()) > room:
            self._compact(room, summariser)
            recent = self._recent()
        self._built = fixed + request_tokens(recent)
        return head + recent

    def _recent(self) -> list[Message]:
        seen: dict[str, str] = {}
        return sendable(message for group in self._groups for message in group.collapsed(seen))

    def _recall_for_prompt(self, room: int) -> None:
        """Insert recalled passages just before a new prompt, so that the cached prefix stays."""
        if self._archive and self._groups and (prompt := self._groups[-1]).is_prompt:
            asked_before, self._recalled_for = self._recalled_for == prompt.number, prompt.number
            if not asked_before and (lines := self._recall([prompt], int(room * _RECALLED / 2))):
                self._groups.insert(-1, self._record(lines, prompt.number))

    def _compact(self, room: int, summariser: Summariser | None) -> None:
        groups = [group for group in self._groups if not group.recalled]
        prompts = [group for group in groups if group.is_prompt]
        newest = [group for group in groups if not group.is_note][-1:]
        # The task, the latest request, the newest result and any note on it are always kept.
        held = list(dict.fromkeys([*prompts[:1], *prompts[-1:], *newest, *groups[-1:]]))
        spare = int(room * _RECALLED)
        limits = fair_shares([group.size for group in held], room - spare)
        for group, limit in zip(held, limits, strict=True):
            if group.size > limit:
                self._add_to_archive(group)
                group.shorten(limit)
        kept, start = self._newest_within(groups, held, int(room * _RECENT))
        gone = [group for group in groups if group not in kept and not group.is_note]
        self._groups = [group for group in groups if group in kept]
        for group in gone:
            self._add_to_archive(group)
        if summariser and gone:
            self._update_summary(gone, summariser, room, spare // 2)
        lines = [f"Summary: {clip(self._summary, spare // 2)}"] if self._summary else []
        lines += self._recall([*prompts[-1:], *newest], spare - self._record(lines).size)
        if gone or lines:
            at = sum(group.number < start for group in self._groups) or 1
            self._groups.insert(at, self._record(lines))
            if request_tokens(self._recent()) > room:
                del self._groups[at]

    def _record(self, lines: list[str], number: int = 0) -> MessageGroup:
        return MessageGroup(number, record("\n".join(lines), self._with_calls), recalled=True)

    @staticmethod
    def _newest_within(
        groups: list[MessageGroup], held: list[MessageGroup], tokens: int
    ) -> tuple[set[MessageGroup], int]:
        """The held groups plus the newest that fit, and the number from which all are kept."""
        kept, seen, start = set(held), dict[str, str](), 0
        tokens -= sum(request_tokens(group.collapsed(seen)) for group in held)
        repeats = {group.repeat_key() for group in held}
        for group in reversed(groups):
            if group not in kept and group.repeat_key() not in repeats:
                tokens -= request_tokens(group.collapsed(seen))
                if tokens < 0:
                    break
                repeats.add(group.repeat_key())
                kept.add(group)
            start = group.number
        return kept, start

    def _add_to_archive(self, group: MessageGroup) -> None:
        if self._archive is not None and not (group.archived or group.is_note):
            self._archive.add(group)
            group.archived = True

    def _recall(self, about: list[MessageGroup], tokens: int) -> list[str]:
        if not self._archive:
            return []
        queries = [text for group in dict.fromkeys(about) for *_, text in group.parts() if text]
        shown = "\n".join(group.text() for group in self._groups)
        return self._archive.recall(queries[:4], tokens, shown)

    def _update_summary(
        self, gone: list[MessageGroup], summariser: Summariser, room: int, tokens: int
    ) -> None:
        text = clip("\n".join(group.text() for group in gone), int(room * (1 - _RECALLED)))
        turns = f"Summary so far:\n{self._summary or 'none'}\n\nTurns:\n{text}"
        first = {"role": "user", "content": _TO_SUMMARISE}
        last = {"role": "user", "content": _SUMMARISE.format(words=tokens // 2)}
        # The summariser may be another provider's model, so the call has no provider's own fields.
        request = sendable([first, *record(turns, self._with_calls and {"tool_calls": []}), last])
        try:
            self._summary = clip(summariser(request).strip(), tokens) or self._summary
        except Exception as error:
            log.warning("Old turns were not summarised: %s", error)


def _checked(message: Any) -> Message:
    if isinstance(message, BaseModel):
        message = message.model_dump(exclude_none=True)
    try:
        request_tokens([message])  # This raises if the content or a call is malformed.
        if message["role"] in ("system", "developer", "user", "assistant", "tool"):
            return copy.deepcopy(dict(message))
    except (AttributeError, KeyError, TypeError):
        pass
    raise InputError('add takes one OpenAI chat message, such as {"role": "user", "content": "Hi"}')
