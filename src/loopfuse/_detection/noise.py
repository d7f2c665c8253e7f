"""Numbers that change whatever the agent does, learned from the session itself.

Two kinds are known. Element references number the lines of a page snapshot, and may be renumbered
in each. A step counter, such as "7 steps left", moves by one at each step, whatever the action.
"""

import re
from array import array
from zlib import crc32

import msgspec

#: Stands for a reference in arguments, followed by the element's position.
ELEMENT = "nthelement"
#: A text with fewer references than this is no snapshot.
_FEWEST_REFERENCES = 4
_MOST_REFERENCES = 1024
_REFERENCE = re.compile(
    r"(?:\[|\b(?:ref|uid|bid|idx|index|node_?id|backend_?node_?id)[\"']?[=:] ?[\"']?|@(?=e\d))"
    r"(?:ref=)?[a-z]{0,3}(?:\d{1,4}[_e])?(\d{1,9})(?=[\]\"'\s>,]|$)"
)
_NUMBER = re.compile(r"(?<![\d.])\d{1,9}(?![\d]|\.\d)")
_WORD_BEFORE = re.compile(r"[^\W\d]*\W*\Z")
_WORD_AFTER = re.compile(r"\W*[^\W\d]{0,4}")
#: Harnesses put their counters at a result's start or end. This many characters there are read.
_START, _END = 40, 160
_MOST_COUNTERS = 24
#: A number is a step counter once it has moved by one after this many changes of action.
_PROOF = 2


class _Counter(msgspec.Struct, array_like=True, gc=False):
    value: int
    step: int
    action: int
    proof: int = 0
    rising: bool | None = None


class Noise(msgspec.Struct, array_like=True):
    references: bytes = b""
    """Those of the latest snapshot, in order."""
    counters: dict[int, _Counter] = {}
    """Each number near a result's ends, by the hash of the words around it."""

    def resolve(self, arguments: str) -> str:
        """Replace references by their positions in the snapshot, which renumbering leaves alone."""
        if not self.references:
            return arguments
        known = array("I", self.references)

        def position(match: re.Match[str]) -> str:
            return f" {ELEMENT}{known.index(n)} " if (n := int(match[0])) in known else match[0]

        return _NUMBER.sub(position, arguments) if len(arguments) < 400 else arguments

    def without_references(self, result: str) -> str:
        if not any(map(result.__contains__, ("[", "ref", "id", "@e", "index"))):
            return result
        found = [int(number) for number in _REFERENCE.findall(result)]
        distinct = set(found)
        # A table of plain numbers may look the same, but it does not describe each of them.
        if len(distinct) < max(_FEWEST_REFERENCES, len(found) / 2) or len(result) < 16 * len(found):
            return result
        result = _REFERENCE.sub("#", result)
        # A snapshot often starts by naming the element that was used, by its old reference.
        result = self.resolve(result[:_START]) + result[_START:]
        self.references = array("I", found[:_MOST_REFERENCES]).tobytes()
        return result

    def without_counters(
        self, result: str, arguments: str, step: int, action: int, *, at_once: bool
    ) -> str:
        """``at_once``: any number that moves by one is a counter, without further proof."""
        tail = max(len(result) - _END, 0)
        found = [*_NUMBER.finditer(result, 0, min(_START, tail))][:1]
        found += [*_NUMBER.finditer(result, tail)][-4:]
        for match in reversed(found):
            start, end = match.span()
            before = _WORD_BEFORE.search(result, max(start - 16, 0), start)
            after = _WORD_AFTER.match(result, end, end + 8)
            slot = crc32(f"{before and before[0]}#{after and after[0]}".encode(errors="replace"))
            now, last = _Counter(int(match[0]), step, action), self.counters.pop(slot, None)
            if last and 0 < abs(now.value - last.value) <= min(step - last.step, 2):
                now.rising = now.value > last.value
                now.proof = last.proof * (last.rising is now.rising) + (action != last.action)
                # A number that the call named, such as a page's, says what was returned.
                if at_once or (
                    now.proof >= _PROOF and match[0] not in _NUMBER.findall(arguments[:200])
                ):
                    result = f"{result[:start]}#{result[end:]}"
            self.counters[slot] = now
        while len(self.counters) > _MOST_COUNTERS:
            del self.counters[next(iter(self.counters))]
        return result
