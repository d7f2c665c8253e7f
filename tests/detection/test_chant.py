import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import Step
from loopfuse._detection.chant import ChantWatch, may_chant

PARAGRAPH = (
    "To settle this I need to look at the configuration again, since the value that it holds "
    "decides which branch is taken, and without that I cannot say why the build is failing. "
)
CHANTS = [
    "I will fix it now. " * 40,
    "Let me think.\n" * 60,
    "我需要再检查一下" * 40,
    "다시 확인하겠습니다. " * 30,
    "もう一度確認します。" * 30,
    "the " * 300,
    "<think>" + "Wait, let me check again. " * 100,
    "मैं फिर से जाँच करूँगा। " * 40,
    "!" * 5000,
    "Here is my analysis of the failure. " + PARAGRAPH * 20,
    "Wait, that is wrong. Let me try again. Actually, it is right. " * 20,
]
NOT_CHANTS = [
    "| name | value |\n" + "| none | none |\n" * 100,
    "```python\n" + "print('hello world')\n" * 100 + "```",
    "- to be decided later\n" * 100,
    "".join(f"{n}. Check the item and sign it off.\n" for n in range(100)),
    "".join(f"Store {n} sold {n * 7} units in the last week. " for n in range(100)),
    "=" * 2000,
    "Labels: " + "negative, " * 40,
    "CAG" * 120,
    "ㅋ" * 110,
    "[" + "0, " * 1000 + "]",
    "values: " + "0.0 " * 1000,
    "I will fix it now. " * 4,
]


@pytest.mark.parametrize("text", CHANTS)
def test_a_chant_stops_at_once(detector, text):
    verdict = detector.session().observe(Step(text=text))
    assert (verdict.action, verdict.kind) == ("stop", "chant")


@pytest.mark.parametrize("text", NOT_CHANTS)
def test_tables_code_and_lists_are_no_chants(detector, text):
    assert detector.session().observe(Step(text=text)).action == "continue"


@given(st.sampled_from(CHANTS + NOT_CHANTS), st.integers(1, 200))
def test_the_size_of_the_pieces_does_not_matter(text, size):
    watch = ChantWatch()
    found = [watch.add(text[at : at + size]) for at in range(0, len(text), size)]
    assert found[-1] == (may_chant(text) and ChantWatch().add(text)) == (text in CHANTS)


def test_a_stream_is_cut_off_early(detector):
    stream = detector.session().stream()
    actions = [stream.add("I will fix it now. ").action for _ in range(200)]
    assert actions.index("stop") < 30


def test_a_person_may_ask_for_one(detector):
    session = detector.session(goal="Write 'I will be on time' 100 times")
    assert session.observe(Step(text="I will be on time. " * 100)).action == "continue"
