"""What moves in a conversation: the figures in a reply, the speaker's own words, the user's."""

from collections.abc import Sequence
from typing import NamedTuple

from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.messages import Message
from loopfuse._detection.novelty import Overlaps
from loopfuse._detection.scorer import Lowers, Raises


class Dialogue(NamedTuple):
    new_figures: Lowers
    """Numbers and codes in the reply that no reply in the window had."""
    figures_moved: Lowers
    """1 if the speaker has given figures before, and never this set of them."""
    own_overlap: Raises
    """The most wording shared with one of the speaker's own replies, unless the figures moved."""
    own_repeats: Raises
    """How often the speaker has taken this action before."""
    new_message: Lowers
    """How new the user message just before this step is; 0 if there was none."""
    message_overlap: Raises
    """The most wording that it shares with an earlier one."""


def measure(
    step: Fingerprint, window: Sequence[Fingerprint], overlaps: Overlaps, message: Message | None
) -> Dialogue:
    """``message`` is the user message just before the step, if there is one."""
    own = [at for at, each in enumerate(window) if each.speaker == step.speaker]
    new_figures = moved = 0
    if step.figures:
        known = {figure for each in window for figure in each.figures}
        # A number next to a known one is probably a counter.
        new_figures = sum([known.isdisjoint((n - 1, n, n + 1)) for n in step.figures])
        before = [window[at].figures for at in own]
        moved = any(before) and step.figures not in before
    overlap = 0.0 if moved else max([overlaps.reply[at] for at in own], default=0.0)
    repeats = sum([window[at].action == step.action for at in own])
    new, again = (message.new, message.overlap) if message else (0.0, 0.0)
    return Dialogue(min(new_figures, 3), moved, overlap, repeats, new, again)
