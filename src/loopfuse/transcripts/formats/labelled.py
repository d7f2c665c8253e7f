"""A message list, a request body, or loopfuse's own format: a run with its id and label."""

from dataclasses import replace

from loopfuse._values import Fields, fields, flag, items, name_of
from loopfuse.errors import InputError
from loopfuse.transcripts.model import Label, Run

_LISTS = ("messages", "contents", "input")
#: Where logs and traces keep a request or a graph's state. The output repeats the input.
_HOLDERS = ("output", "outputs", "values", "request", "body", "input", "inputs")


def find_messages(record: Fields) -> list[object] | None:
    for holder in (record, *(fields(record.get(key)) for key in _HOLDERS)):
        for key in _LISTS:
            if isinstance(messages := holder.get(key), list):
                return messages
    if "messages" in record:
        raise InputError('"messages" is not a list')
    return None


def has_messages(record: Fields) -> bool:
    return any(key in record for key in _LISTS)


def with_metadata(run: Run, record: Fields, default_id: str) -> Run:
    """The run with the id, outcome, source and task that its record gives, and no label."""
    outcome = name_of(record.get("outcome")) or run.outcome
    return Run(
        name_of(record.get("id")) or name_of(run.id) or default_id,
        run.events,
        outcome=outcome and outcome.strip().lower(),
        source=name_of(record.get("source")) or run.source,
        task_id=name_of(record.get("task_id")) or run.task_id,
    )


def with_label(run: Run, raw: object) -> Run:
    """The run with this label, a dict, a flag or a `Label`. Raises `InputError` if malformed."""
    if raw is None:
        return run
    label = fields(raw)
    loop = flag(label.get("loop") if label else raw)
    if loop is None:
        raise InputError('the label must be like {"loop": true, "spans": [[2, 7]]}, or null')
    spans = label.get("spans") or []
    pairs = [items(span) for span in (spans if isinstance(spans, list | tuple) else [None])]
    if not all(len(pair) == 2 and all(map(_is_step, pair)) for pair in pairs):
        raise InputError("the label's spans must be pairs of step numbers, like [[2, 7]]")
    found = tuple((int(first), int(last)) for first, last in pairs)
    steps = len(run.steps)
    for first, last in found:
        if not 1 <= first <= last <= steps:
            raise InputError(f"the label's span {first}-{last} is not within steps 1-{steps}")
    kind = name_of(label.get("kind"))
    return replace(run, label=Label(loop, kind and kind.strip().lower(), found))


def _is_step(value: object) -> bool:
    text = name_of(value) or ""
    return len(text) < 10 and (text.isdecimal() or (isinstance(value, float) and value % 1 == 0))
