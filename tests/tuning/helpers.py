"""Runs and scores for the tuning tests."""

import json

from loopfuse import Action, Kind, Step, ToolCall
from loopfuse._detection.policy import StepScore
from loopfuse.rules import Severity
from loopfuse.transcripts import Label, Prompt, Run, to_messages
from loopfuse.tuning.scored import ScoredStep

HEALTHY = Label(False)
STUCK = Step(calls=[ToolCall(name="search", arguments={"q": "watch price"}, result="No results")])


def loop(first, last, kind=None):
    return Label(True, kind, ((first, last),))


def read_step(n):
    result = " ".join(f"fact{n}x{word}" for word in range(12))
    return Step(calls=[ToolCall(name="read", arguments={"path": f"file{n}.txt"}, result=result)])


def stuck_run(id, label=None, steps=10, **fields):
    return Run(id, [Prompt("Find the price"), *[STUCK] * steps], label, **fields)


def good_run(id, label=None, steps=6, **fields):
    return Run(id, [Prompt("Read the files"), *map(read_step, range(steps))], label, **fields)


def scored_run(chances, severity=Severity.NONE):
    steps = (
        ScoredStep(step, StepScore(chance, severity, Kind.REPEAT), Action.CONTINUE)
        for step, chance in enumerate(chances, 1)
    )
    return [list(steps)]


def write(path, runs):
    rows = (
        {
            "id": run.id,
            "source": run.source,
            "outcome": run.outcome,
            "label": run.label and {"loop": run.label.loop, "spans": run.label.spans},
            "messages": to_messages(run.events),
        }
        for run in runs
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
