"""Shingles: words and word pairs as sorted hashes, so that numpy compares a window at once."""

from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Shingles = NDArray[np.uint32]
Positions = NDArray[np.intp]

# A shingle is a 29-bit hash. The three bits above it name its channel: the part of the step that
# it comes from. NUMBERS and PAIRS are the numbers and the word pairs of the result.
ACTION, REPLY, RESULT, NUMBERS, PAIRS = range(5)
CHANNELS = 5
_HASH_BITS = 29
HASH = np.uint32((1 << _HASH_BITS) - 1)
TAGS = np.arange(CHANNELS + 1, dtype=np.uint32) << _HASH_BITS
_MOST = (160, 96, 320, 64, 704)
_MIX = np.uint32(0x9E3779B1)


def of_words(words: list[bytes], most: int) -> Shingles:
    """The shingles of some words, in no channel."""
    return np.unique(_hashes(words) & HASH)[:most]


def of_pairs(words: list[bytes], most: int) -> Shingles:
    """The shingles of the first word and of each pair of neighbours, in no channel."""
    return np.unique(_pairs(_hashes(words)) & HASH)[:most]


def _pairs(words: Shingles) -> Shingles:
    return np.concatenate((words[:1], words[1:] + words[:-1] * _MIX))


def of_step(
    action: list[bytes], reply: list[bytes], told: list[bytes]
) -> tuple[Shingles, list[int]]:
    """A step's shingles, and how many each channel has.

    ``told`` is the result without the words that merely echo the arguments.
    """
    numbers = [*filter(bytes.isdigit, told)]
    words = _hashes(action + reply + told + numbers)
    start = len(action) + len(reply)
    result = words[start : start + len(told)]
    shingles = np.concatenate((words, _pairs(result)))
    shingles &= HASH
    shingles |= TAGS.repeat((len(action), len(reply), len(told), len(numbers), len(told), 0))
    shingles.sort()
    first = np.empty(len(shingles), bool)
    first[:1] = True
    np.not_equal(shingles[1:], shingles[:-1], out=first[1:])
    shingles = shingles[first]
    starts = shingles.searchsorted(TAGS).tolist()
    sizes = [*map(min, map(int.__sub__, starts[1:], starts), _MOST)]
    if sum(sizes) < len(shingles):
        # A bottom-k sketch: the lowest hashes are a fair sample, and equal for equal words.
        shingles = np.concatenate(
            [shingles[at : at + n] for at, n in zip(starts, sizes, strict=False)]
        )
    return shingles, sizes


def _hashes(words: list[bytes]) -> Shingles:
    return np.fromiter(map(crc32, words), np.uint32, len(words))


def find(past: Shingles, shingles: Shingles) -> tuple[Positions, Positions]:
    """Each position in ``past`` that holds one of the sorted ``shingles``, and which one."""
    # A bit table on the low 16 bits, like a Bloom filter, rules out most of ``past`` at once.
    table = np.zeros(1 << 16, bool)
    table.put(shingles.astype(np.uint16), True)
    maybe = table.take(past.astype(np.uint16)).nonzero()[0]
    candidates = past.take(maybe)
    which = shingles.searchsorted(candidates)
    found = shingles.take(which, mode="clip") == candidates
    return maybe[found], which[found]


def among(shingles: Shingles, known: Shingles) -> NDArray[np.bool_]:
    """Which of the shingles are in the sorted ``known``."""
    if not len(known):
        return np.zeros(len(shingles), bool)
    found: NDArray[np.bool_] = known.take(known.searchsorted(shingles), mode="clip") == shingles
    return found
