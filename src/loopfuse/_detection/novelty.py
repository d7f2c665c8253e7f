"""How much of a step is new to the window, and its Jaccard similarity to each earlier step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul
from typing import NamedTuple

import numpy as np

from loopfuse._detection.fingerprint import Fingerprint, ParsedStep
from loopfuse._detection.scorer import Lowers, Raises
from loopfuse._detection.shingles import (
    ACTION,
    CHANNELS,
    NUMBERS,
    PAIRS,
    REPLY,
    RESULT,
    TAGS,
    Positions,
    Shingles,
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
    new_action: Lowers
    """Share of the action's words that no step in the window used."""
    new_reply: Lowers
    new_result: Lowers
    """Share of the result's word pairs that are new, leaving out echoes of the arguments."""
    new_words: Lowers
    """Share of the result's single words that are new."""
    new_numbers: Lowers
    news: Lowers
    """How many word pairs are new. Like the sizes, on a log scale."""
    action_size: Lowers
    result_size: Raises
    reread: Raises
    """A long result that was all seen before."""
    reshuffled: Raises
    """A ``reread`` that is cut or ordered differently, so it is not a tool's stock answer."""
    wrote: Lowers
    """A new action that worked."""
    changed: Lowers
    """A new action that worked, by a tool named for changing things. Its result may be stock."""
    swapped: Lowers
    """The action is an earlier one with some words exchanged for new ones."""
    listed: Lowers
    """The ``swapped`` words come from the goal or a result: the agent works through a list."""
    action_overlap: Raises
    """The most wording shared with one earlier action."""
    reply_overlap: Raises
    result_overlap: Raises
    step_overlap: Raises
    """The most that one earlier step shares in action and result together."""
    alike: Raises
    """The same product of overlaps, summed over the window."""
    near_repeats: Raises
    """Earlier steps that differ from this one in a word or two."""
    same_failure: Raises
    """``near_repeats``, if this step failed."""
    other_result: Lowers
    """How far the result is from what the most similar action gave."""
    tries: Raises
    """Recent steps with a similar action."""
    dead_ends: Raises
    """Recent steps that failed, or found nothing, in the same way."""


@dataclass(slots=True)
class Overlaps:
    """The Jaccard similarity with each step of the window, of the action and of the result."""

    action: list[float]
    result: list[float]
    source: int | None = None
    """Where in the window the action's new words came from."""
    grounded: float = 0.0
    """Share of the action's new words that were met before, in the goal or a result."""


def ramp(value: float, low: float, high: float) -> float:
    """From 0 at ``low`` to 1 at ``high``."""
    return 0.0 if value <= low else 1.0 if value >= high else (value - low) / (high - low)


def measure(
    step: ParsedStep, window: Sequence[Fingerprint], known: Shingles
) -> tuple[Novelty, Overlaps]:
    """``known`` holds the words of the goal, and of a list that may have left the window."""
    shingles, sizes = step.shingles, step.sizes
    past = np.frombuffer(b"".join([each.shingles for each in window]), np.uint32)
    theirs = np.frombuffer(b"".join([each.sizes for each in window]), np.uint16).astype(np.intp)
    ends = theirs.cumsum()
    where, which = find(past, shingles) if len(shingles) else (ends[:0], ends[:0])
    shared = np.bincount(ends.searchsorted(where, "right"), minlength=len(ends))
    either = theirs - shared + np.frombuffer(step.packed_sizes * len(window), np.uint16)
    # Jaccard similarity for each step and channel. Two blank texts count as equal.
    alike = (shared + 1e-9) / (either + 1e-9)
    actions, results = alike[ACTION::CHANNELS].tolist(), alike[PAIRS::CHANNELS].tolist()
    fresh = shingles[np.bincount(which, minlength=len(shingles)) == 0]
    starts = fresh.searchsorted(TAGS).tolist()
    new = [*map(int.__sub__, starts[1:], starts)]

    overlaps = Overlaps(actions, results)
    new_result = new[PAIRS] / (sizes[PAIRS] or 1)
    result_size = math.log2(1 + sizes[PAIRS])
    if "[image " in step.result:  # An image's placeholder is short, but its content is not.
        result_size = max(result_size, _IMAGE_SIZE)
    fruitless = step.failed or step.empty
    closest = max(actions, default=0.0)
    changed = step.changes and not step.failed and closest < 0.999
    # Tools confirm a change or report a failure in stock words, so repeating those is normal.
    stock_answer = changed or step.failed
    nearest = len(actions) - 1 - actions[::-1].index(closest) if window else None
    swapped = listed = 0.0
    if step.calls and 0 < new[ACTION] <= _MOST_LISTED and nearest is not None:
        _ground(overlaps, fresh[: new[ACTION]], past, ends, known)
        common = int(shared[nearest * CHANNELS])
        added, dropped = sizes[ACTION] - common, int(theirs[nearest * CHANNELS]) - common
        swapped = min(added, dropped) / max(added, dropped)
        # List work does not excuse getting the same long result again.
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


def _ground(
    overlaps: Overlaps, words: Shingles, past: Shingles, ends: Positions, known: Shingles
) -> None:
    """Set ``grounded`` and ``source``: where the action's new words were met before."""
    met = among(words, known)
    if not met.all():
        where, which = find(past, words | TAGS[RESULT])
        met.put(which, True)
        if len(where):
            overlaps.source = int(ends.searchsorted(where[0], "right")) // CHANNELS
    overlaps.grounded = np.count_nonzero(met) / len(words)
