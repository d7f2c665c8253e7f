"""Words as sorted arrays of hashes, so that a whole window is compared in a few numpy calls."""

from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Marks = NDArray[np.uint32]
Places = NDArray[np.intp]

# A mark is the hash of a word or word pair, under three bits that say in which channel it stood.
ACTION, REPLY, RESULT, NUMBERS, PAIRS = range(5)
CHANNELS = 5
_HASH_BITS = 29
HASH = np.uint32((1 << _HASH_BITS) - 1)
TAGS = np.arange(CHANNELS + 1, dtype=np.uint32) << _HASH_BITS
_MOST = (160, 96, 320, 64, 704)
_MIX = np.uint32(0x9E3779B1)


def of_words(words: list[bytes], most: int) -> Marks:
    """The marks of some words, in no channel."""
    return np.unique(_hashes(words) & HASH)[:most]


def of_step(action: list[bytes], reply: list[bytes], told: list[bytes]) -> tuple[Marks, list[int]]:
    """A step's marks, and how many each channel has. ``told`` is the result without echoes."""
    numbers = [*filter(bytes.isdigit, told)]
    words = _hashes(action + reply + told + numbers)
    start = len(action) + len(reply)
    result = words[start : start + len(told)]
    marks = np.concatenate((words, result[:1], result[1:] + result[:-1] * _MIX))
    marks &= HASH
    marks |= TAGS.repeat((len(action), len(reply), len(told), len(numbers), len(told), 0))
    marks.sort()
    first = np.empty(len(marks), bool)
    first[:1] = True
    np.not_equal(marks[1:], marks[:-1], out=first[1:])
    marks = marks[first]
    starts = marks.searchsorted(TAGS).tolist()
    sizes = [*map(min, map(int.__sub__, starts[1:], starts), _MOST)]
    if sum(sizes) < len(marks):
        # The lowest hashes are a fair sample, and the same sample of the same words.
        marks = np.concatenate([marks[at : at + n] for at, n in zip(starts, sizes, strict=False)])
    return marks, sizes


def _hashes(words: list[bytes]) -> Marks:
    return np.fromiter(map(crc32, words), np.uint32, len(words))


def find(past: Marks, marks: Marks) -> tuple[Places, Places]:
    """Each place in ``past`` that holds one of the sorted ``marks``, and which one."""
    # A table of the low bits rules out most of the past far faster than a search does.
    table = np.zeros(1 << 16, bool)
    table.put(marks.astype(np.uint16), True)
    maybe = table.take(past.astype(np.uint16)).nonzero()[0]
    candidates = past.take(maybe)
    which = marks.searchsorted(candidates)
    found = marks.take(which, mode="clip") == candidates
    return maybe[found], which[found]


def among(marks: Marks, known: Marks) -> NDArray[np.bool_]:
    """Which of the marks are in the sorted ``known``."""
    if not len(known):
        return np.zeros(len(marks), bool)
    found: NDArray[np.bool_] = known.take(known.searchsorted(marks), mode="clip") == marks
    return found
