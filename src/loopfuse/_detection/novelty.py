"""How much of a step is new to the window, and its Jaccard similarity to each earlier step."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import mul
from typing import NamedTuple

import numpy as np

from loopfuse._detection.fingerprint import Fingerprint, ParsedStep
from loopfuse._detection.noise import ELEMENT
from loopfuse._detection.scorer import Lowers, Raises, Unscored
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
    of_words,
)
from loopfuse._detection.text import split

#: An action with more new words than this was written, not picked from a list.
_MOST_LISTED = 12
#: How far back a run of attempts at one thing is counted.
RECENT = 7
_USUAL_NEW_REPLY = 0.25
_IMAGE_SIZE = 7.0
#: A result with fewer new words than this brings no news.
NEWS = 3
_ELEMENT = re.compile(rf"{ELEMENT}\d+".encode())


class Novelty(NamedTuple):
    new_action: Lowers
    """Share of the action's words that no step in the window used."""
    new_reply: Lowers
    new_result: Lowers
    """Share of the result's word pairs that are new, leaving out echoes of the arguments."""
    new_words: Lowers
    """Share of the result's single words that are new."""
    new_numbers: Lowers
    action_size: Unscored
    """Its words, on a log scale."""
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
    barren: Raises
    """Steps in a row whose results had hardly a new word."""
    renumbered: Raises
    """Earlier steps that differ from this one, in action and result, in their numbers at most."""
    long_tries: Raises
    """``tries``, over the whole window."""
    thought_repeat: Raises
    """``reply_overlap``, for a reply that is too long to be a stock phrase."""
    thought_repeats: Raises
    """The same, summed over the window."""
    redone: Raises
    """A change that was made before, in the same or nearly the same words."""
    edited: Lowers
    """The result is an earlier one with a few words changed, to a state that was never seen."""
    confirmed: Lowers
    """A long, new action that the result quotes, as an editor shows what it has written."""
    rewritten: Raises
    """A long action that is an earlier one in slightly other words, with nothing added."""
    grounded: Lowers
    """Share of the action's new words that came from the goal or a result."""


@dataclass(slots=True)
class Overlaps:
    """The Jaccard similarity with each step of the window, and what is new to all of them."""

    action: list[float]
    reply: list[float]
    result: list[float]
    new: list[int]
    """How many shingles of each channel are new."""
    nearest: int | None = None
    """Where in the window the most similar action is."""
    swapped: float = 0.0
    rewritten: float = 0.0
    picked: bool = False
    """The action is on an element of the page that no step in the window has used."""
    source: int | None = None
    """Where in the window the action's new words came from."""
    grounded: float = 0.0
    """Share of the action's new words that were met before, in the goal or a result."""


def ramp(value: float, low: float, high: float) -> float:
    """From 0 at ``low`` to 1 at ``high``."""
    return 0.0 if value <= low else 1.0 if value >= high else (value - low) / (high - low)


def compare(step: ParsedStep, window: Sequence[Fingerprint], known: Shingles) -> Overlaps:
    """``known`` holds the words of the goal, and of a list that may have left the window."""
    shingles = step.shingles
    past = np.frombuffer(b"".join([each.shingles for each in window]), np.uint32)
    theirs = np.frombuffer(b"".join([each.sizes for each in window]), np.uint16).astype(np.intp)
    ends = theirs.cumsum()
    where, which = find(past, shingles) if len(shingles) else (ends[:0], ends[:0])
    shared = np.bincount(ends.searchsorted(where, "right"), minlength=len(ends))
    either = theirs - shared + np.frombuffer(step.packed_sizes * len(window), np.uint16)
    # Jaccard similarity for each step and channel. Two blank texts count as equal.
    alike = ((shared + 1e-9) / (either + 1e-9)).tolist()
    fresh = shingles[np.bincount(which, minlength=len(shingles)) == 0]
    starts = fresh.searchsorted(TAGS).tolist()
    new = [*map(int.__sub__, starts[1:], starts)]
    actions = alike[ACTION::CHANNELS]
    replies = alike[REPLY::CHANNELS] if step.sizes[REPLY] else [0.0] * len(window)
    overlaps = Overlaps(actions, replies, alike[PAIRS::CHANNELS], new)
    if window:
        frames = [each.action_frame for each in window]
        overlaps.nearest = nearest = len(actions) - 1 - actions[::-1].index(max(actions))
        size, before = step.sizes[ACTION], int(theirs[nearest * CHANNELS])
        if step.calls and 10 <= size <= before + 2 and step.action_frame not in frames:
            overlaps.rewritten = ramp(actions[nearest], 0.4, 0.65) * (new[ACTION] <= size / 4)
        if step.calls and 0 < new[ACTION] <= _MOST_LISTED:
            _ground(overlaps, fresh[: new[ACTION]], past, ends, known)
            if ELEMENT in step.arguments:
                picked = of_words([w for w in split(step.arguments) if _ELEMENT.fullmatch(w)], 16)
                overlaps.picked = bool(among(picked, fresh[: new[ACTION]]).any())
            common = int(shared[nearest * CHANNELS])
            added, dropped = step.sizes[ACTION] - common, int(theirs[nearest * CHANNELS]) - common
            overlaps.swapped = min(added, dropped) / max(added, dropped)
    return overlaps


def measure(step: ParsedStep, window: Sequence[Fingerprint], overlaps: Overlaps) -> Novelty:
    sizes, new, nearest, swapped = step.sizes, overlaps.new, overlaps.nearest, overlaps.swapped
    actions, results = overlaps.action, overlaps.result
    new_result = new[PAIRS] / (sizes[PAIRS] or 1)
    result_size = math.log2(1 + sizes[PAIRS])
    if "[image " in step.result:  # An image's placeholder is short, but its content is not.
        result_size = max(result_size, _IMAGE_SIZE)
    fruitless = step.failed or step.empty
    closest = max(actions, default=0.0)
    changed = step.changes and not step.failed and closest < 0.999
    # Tools confirm a change or report a failure in stock words, so repeating those is normal.
    stock_answer = changed or step.failed
    # List work does not excuse getting the same long result again.
    excused = 1 - (not stock_answer) * (1 - new_result) * ramp(result_size, 4, 5.5)
    listed = overlaps.grounded * ramp(swapped, 0, 0.5) * ramp(closest, 0.1, 0.3) * excused
    long_reply = ramp(sizes[REPLY], 8, 24)
    is_new_state = step.result_frame not in [each.result_frame for each in window]
    listed = max(listed, overlaps.picked)
    barren = 0
    if new[RESULT] < NEWS and not changed:
        barren = 1 + sum(1 for _ in takewhile(lambda each: each.news < NEWS, reversed(window)))
    same_frames = sum(
        [
            s.action_frame == step.action_frame and s.result_frame == step.result_frame
            for s in window
        ]
    )
    together = [*map(mul, actions, results)]
    near_repeats = sum([ramp(both, 0.7, 0.95) for both in together if both > 0.7])
    tries = sum([ramp(action, 0.15, 0.6) for action in actions[-RECENT:] if action > 0.15])
    dead_ends = sum([ramp(result, 0.3, 0.8) for result in results[-RECENT:]]) if fruitless else 0
    result_overlap = max(results, default=0.0)
    reread = (not changed) * (1 - new_result) ** 2 * ramp(result_size, 3, 5.5)
    reshuffled = 0.0 if new[RESULT] or result_overlap > 0.95 else reread
    return Novelty(
        new_action=new[ACTION] / (sizes[ACTION] or 1),
        new_reply=new[REPLY] / sizes[REPLY] if sizes[REPLY] else _USUAL_NEW_REPLY,
        new_result=new_result,
        new_words=new[RESULT] / (sizes[RESULT] or 1),
        new_numbers=min(new[NUMBERS], 3),
        action_size=math.log2(1 + sizes[ACTION]),
        reread=reread,
        reshuffled=reshuffled,
        wrote=0.0 if fruitless else ramp(new[ACTION], 0, 6),
        changed=changed,
        swapped=swapped,
        listed=listed,
        action_overlap=closest,
        reply_overlap=max(overlaps.reply, default=0.0),
        result_overlap=result_overlap,
        step_overlap=max(together, default=0.0),
        alike=sum(together),
        near_repeats=near_repeats,
        same_failure=near_repeats * step.failed,
        other_result=1.0 if nearest is None else 1 - results[nearest],
        tries=tries * (1 - listed),
        dead_ends=dead_ends * (1 - listed),
        barren=barren * (1 - listed),
        renumbered=same_frames * (1 - listed),
        long_tries=sum([ramp(action, 0.1, 0.5) for action in actions if action > 0.1])
        * (1 - listed),
        thought_repeat=max(overlaps.reply, default=0.0) * long_reply,
        thought_repeats=sum([ramp(reply, 0.5, 0.9) for reply in overlaps.reply]) * long_reply,
        redone=step.changes * ramp(closest, 0.7, 1),
        edited=is_new_state * ramp(result_overlap, 0.5, 0.8) * ramp(result_size, 3.5, 5),
        confirmed=(not fruitless and closest < 0.999) * step.echo * ramp(sizes[ACTION], 8, 20),
        rewritten=overlaps.rewritten * (1 - listed),
        grounded=overlaps.grounded,
    )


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
