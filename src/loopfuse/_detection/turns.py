"""Turns: which user messages a person wrote, and the goal that such a message sets."""

from loopfuse._detection import asked, shingles
from loopfuse._detection.masks import mask
from loopfuse._detection.state import DetectionState
from loopfuse._detection.text import bounded, digest, excerpt, split
from loopfuse._values.nudges import is_nudge

#: How many user messages are remembered, in order to recognise a repeated one.
REMEMBERED = 8
#: A person needs at least this long to read a reply and send the same words again.
_QUICK_SECONDS = 15
_PEOPLE = frozenset({"user", "human", "customer"})
_GOAL_CHARS = 300
_GOAL_WORDS = 768
#: In bytes: "the" and "with" say nothing of a topic, while two Chinese characters do.
_TOPIC_WORD = 5
#: A message of fewer words ("yes, go on") continues the goal before it.
_SHORTEST_GOAL = 4


def key_of(text: str) -> int:
    return digest(b" ".join(split(mask(bounded(text)))).decode())


def is_human(state: DetectionState, text: str, time: float | None, speaker: str | None) -> bool:
    """Remember a user message, and say whether a person wrote it rather than a program."""
    running, key = state.running, key_of(text)
    repeated = key in running.heard
    if not repeated:
        running.heard.append(key)
        del running.heard[1:-REMEMBERED]
    text = text.strip()
    if not text or is_nudge(text):
        return False
    if running.among_agents and speaker and speaker.lower() not in _PEOPLE:
        return False
    if not repeated:
        return True
    if time is not None and running.last_time is not None:
        return time - running.last_time >= _QUICK_SECONDS
    # Without times, go by form: programs repeat a command, people their request or a question.
    return key == running.heard[0] or text.endswith(("?", "？"))


def start_turn(state: DetectionState, goal: str | None) -> None:
    """Clear the window, and take the goal if there is one."""
    if goal:
        text = bounded(goal)
        times_asked = asked.times_asked(excerpt(text, 2 * _GOAL_CHARS))
        if len(words := split(text)) < _SHORTEST_GOAL:
            text = f"{state.goal.text} {text}"
            words = split(text)
        topic = [word for word in words if len(word) >= _TOPIC_WORD]
        # "Now delete them all" refers to a list that the turn before has just produced.
        lists = [step.result_words() for step in state.window[-4:]]
        state.update_goal(
            text=excerpt(text, _GOAL_CHARS),
            times_asked=times_asked,
            words=shingles.of_words(words, _GOAL_WORDS).tobytes(),
            topic=shingles.of_words(topic, _GOAL_WORDS).tobytes(),
            listed=max(lists, key=len, default=state.known_words[:_GOAL_WORDS]).tobytes(),
            vector=b"",
        )
    state.clear()
