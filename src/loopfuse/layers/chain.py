"""Exact repeats and cycles of action and result."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from loopfuse.layers.fingerprint import Call, Print


class Chain(NamedTuple):
    same_action: float
    """Earlier steps in the window with this action."""
    same_result: float
    same_gist: float
    """Earlier steps with this result, apart from what echoes the arguments."""
    same_step: float
    """Earlier steps with this action and this result."""
    result_moved: float
    """1 if this action was tried before and has never given this result."""
    cycle_length: float
    """Steps in a row, ending here, that each repeat the step one period before."""
    occurrence: float
    """Which occurrence of this action and result this is, with no progress between."""
    rechecked: float
    """1 for a repeat that did not fail and follows something new, as a check follows an edit."""


def measure(step: Print, window: Sequence[Print]) -> tuple[Chain, int]:
    """The signals, and the steps since this action last gave this result (0 if it never has)."""
    actions = results = gists = 0
    repeats = []
    for at, earlier in enumerate(window):
        action, result = earlier.action == step.action, earlier.result == step.result
        actions += action
        results += result
        gists += earlier.gist == step.gist
        if action and result:
            repeats.append(at)
    if not repeats:
        return Chain(actions, results, gists, 0, actions > 0, 0, 1, 0), 0
    states = [(each.action, each.result) for each in (*window, step)]
    cycle = max(_cycle_length(states, len(window) - at) for at in repeats[-4:])
    occurrence = _occurrence(step, window, states)
    rechecked = occurrence == 1 and not step.failed
    chain = Chain(actions, results, gists, len(repeats), 0, cycle, occurrence, rechecked)
    return chain, len(window) - repeats[-1]


def _cycle_length(states: list[tuple[int, int]], period: int) -> int:
    at = len(states) - 1
    while at >= period and states[at] == states[at - period]:
        at -= 1
    return len(states) - 1 - at


def _occurrence(step: Print, window: Sequence[Print], states: list[tuple[int, int]]) -> int:
    """Count back to the last step that may have been progress: one of a kind, and no failure."""
    counts = Counter(states)
    occurrence = 1
    for earlier, state in zip(reversed(window), reversed(states[:-1]), strict=True):
        if state == states[-1]:
            occurrence += 1
        elif counts[state] == 1 and not earlier.failed and (earlier.calls or not step.calls):
            break
    return occurrence


def answer_known(action: int, window: Sequence[Print]) -> list[tuple[int, Call]]:
    """The steps in which a call gave one and the same result, if nothing new was done since."""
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
