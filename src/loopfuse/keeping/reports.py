"""Count each call once, however many of ``observe``, ``feed`` and the tool guard report it.

Every call leaves a mark: who has reported it, a digest of its content and a digest of its id. A
report that matches a mark is the same call only if it comes by other means. By the same means it is
a repeat, which is just what must not be hidden; harnesses reuse call ids.
"""

from zlib import crc32

from loopfuse.keeping.state import Reports
from loopfuse.layers.text import digest, encode
from loopfuse.step import Step, ToolCall
from loopfuse.values import canonical

OBSERVE, FEED, RECORD = 1, 2, 4
#: Added to ``RECORD`` for the later calls of a step that the guard reported as one.
BESIDE = 8

_REMEMBERED = 128
# The bytes of a mark: its sources, then where its two digests start.
_CONTENT, _ID, _MARK_SIZE = 1, 5, 9
_MOST_TOOLS = 256
#: Calls that the guard leaves to a step that does not come, before it counts them itself.
_MOST_LEFT = 64

Mark = tuple[int, int]


def redelivered(reports: Reports, step_id: str) -> int | None:
    """How many steps with an id have come since this one; ``None`` if it is new."""
    key = digest(step_id).to_bytes(8)
    at = reports.step_ids.find(key)
    if at >= 0:
        return (len(reports.step_ids) - at) // 8 - 1
    reports.step_ids += key
    del reports.step_ids[: -8 * _REMEMBERED]
    return None


def mark_of(call: ToolCall) -> Mark:
    name = crc32(encode(call.name))
    content = crc32(encode(canonical(call.arguments)), name)
    return content, crc32(encode(call.id), name) if call.id else 0


def marks_of(step: Step) -> list[Mark]:
    """One mark for each call, or one for the reply if it made none."""
    return [mark_of(call) for call in step.calls] or [(crc32(encode(step.text), 1), 0)]


def payment_mark(marks: list[Mark]) -> Mark:
    """Stands for a reply's tokens, which ``feed`` counts before it judges the calls."""
    content, call_id = map(min, zip(*marks, strict=True))
    return content ^ 1, call_id and call_id ^ 1


def claim(reports: Reports, source: int, mark: Mark) -> int:
    """Note a report. Returns the other sources that made it before, or 0 if it is new."""
    marks = reports.marks
    reports.sources |= source
    # The guard's report is only ever the first: see ``leaves``.
    if reports.sources != source and not source & RECORD:
        at = _find(marks, source, mark)
        if at is not None:
            marks[at] |= source
            return marks[at] ^ source
    marks += (source << 64 | mark[0] << 32 | mark[1]).to_bytes(_MARK_SIZE)
    del marks[: -_MARK_SIZE * _REMEMBERED]
    return 0


def _find(marks: bytearray, source: int, mark: Mark) -> int | None:
    """The oldest mark from other sources with this id, or else with this content and no other."""
    content, call_id = mark
    for offset, key in ((_ID, call_id), (_CONTENT, content)):
        found = offset - 1
        while key and (found := marks.find(key.to_bytes(4), found + 1)) >= 0:
            at = found - offset
            if at % _MARK_SIZE or marks[at] & source:
                continue
            if offset == _ID or not (call_id and any(marks[at + _ID : at + _MARK_SIZE])):
                return at
    return None


def announce(reports: Reports, tool: str) -> None:
    """A whole step has used this tool, so its next calls can be expected in whole steps too."""
    reports.left = 0
    if tool not in reports.tools:
        reports.tools.append(tool)
        del reports.tools[:-_MOST_TOOLS]


def leaves(reports: Reports, tool: str) -> bool:
    """Whether the guard should leave a call to the step that will report it."""
    if tool not in reports.tools:
        return False
    reports.left += 1
    if reports.left > _MOST_LEFT:
        reports.tools.clear()
    return bool(reports.tools)
