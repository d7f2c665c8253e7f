"""Steps whose form shows progress or repetition, of kinds that few labelled runs have."""

from collections.abc import Sequence

from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.measurement import Measurement
from loopfuse._detection.semantic import Semantic, is_prose

#: The chance of a step that is progress, and the least of one that is, or may be, a repeat.
PROGRESS, _REPEAT, _LIKELY_REPEAT = 0.2, 0.92, 0.82
#: The tone of a text that is mostly thanks, acknowledgement or announcement.
_IDLE = 0.62


def moves_in_frame(measured: Measurement) -> bool:
    """The step is a stock speech, or a hand-off, around figures that are new."""
    step, talk = measured.step, measured.dialogue
    if not step.calls:
        return bool(talk.figures_moved)
    is_frame = measured.repeats.same_step and len(measured.parsed.result) < 100
    return bool(is_frame and talk.new_figures and not (step.failed or step.empty))


def progress(measured: Measurement, window: Sequence[Fingerprint]) -> str:
    """Why the step is progress, however much wording it repeats; nothing if that is not plain."""
    repeats, new, failed = measured.repeats, measured.novelty, measured.step.failed
    if moves_in_frame(measured):
        return "its figures are new"
    if repeats.result_moved and new.edited > 0.9 and not failed:
        return "something in its result has changed"
    if repeats.same_action and not (failed or measured.step.empty or measured.parsed.unanswered):
        tries = [each for each in window if each.action == measured.step.action]
        if tries and all(each.failed for each in tries) and not repeats.same_gist:
            return "a call that always failed has worked"
    if new.listed > 0.9 and not (repeats.same_action or failed):
        return "it takes the next item of a list"
    return ""


def least_chance(measured: Measurement) -> float:
    return _REPEAT if is_repeat(measured) else _LIKELY_REPEAT * is_likely_repeat(measured)


def is_repeat(measured: Measurement) -> bool:
    """Whether the step goes round a cycle, or gets the same answer in new words."""
    repeats, meaning = measured.repeats, measured.semantic or Semantic()
    if repeats.cycle_length >= 3 and repeats.occurrence >= 2:
        return True
    if not measured.step.calls:  # The user has said the same again, too.
        return measured.dialogue.message_overlap >= 0.6 and meaning.closeness >= 1.1
    return _is_asked_again(measured, meaning) and meaning.same_answer >= 1


def is_likely_repeat(measured: Measurement) -> bool:
    """Patterns that healthy work has now and then, so they are no ground for a stop."""
    repeats, new, meaning = measured.repeats, measured.novelty, measured.semantic or Semantic()
    # Two programs acknowledge each other.
    if meaning.idle_message >= _IDLE and (meaning.idle >= _IDLE or meaning.idle_action >= _IDLE):
        return True
    if not measured.step.calls:  # Thanks, apologies or promises follow one another.
        is_empty = meaning.idle >= _IDLE and len(measured.step.figures) < 2
        return is_empty and meaning.closeness >= 0.45 and measured.counters.tool_streak > 1
    # The same is asked in new words, and leads to the same dead end.
    is_dead_end = measured.counters.fruitless_streak >= 2 and new.result_overlap >= 0.7
    if is_dead_end and meaning.closeness >= 0.9 and new.listed < 0.3 and not new.renumbered:
        return True
    # The answers are alike, but they may be new items of one kind.
    least = 0.5 if repeats.same_action >= 2 else 0.85
    if _is_asked_again(measured, meaning) and meaning.same_answer >= least:
        return True
    if measured.counters.tool_streak < 4 or new.new_numbers:
        return False
    # A list or a plan is rewritten, with no other work in between.
    if (new.rewritten >= 0.5 or new.redone > 0.9) and meaning.closeness >= 1.35:
        return True
    # Calls change nothing and tell nothing: thoughts about the next step, or idle commands.
    if new.barren < 4 or new.changed or repeats.same_action or new.grounded >= 0.5:
        return False
    is_silent = new.barren >= 6 and repeats.same_frame >= 1 and measured.parsed.echo < 0.45
    return meaning.idle_action > 0.4 or is_silent


def _is_asked_again(measured: Measurement, meaning: Semantic) -> bool:
    """Whether a question was put before, and the answer shares little wording with any other."""
    new = measured.novelty
    is_close = meaning.closeness >= 1 and meaning.close_tries >= 1.5
    return (
        is_close and new.result_overlap < 0.35 and not new.changed and is_prose(measured.step.tried)
    )
