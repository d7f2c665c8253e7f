"""The hash chain: exact repeats and cycles of action and result."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from loopfuse._detection.fingerprint import Call, Fingerprint
from loopfuse._detection.scorer import Lowers, Raises


class Repeats(NamedTuple):
    same_action: Raises
    """Earlier steps in the window with this action."""
    same_result: Raises
    same_gist: Raises
    """Earlier steps with this result, apart from what echoes the arguments."""
    same_step: Raises
    """Earlier steps with this action and this result."""
    result_moved: Lowers
    """1 if this action was tried before and has never given this result."""
    cycle_length: Raises
    """Steps in a row, ending here, that each repeat the step one period before."""
    occurrence: Raises
    """Which occurrence of this action and result this is, with no progress between."""
    rechecked: Lowers
    """1 for a repeat that did not fail and follows something new, as a check follows an edit."""
    same_frame: Raises
    """Earlier steps whose result differs from this one in its numbers at most."""


def measure(step: Fingerprint, window: Sequence[Fingerprint]) -> tuple[Repeats, int]:
    """The signals, and the steps since this action last gave this result (0 if it never has)."""
    actions = results = gists = frames = 0
    repeats = []
    for at, earlier in enumerate(window):
        action, result = earlier.action == step.action, earlier.result == step.result
        actions += action
        results += result
        gists += earlier.gist == step.gist
        frames += earlier.result_frame == step.result_frame
        if action and result:
            repeats.append(at)
    if not repeats:
        return Repeats(actions, results, gists, 0, actions > 0, 0, 1, 0, frames), 0
    states = [(each.action, each.result) for each in (*window, step)]
    cycle = max(_cycle_length(states, len(window) - at) for at in repeats[-4:])
    occurrence = _occurrence(step, window, states)
    rechecked = occurrence == 1 and not step.failed
    chain = Repeats(actions, results, gists, len(repeats), 0, cycle, occurrence, rechecked, frames)
    return chain, len(window) - repeats[-1]


def _cycle_length(states: list[tuple[int, int]], period: int) -> int:
    at = len(states) - 1
    while at >= period and states[at] == states[at - period]:
        at -= 1
    return len(states) - 1 - at


def _occurrence(
    step: Fingerprint, window: Sequence[Fingerprint], states: list[tuple[int, int]]
) -> int:
    """Count this step's repeats back to the last possible progress.

    That is a unique step that worked. For a call that works, a new user message is progress too.
    """
    restarts = bool(step.calls) and not step.failed
    if restarts and step.prompted:
        return 1
    counts = Counter(states)
    occurrence = 1
    for earlier, state in zip(reversed(window), reversed(states[:-1]), strict=True):
        if state == states[-1]:
            occurrence += 1
        elif counts[state] == 1 and not earlier.failed and (earlier.calls or not step.calls):
            break
        if restarts and earlier.prompted:
            break
    return occurrence


def known_result(action: int, window: Sequence[Fingerprint]) -> list[tuple[int, Call]]:
    """A call's earlier uses with their step numbers, if running it again could tell nothing new.

    That is so if it kept giving one result, and no other call has done anything new since.
    """
    uses = [(at, call) for at, each in enumerate(window) for call in each.calls]
    own = [(at, call) for at, call in uses if action in (call.action, call.loose)]
    if not own:
        return []
    last, latest = own[-1]
    before = {(call.loose, call.result) for at, call in uses if at < last}
    for at, call in uses:
        if at >= last and (call.loose, call.result) not in before and not window[at].failed:
            return []
    # A call whose answer has varied may vary again.
    if any(call.result != latest.result for _, call in own[-3:]):
        return []
    return list(
        {window[at].number: call for at, call in own if call.result == latest.result}.items()
    )
