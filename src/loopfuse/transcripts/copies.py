"""Count a step once, although a forked or resumed session's log starts with a copy of it."""

from collections.abc import Sequence
from dataclasses import replace

import xxhash

from loopfuse._values import canonical
from loopfuse.step import Step
from loopfuse.transcripts.model import Prompt, Run

#: A reply id of this length is random. Gateways also give ids like "msg_1", in every session.
_UNIQUE_ID = 20


class SeenSteps:
    """Digests of the steps that were read from session logs so far."""

    def __init__(self) -> None:
        self._digests: set[int] = set()

    def without_copies(self, run: Run, sessions: Sequence[str]) -> Run:
        """The run from its first step that was not read before, with the prompt that it answers.

        ``sessions`` are the ids of the run's session and its ancestors, if the log names them.
        """
        start, copying, prompt = 0, True, ""
        digests: set[int] = set()
        for number, event in enumerate(run.events, 1):
            if isinstance(event, Prompt):
                prompt = event.text
                continue
            own = _digests(event, prompt, sessions)
            copying = copying and not self._digests.isdisjoint(own)
            start = number if copying else start
            digests.update(own)
        self._digests |= digests
        events = run.events[start:]
        if events and isinstance(events[0], Step):
            events = [event for event in run.events[:start] if isinstance(event, Prompt)][
                -1:
            ] + events
        return replace(run, events=events)


def _digests(step: Step, prompt: str, sessions: Sequence[str]) -> list[int]:
    """Results are left out, since a session may be forked before they have come."""
    origins: list[object] = [(session, prompt) for session in sessions]
    if step.id and len(step.id) >= _UNIQUE_ID:
        origins.append(step.id)
    elif step.id and step.time:
        origins.append((step.id, step.time))
    calls = [(call.id, call.name, call.arguments) for call in step.calls]
    content = xxhash.xxh3_64_intdigest(canonical([step.text, calls]).encode(errors="replace"))
    return [xxhash.xxh3_64_intdigest(ascii(origin).encode(), content) for origin in origins]
