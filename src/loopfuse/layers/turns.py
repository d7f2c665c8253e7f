"""Tell a person's message from one that a harness or another agent sent."""

from loopfuse.layers.masks import mask
from loopfuse.layers.text import bounded, digest, split
from loopfuse.verdict import MARK

#: User messages remembered, to know a repeat.
REMEMBERED = 8
#: A person needs at least this long to read a reply and send the same words again.
_QUICK_SECONDS = 15
_PEOPLE = frozenset({"user", "human", "customer"})


def key_of(text: str) -> int:
    return digest(b" ".join(split(mask(bounded(text)))).decode())


def is_human(
    text: str,
    *,
    repeated: bool,
    is_goal: bool,
    pause: float | None,
    speaker: str | None,
    among_agents: bool,
) -> bool:
    """``pause`` is the time since the last step, and ``among_agents`` that replies are named."""
    text = text.strip()
    if not text or text.startswith(MARK):
        return False
    if among_agents and speaker and speaker.lower() not in _PEOPLE:
        return False
    if not repeated:
        return True
    if pause is not None:
        return pause >= _QUICK_SECONDS
    # With no clock, go by form: harnesses prod, while people ask their question again.
    return is_goal or text.endswith(("?", "？"))
