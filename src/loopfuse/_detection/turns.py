"""Take in a user message: how new it is, who may have written it, and whether it starts a turn."""

import re

import msgspec
import numpy as np

from loopfuse._detection import asked, shingles
from loopfuse._detection.fingerprint import Fingerprint, figures_in, parse
from loopfuse._detection.masks import mask
from loopfuse._detection.messages import NEW, Author, Message
from loopfuse._detection.state import DetectionState, Input
from loopfuse._detection.text import bounded, digest, excerpt, split
from loopfuse.step import ToolCall

#: How many user messages are remembered by their hash.
_REMEMBERED = 32
#: Seconds after a reply. A person needs the first to react, and more to type a message again.
_PAUSE, _LONG_PAUSE, _INSTANT = 4, 60, 1
#: Messages of this many words that share this much wording are filled-in templates.
_TEMPLATE_WORDS, _TEMPLATE_OVERLAP = 30, 0.25
#: The figures in a message count only if this share of its wording is new too.
_FRESH = 0.2
_MOST_PAIRS = 256
_PEOPLE = frozenset({"user", "human", "customer"})
_DIGITS = re.compile(r"\d+")
_GOAL_CHARS = 300
_GOAL_WORDS = 768
#: In bytes: "the" and "with" say nothing of a topic, while two Chinese characters do.
_TOPIC_WORD = 5
#: A message of fewer words ("yes, go on") continues the goal before it.
_SHORTEST_GOAL = 4


def from_another_agent(state: DetectionState, speaker: str | None) -> bool:
    return bool(state.running.among_agents and speaker and speaker.lower() not in _PEOPLE)


def hear(
    state: DetectionState,
    text: str,
    number: int,
    time: float | None,
    speaker: str | None,
    *,
    stopped: bool,
) -> bool:
    """Note a message that follows step ``number``. Returns whether it asks for something new."""
    running, text = state.running, bounded(text)
    words = split(_DIGITS.sub("0", mask(text)))
    key, pairs = digest(b" ".join(words).decode()), shingles.of_pairs(words, _MOST_PAIRS)
    repeated = key in running.heard
    new, overlap = (0.0, 1.0) if repeated else _novelty(pairs, state)
    if not repeated:
        running.heard.append(key)
        del running.heard[1:-_REMEMBERED]

    follows_reply = bool(state.window) and state.window[-1].is_reply
    templated = len(words) >= _TEMPLATE_WORDS and overlap >= _TEMPLATE_OVERLAP
    pause = None if time is None or running.last_time is None else time - running.last_time
    if from_another_agent(state, speaker) or not (follows_reply or stopped or not state.window):
        author = Author.PROGRAM  # The agent was not waiting for a person.
    elif pause is not None and pause >= min(_PAUSE + len(words) / 2 * (new < NEW), _LONG_PAUSE):
        author = Author.PERSON
    elif templated or (pause is not None and pause < _INSTANT and new < NEW):
        author = Author.PROGRAM
    elif pause is None and repeated and (key == running.heard[0] or text.endswith(("?", "？"))):
        author = Author.PERSON  # Programs repeat a command, and people their request or question.
    else:
        author = Author.UNKNOWN

    # The same words again start a turn only after a pause, and a long one if they hold a number.
    counts = _DIGITS.search(text) is not None
    asks_again = author is Author.PERSON and pause is not None and pause >= _LONG_PAUSE * counts
    asks = asks_again or (new >= NEW and not templated)

    if earlier := running.unanswered:  # Several messages in a row are one input.
        new, author = max(new, earlier.new), max(author, earlier.author)
    figures = figures_in(text, number) if new >= _FRESH and not templated else []
    is_output = follows_reply and templated and author is Author.PROGRAM
    running.message = Message(new, overlap, author, is_output, follows_reply, figures=figures)
    call = ToolCall(name="", result=text)
    as_result = Fingerprint.of(parse("", [call], (), running.noise, number), number, time)
    state.remember_input(Input(as_result, pairs.tobytes()))
    return asks and not from_another_agent(state, speaker)


def _novelty(pairs: shingles.Shingles, state: DetectionState) -> tuple[float, float]:
    """The share of the pairs that recent messages lack, and the highest Jaccard similarity."""
    known, overlap = np.zeros(len(pairs), bool), 0.0
    for earlier in state.inputs:
        theirs = np.frombuffer(earlier.pairs, np.uint32)
        shared = shingles.among(pairs, theirs)
        known |= shared
        count = int(np.count_nonzero(shared))
        overlap = max(overlap, count / (len(pairs) + len(theirs) - count or 1))
    return 1 - int(np.count_nonzero(known)) / (len(pairs) or 1), overlap


def set_goal(state: DetectionState, goal: str) -> None:
    """Take what a turn asks for, and start counting its waits and repeats afresh."""
    text = bounded(goal)
    request = excerpt(text, 2 * _GOAL_CHARS)
    if len(words := split(text)) < _SHORTEST_GOAL:
        text = f"{state.goal.text} {text}"
        words = split(text)
    topic = [word for word in words if len(word) >= _TOPIC_WORD]
    # "Now delete them all" refers to a list that the turn before has just produced.
    lists = [step.result_words() for step in state.window[-4:]]
    state.update_goal(
        text=excerpt(text, _GOAL_CHARS),
        times_asked=asked.times_asked(request),
        seconds_asked=asked.seconds_asked(request) or state.goal.seconds_asked,
        largest_count=asked.largest_count(request),
        words=shingles.of_words(words + asked.ranges(request), 2 * _GOAL_WORDS).tobytes(),
        topic=shingles.of_words(topic, _GOAL_WORDS).tobytes(),
        listed=max(lists, key=len, default=state.known_words[:_GOAL_WORDS]).tobytes(),
        vector=b"",
    )
    fresh = type(state.running)()
    state.running = msgspec.structs.replace(
        state.running, wait=fresh.wait, drift=fresh.drift, excused=0
    )
