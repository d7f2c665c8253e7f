"""Chants: one phrase repeated many times inside a reply, whole or as it streams."""

import re
import string

from loopfuse._detection.text import encode, excerpt
from loopfuse._values.credentials import masked

# (bytes of prose, repeats): the shorter the stretch, the more often it must repeat itself.
_SCALES = ((320, 16), (800, 10), (2400, 8), (8000, 6))
_LONGEST, FEWEST_REPEATS = _SCALES[-1]
_STRIDE = 64
_PROBE = 12
#: Of a huge piece of text only the end is searched, since a chant runs to the end of a reply.
_MOST_AT_ONCE = 2 * _LONGEST
_RECOVERED = 400
_LINE_START = 16
#: Past this many characters, a table row, heading or list item is read as prose.
_LONGEST_ROW = 400
_LONGEST_RULER = 2000
_FENCE = re.compile(r" {0,8}(?:```|~~~)")
_STRUCTURED = re.compile(r"    |\t| {0,3}(?:[|+<{}\[\]\"#\u2500-\u259f•・]|[-*] |\d{1,4}[.)、,])")
_CODE_SIGNS = b"{}[]=;|<>\\\t"
_NOT_LETTERS = (string.digits + string.punctuation + string.whitespace).encode()


def may_chant(text: str) -> bool:
    """A quick test of a whole reply: a chant is long, and says few things many times."""
    if len(text) * (1 if text.isascii() else 3) < _SCALES[0][0]:
        return False
    probes = range(0, len(text) - _PROBE, _SCALES[0][0] // 8)
    return len(text) > 2000 or any(text.count(text[at : at + _PROBE]) > 4 for at in probes)


class ChantWatch:
    """Reads one reply in pieces of any size. Code, tables and lists are passed over."""

    def __init__(self) -> None:
        self.repeats = 0
        """How often the phrase was repeated, once a chant is found."""
        self.phrase = ""
        self.recovered = False
        """The reply went on to say something else after the chant."""
        self._prose = b""
        self._unchecked = 0
        self._start = ""
        self._not_prose: int | None = None
        """Characters of this line still to pass over; ``None`` until its kind is known."""
        self._fenced = False

    def add(self, chunk: str) -> bool:
        """Take the next piece, and say whether the reply is chanting."""
        if not self.repeats:
            if (skipped := len(chunk) - _MOST_AT_ONCE) > 0:
                self._fenced ^= chunk.count("```", 0, skipped) % 2 == 1
                chunk = chunk[skipped:]
            *lines, rest = chunk.split("\n")
            kept = [self._take(line, ended=True) for line in lines]
            self._search(encode("".join([*kept, self._take(rest, ended=False)])))
        return self.repeats > 0

    def _take(self, piece: str, *, ended: bool) -> str:
        """The prose in a piece of a line. Its first characters decide what kind of line it is."""
        if self._not_prose is None:
            piece = self._start = self._start + piece
            if not ended and len(piece) < _LINE_START:
                return ""
            self._start = ""
            fence = _FENCE.match(piece) is not None
            self._fenced ^= fence
            self._not_prose = _LONGEST_ROW if fence or _STRUCTURED.match(piece) else 0
        kept = "" if self._fenced else (f"{piece} " if ended else piece)[self._not_prose :]
        self._not_prose = None if ended else max(self._not_prose - len(piece), 0)
        return kept

    def _search(self, more: bytes) -> None:
        # Fixed checkpoints give the same answer however the reply is cut into pieces.
        prose = self._prose + more
        unchecked = self._unchecked + len(more)
        self._unchecked = unchecked % _STRIDE
        last = len(prose) - self._unchecked
        for end in range(last, last - unchecked + self._unchecked, -_STRIDE):
            probe = prose[end - _PROBE : end]
            for size, repeats in _SCALES:
                if size > end:
                    break
                if prose.count(probe, end - size, end) >= min(repeats, size // (2 * _PROBE)):
                    self._confirm(prose[end - size : end], repeats)
                    if self.repeats:
                        self.recovered = len(prose) - end > _RECOVERED
                        return
        self._prose = prose[-_LONGEST - _STRIDE :]

    def _confirm(self, stretch: bytes, repeats: int) -> None:
        # The quick tests come first: this may run at every checkpoint of a monotonous reply.
        one_character = len(stretch) > _LONGEST_RULER and not stretch.strip(stretch[:1])
        if not one_character and (
            2 * len(stretch.translate(None, _NOT_LETTERS)) <= len(stretch)
            or 40 * (len(stretch) - len(stretch.translate(None, _CODE_SIGNS))) >= len(stretch)
        ):
            return
        probes = range(0, len(stretch) - 2 * _PROBE, len(stretch) // 12)
        if sum(stretch.count(stretch[at : at + 2 * _PROBE]) < 3 for at in probes) > 2:
            return
        distinct = len({stretch[at : at + _PROBE] for at in range(len(stretch) - _PROBE)})
        middle = len(stretch) // 2
        period = stretch.find(stretch[middle : middle + 2 * _PROBE], middle + 1) - middle
        # One word or sound over and over may be data or laughter, so it must go on for longer.
        too_soon = 0 < period < _PROBE and len(stretch) == _SCALES[0][0]
        if distinct * repeats <= len(stretch) and not too_soon:
            self.repeats = len(stretch) // distinct
            text = stretch.decode("utf-8", "ignore")
            length = len(stretch[-max(distinct, 24) :].decode("utf-8", "ignore"))
            # The stretch may end inside a credential, so take the phrase from one period before.
            self.phrase = excerpt(masked(text, len(text) - 2 * length, len(text) - length), 120)
