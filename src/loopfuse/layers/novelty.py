"""How much of a step is new to the session, and which earlier steps it shares its words with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import NamedTuple

import numpy as np

from loopfuse.layers.fingerprint import Print, Seen
from loopfuse.layers.marks import (
    ACTION,
    CHANNELS,
    NUMBERS,
    PAIRS,
    REPLY,
    RESULT,
    TAGS,
    Marks,
    Places,
    among,
    find,
)

#: An action with more new words than this was written, not picked from a list.
_MOST_LISTED = 12
#: How far back a run of attempts at one thing is counted.
RECENT = 7
_USUAL_NEW_REPLY = 0.25
_IMAGE_SIZE = 7.0


class Novelty(NamedTuple):
    new_action: float
    """Share of the action's words that no step in the window used."""
    new_reply: float
    new_result: float
    """Share of the result's word pairs that are new, leaving out echoes of the arguments."""
    new_words: float
    """Share of the result's single words that are new."""
    new_numbers: float
    news: float
    """How many word pairs are new. Like the sizes, on a log scale."""
    action_size: float
    result_size: float
    reread: float
    """A long result that was all seen before."""
    reshuffled: float
    """The same, but cut or ordered anew, which a tool's stock answer never is."""
    wrote: float
    """A new action that worked."""
    changed: float
    """One that worked, and is named for changing something. Its result need not be news."""
    swapped: float
    """The action is an earlier one with some words exchanged for new ones."""
    listed: float
    """And those come from the goal or a result: the agent is working through a list."""
    action_overlap: float
    """The most wording shared with one earlier action."""
    reply_overlap: float
    result_overlap: float
    step_overlap: float
    """The most that one earlier step shares in action and result together."""
    alike: float
    """The sum of that over the window."""
    near_repeats: float
    """Earlier steps that differ from this one in a word or two."""
    same_failure: float
    """The same, if this one failed."""
    other_result: float
    """How far the result is from what the most similar action gave."""
    tries: float
    """Recent steps with a similar action."""
    dead_ends: float
    """Recent steps that failed, or found nothing, in the same way."""


@dataclass(slots=True)
class Overlaps:
    """Shared wording with each step of the window, from 0 to 1."""

    action: list[float]
    result: list[float]
    source: int | None = None
    """Where in the window the action's new words came from."""
    grounded: float = 0.0
    """Share of the action's new words that were met before, in the goal or a result."""


def ramp(value: float, low: float, high: float) -> float:
    """From 0 at ``low`` to 1 at ``high``."""
    return 0.0 if value <= low else 1.0 if value >= high else (value - low) / (high - low)


def measure(seen: Seen, window: Sequence[Print], known: Marks) -> tuple[Novelty, Overlaps]:
    """``known`` holds the words of the goal, and of a list that may have left the window."""
    step, marks, sizes = seen.print, seen.marks, seen.sizes
    past = np.frombuffer(b"".join([each.marks for each in window]), np.uint32)
    theirs = np.frombuffer(b"".join([each.sizes for each in window]), np.uint16).astype(np.intp)
    ends = theirs.cumsum()
    where, which = find(past, marks) if len(marks) else (ends[:0], ends[:0])
    shared = np.bincount(ends.searchsorted(where, "right"), minlength=len(ends))
    either = theirs - shared + np.frombuffer(step.sizes * len(window), np.uint16)
    # Where neither has a word, as with two blank results, they are alike.
    alike = (shared + 1e-9) / (either + 1e-9)
    actions, results = alike[ACTION::CHANNELS].tolist(), alike[PAIRS::CHANNELS].tolist()
    fresh = marks[np.bincount(which, minlength=len(marks)) == 0]
    starts = fresh.searchsorted(TAGS).tolist()
    new = [*map(int.__sub__, starts[1:], starts)]

    overlaps = Overlaps(actions, results)
    new_result = new[PAIRS] / (sizes[PAIRS] or 1)
    result_size = math.log2(1 + sizes[PAIRS])
    if "[image " in seen.result:  # It stands for a whole screen.
        result_size = max(result_size, _IMAGE_SIZE)
    fruitless = step.failed or step.empty
    closest = max(actions, default=0.0)
    changed = seen.changes and not step.failed and closest < 0.999
    # A change is acknowledged, and a failure reported, in the same words however long they are.
    stock_answer = changed or step.failed
    nearest = len(actions) - 1 - actions[::-1].index(closest) if window else None
    swapped = listed = 0.0
    if step.calls and 0 < new[ACTION] <= _MOST_LISTED and nearest is not None:
        _ground(overlaps, fresh[: new[ACTION]], past, ends, known)
        common = int(shared[nearest * CHANNELS])
        added, dropped = sizes[ACTION] - common, int(theirs[nearest * CHANNELS]) - common
        swapped = min(added, dropped) / max(added, dropped)
        # Reading the same long text again is not excused by how it was asked for.
        excused = 1 - (not stock_answer) * (1 - new_result) * ramp(result_size, 4, 5.5)
        listed = overlaps.grounded * ramp(swapped, 0, 0.5) * ramp(closest, 0.1, 0.3) * excused
    together = [*map(mul, actions, results)]
    near_repeats = sum([ramp(both, 0.7, 0.95) for both in together if both > 0.7])
    tries = sum([ramp(action, 0.15, 0.6) for action in actions[-RECENT:] if action > 0.15])
    dead_ends = sum([ramp(result, 0.3, 0.8) for result in results[-RECENT:]]) if fruitless else 0
    result_overlap = max(results, default=0.0)
    reread = (not changed) * (1 - new_result) ** 2 * ramp(result_size, 3, 5.5)
    reshuffled = 0.0 if new[RESULT] or result_overlap > 0.95 else reread
    novelty = Novelty(
        new_action=new[ACTION] / (sizes[ACTION] or 1),
        new_reply=new[REPLY] / sizes[REPLY] if sizes[REPLY] else _USUAL_NEW_REPLY,
        new_result=new_result,
        new_words=new[RESULT] / (sizes[RESULT] or 1),
        new_numbers=min(new[NUMBERS], 3),
        news=math.log2(1 + new[PAIRS]),
        action_size=math.log2(1 + sizes[ACTION]),
        result_size=result_size,
        reread=reread,
        reshuffled=reshuffled,
        wrote=0.0 if fruitless else ramp(new[ACTION], 0, 6),
        changed=changed,
        swapped=swapped,
        listed=listed,
        action_overlap=closest,
        reply_overlap=max(alike[REPLY::CHANNELS].tolist(), default=0.0) * bool(sizes[REPLY]),
        result_overlap=result_overlap,
        step_overlap=max(together, default=0.0),
        alike=sum(together),
        near_repeats=near_repeats,
        same_failure=near_repeats * step.failed,
        other_result=1.0 if nearest is None else 1 - results[nearest],
        tries=tries * (1 - listed),
        dead_ends=dead_ends * (1 - listed),
    )
    return novelty, overlaps


def _ground(overlaps: Overlaps, words: Marks, past: Marks, ends: Places, known: Marks) -> None:
    met = among(words, known)
    if not met.all():
        where, which = find(past, words | TAGS[RESULT])
        met.put(which, True)
        if len(where):
            overlaps.source = int(ends.searchsorted(where[0], "right")) // CHANNELS
    overlaps.grounded = np.count_nonzero(met) / len(words)
