from hypothesis import given, settings
from hypothesis import strategies as st

from loopfuse import Step
from loopfuse._detection.pipeline import Pipeline
from loopfuse._detection.state import DetectionState
from loopfuse._detection.turns import hear, set_goal
from loopfuse.config import Config
from tests.detection.steps import call

words = st.sampled_from(["price", "cost", "가격", "watch", "error", "ok", "42", "running"])
texts = st.lists(words, max_size=4).map(" ".join)
steps = st.builds(call, words, texts, texts, texts) | st.builds(Step, text=texts)


@settings(max_examples=15)
@given(st.lists(steps | texts, min_size=20, max_size=40))
def test_workers_that_take_turns_judge_like_one(detector, events):
    judge = Pipeline(Config(loops={"window": 8}), detector.encoder).judge
    alone, workers = DetectionState(), [DetectionState(), DetectionState()]
    for number, event in enumerate(events, 1):
        own, other = workers[number % 2], workers[1 - number % 2]
        if isinstance(event, str):
            for state in (alone, own):
                if hear(state, event, number, None, None, stopped=False):
                    set_goal(state, event)
                if "42" in event:
                    state.clear()
        else:
            assert judge(own, event, number, None) == judge(alone, event, number, None)
        other.apply(own.changes())
    restored = DetectionState()
    restored.apply(alone.dump())
    probe = call("price", "watch cost", "error")
    found = [judge(state, probe, 99, None) for state in (alone, restored, *workers)]
    assert found == found[:1] * 4
