"""Count each call once, however many of ``observe``, ``feed`` and ``record`` report it.

Each call leaves an entry: the methods that have reported it, and digests of its content and its id.
A matching report through another method is the same call. A matching report through the same method
is a new call, because it is the agent repeating itself, and frameworks reuse call ids.
"""

from zlib import crc32

from loopfuse._detection.text import digest, encode
from loopfuse._session.state import DedupeState
from loopfuse._values import clean_name
from loopfuse._values.reader import Reader
from loopfuse.step import Step, ToolCall

OBSERVE, FEED, RECORD = 1, 2, 4
#: Added to ``RECORD`` for all but the first of several calls that were recorded as one step.
PARALLEL = 8

_REMEMBERED = 128
# An entry is one byte of sources and two digests of four bytes. These are the digests' offsets.
_CONTENT, _ID, _ENTRY_SIZE = 1, 5, 9
_MOST_TOOLS = 256
#: What is read of one call for its key. The limit is for each call, so that the key is the same
#: whether the call is reported alone or in a step.
_KEY_VALUES, _KEY_CHARS = 1000, 100_000
#: After this many calls whose step never came, ``record`` counts them itself again.
_MOST_DEFERRED = 64

#: The digests of a call's content and of its id, which is 0 if it has none.
Key = tuple[int, int]


def redelivered(state: DedupeState, step: Step) -> int | None:
    """How many steps with an id have come since this one; ``None`` if it is new.

    Hosts may reuse ids, so the content must be the same too.
    """
    calls = [[call.name, call.arguments, call.result] for call in step.calls]
    content = Reader().text([step.id, step.text, step.usage and step.usage.tokens, calls])
    key = digest(content).to_bytes(8)
    at = state.step_ids.find(key)
    if at >= 0:
        return (len(state.step_ids) - at) // 8 - 1
    state.step_ids += key
    del state.step_ids[: -8 * _REMEMBERED]
    return None


def key_of(call: ToolCall) -> Key:
    name = crc32(encode(call.name))
    content = _checksum(call.arguments, name)
    return content, crc32(encode(call.id), name) if call.id else 0


def _checksum(value: object, seed: int) -> int:
    return crc32(encode(Reader(_KEY_VALUES, _KEY_CHARS).text(value)), seed)


def keys_of(step: Step) -> list[Key]:
    """One key for each call, or one for the reply if it made none."""
    return [key_of(call) for call in step.calls] or [(_checksum(step.text, 1), 0)]


def usage_key(keys: list[Key]) -> Key:
    """The key of a reply's tokens, which ``feed`` counts before the calls have their results."""
    content, call_id = map(min, zip(*keys, strict=True))
    return content ^ 1, call_id and call_id ^ 1


def claim(state: DedupeState, source: int, key: Key) -> int:
    """Note a report. Returns the other sources that made it before, or 0 if it is new."""
    entries = state.entries
    state.sources |= source
    # A call that ``record`` counts is always new, since it defers to steps: see ``defer``.
    if state.sources != source and not source & RECORD:
        at = _find(entries, source, key)
        if at is not None:
            entries[at] |= source
            return entries[at] ^ source
    entries += (source << 64 | key[0] << 32 | key[1]).to_bytes(_ENTRY_SIZE)
    del entries[: -_ENTRY_SIZE * _REMEMBERED]
    return 0


def _find(entries: bytearray, source: int, key: Key) -> int | None:
    """The oldest entry from other sources with this id, or else this content and no other id."""
    content, call_id = key
    for offset, wanted in ((_ID, call_id), (_CONTENT, content)):
        found = offset - 1
        while wanted and (found := entries.find(wanted.to_bytes(4), found + 1)) >= 0:
            at = found - offset
            if at % _ENTRY_SIZE or entries[at] & source:
                continue
            if offset == _ID or not (call_id and any(entries[at + _ID : at + _ENTRY_SIZE])):
                return at
    return None


def expect_in_steps(state: DedupeState, step: Step) -> None:
    """A whole step has used these tools, so their next calls will come in whole steps too."""
    for call in step.calls:
        state.deferred = 0
        if (tool := clean_name(call.name)) not in state.tools:
            state.tools.append(tool)
            del state.tools[:-_MOST_TOOLS]


def defer(state: DedupeState, call: ToolCall) -> bool:
    """Whether ``record`` should leave a call to the whole step that will report it."""
    if clean_name(call.name) not in state.tools:
        return False
    state.deferred += 1
    if state.deferred > _MOST_DEFERRED:
        state.tools.clear()
    return bool(state.tools)
