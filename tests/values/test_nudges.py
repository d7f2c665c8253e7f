import json

import pytest

from loopfuse import Config, Detector, Step, ToolCall
from loopfuse._detection.fingerprint import parse
from loopfuse._detection.noise import Noise
from loopfuse._values.nudges import without_nudge
from loopfuse.transcripts import read_messages

NUDGE = """[loopfuse] Don't call "search" again, or C:\\ {it}."""
FORMS = [
    "INFO [loopfuse] started\n{}",
    "[loopfuse] started\n{}",
    "log\n[loopfuse] {}",
    "log\n\n[loopfuse] started\n{}",
    '{{"log": "[loopfuse] {}"}}',
    '{{"rows": [{{"loopfuse": "[loopfuse] {}"}}]}}',
]
WORDS = "ash birch cedar elm fir hazel larch maple oak pine rowan yew".split()


@pytest.mark.parametrize("form", FORMS)
def test_the_marker_in_data_hides_nothing(play, form):
    texts = [form.format(f"{word} {word}s") for word in WORDS]
    assert [without_nudge(text) for text in texts] == texts
    assert "stop" not in play(ToolCall(name="tail", result=text) for text in texts[:1] + texts)
    assert len({parse(text, [], [], Noise(), 1).gist for text in texts}) == len(texts)


@pytest.mark.parametrize(
    "write", [str, json.dumps, lambda value: json.dumps(value, indent=2, sort_keys=True)]
)
@pytest.mark.parametrize("result", [{"hits": []}, {"total": 0}, {"a": 1, "z": "[loopfuse] x"}])
def test_a_nudge_in_a_dict_is_no_part_of_it(write, result):
    assert without_nudge(write({**result, "loopfuse": NUDGE})) == write(result)


@pytest.mark.parametrize(
    ("plain", "nudged"),
    [
        ("INFO [loopfuse] up", f"INFO [loopfuse] up\n\n{NUDGE}"),
        ("", f"\n\n{NUDGE}"),
        ("x", f"x\n\n{NUDGE}{' and so on' * 500}"),
        ({}, {"loopfuse": NUDGE}),
        ({"z": 1}, {"z": 1, "loopfuse": NUDGE}),
    ],
)
def test_a_nudged_result_is_the_same_result(plain, nudged):
    a, b = (
        parse("", [ToolCall(name="t", result=each)], [], Noise(), 1) for each in (plain, nudged)
    )
    assert a.calls == b.calls


def test_only_our_own_text_part_is_dropped():
    parts = [{"type": "text", "text": text} for text in ("a", "[loopfuse] up\nb", NUDGE)]
    call = {"id": "1", "function": {"name": "tail", "arguments": "{}"}}
    (step,) = read_messages(
        [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": parts},
        ]
    )
    assert step.calls[0].result == "a\n[loopfuse] up\nb"


def test_a_message_is_one_line():
    session = Detector(
        Config(semantic=False, messages={"nudge_repeat": "No.\nTry more."})
    ).session()
    verdicts = [session.observe(Step(calls=[ToolCall(name="t", result="x")])) for _ in range(4)]
    assert "[loopfuse] No. Try more." in [verdict.message for verdict in verdicts]
