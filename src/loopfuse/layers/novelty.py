"""How much of a step is new to the session, and which earlier steps it shares its words with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopfuse.layers.fingerprint import (
    ACTION,
    CHANNEL_BITS,
    PAIRS,
    REPLY,
    RESULT,
    Marks,
    Print,
    Seen,
)

#: An action with more new words than this was written, not picked from a list.
_MOST_LISTED = 12


class Novelty(NamedTuple):
    new_action: float
    """Share of the action's words that no step in the window used."""
    new_reply: float
    new_result: float
    """Share of the result's word pairs that are new, leaving out echoes of the arguments."""
    new_words: float
    """Share of the result's single words that are new."""
    news: float
    """How many word pairs are new, on a log scale."""
    result_size: float
    grounded: float
    """Share of the action's new words that come from the goal or a result: a list being worked."""
    action_overlap: float
    """The most wording shared with one earlier action."""
    reply_overlap: float
    result_overlap: float
    step_overlap: float
    """The most that one earlier step shares in action and result together."""
    alike: float
    """The sum of that over the window."""
    same_tool_novelty: float
    """How far the result is from what the most similar earlier action gave."""


@dataclass(slots=True)
class Overlaps:
    """Shared wording with each step of the window, from 0 to 1."""

    action: list[float]
    result: list[float]
    source: int | None
    """Where in the window the action's new words came from."""


def measure(seen: Seen, window: Sequence[Print], known: Marks) -> tuple[Novelty, Overlaps]:
    """``known`` holds the words of the goal, and of lists that have left the window."""
    marks, sizes = seen.marks, seen.print.sizes
    past = np.frombuffer(b"".join([each.marks for each in window]), np.uint32)
    ends = np.array([*accumulate([len(each.marks) >> 2 for each in window])], np.intp)
    where, which = _find(past, marks)
    cells = ends.searchsorted(where, "right") * 4 + (past[where] >> CHANNEL_BITS)
    shared = np.bincount(cells, minlength=4 * len(window)).tolist()
    unseen = np.ones(len(marks), bool)
    unseen[which] = False
    fresh = marks[unseen]
    new = np.bincount(fresh >> CHANNEL_BITS, minlength=4).tolist()

    grounded, source = 0.0, None
    if 0 < new[ACTION] <= _MOST_LISTED and seen.print.calls:
        grounded, source = _grounding(fresh[: new[ACTION]], past, ends, known)

    actions, results = [], []
    reply = both = alike = nearest = 0.0
    differs = 1.0
    for at, each in enumerate(window):
        common, theirs = shared[4 * at : 4 * at + 4], each.sizes
        action = _overlap(common[ACTION], sizes[ACTION], theirs[ACTION])
        result = _overlap(common[PAIRS], sizes[PAIRS], theirs[PAIRS])
        if not sizes[PAIRS] and not theirs[PAIRS]:
            result = 1.0
        if common[REPLY]:
            reply = max(reply, _overlap(common[REPLY], sizes[REPLY], theirs[REPLY]))
        if action >= nearest:
            nearest, differs = action, 1 - result
        both = max(both, action * result)
        alike += action * result
        actions.append(action)
        results.append(result)
    novelty = Novelty(
        new_action=new[ACTION] / max(sizes[ACTION], 1),
        new_reply=new[REPLY] / sizes[REPLY] if sizes[REPLY] else 0.25,
        new_result=new[PAIRS] / max(sizes[PAIRS], 1),
        new_words=new[RESULT] / max(sizes[RESULT], 1),
        news=math.log2(1 + new[PAIRS]),
        result_size=math.log2(1 + sizes[PAIRS]),
        grounded=grounded,
        action_overlap=nearest,
        reply_overlap=reply,
        result_overlap=max(results, default=0.0),
        step_overlap=both,
        alike=alike,
        same_tool_novelty=differs,
    )
    return novelty, Overlaps(actions, results, source)


def _overlap(common: int, ours: int, theirs: int) -> float:
    return common / (ours + theirs - common) if common else 0.0


def _find(past: Marks, marks: Marks) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each place in ``past`` that holds one of the sorted ``marks``, and which one."""
    # A table of the low bits rules out most of the past far faster than a search does.
    table = np.zeros(1 << 16, bool)
    table[marks.astype(np.uint16)] = True
    maybe = table.take(past.astype(np.uint16)).nonzero()[0]
    candidates = past[maybe]
    which = marks.searchsorted(candidates)
    found = marks.take(which, mode="clip") == candidates
    return maybe[found], which[found]


def _grounding(
    words: Marks, past: Marks, ends: NDArray[np.intp], known: Marks
) -> tuple[float, int | None]:
    where, which = _find(past, words | np.uint32(RESULT << CHANNEL_BITS))
    found = set(which.tolist())
    if len(known):
        found.update(
            (known.take(known.searchsorted(words), mode="clip") == words).nonzero()[0].tolist()
        )
    source = int(ends.searchsorted(where[0], "right")) if len(where) else None
    return len(found) / len(words), source
