"""The semantic layer, on the real model."""

import json

import numpy as np
import pytest

from loopfuse import Config, Detector, Step
from loopfuse._detection.probes import PROBES_FILE, Probes, fit_probes
from loopfuse._detection.semantic import TOKENS_PER_STEP
from loopfuse.embedding.index import RollingIndex
from tests.detection.steps import call, first, flags, play

GOAL = "Find the price of the Orbit 3 smartwatch"
QUERIES = [
    "Orbit 3 smartwatch price",
    "how much does the Orbit 3 watch cost",
    "Orbit 3 스마트워치 가격",
    "retail cost of Orbit 3 wearable",
    "Orbit 3 智能手表 价格",
    "Orbit 3 スマートウォッチ 値段",
    "what do shops charge for the Orbit 3",
    "Orbit 3 list price in dollars",
    "cheapest offer for Orbit 3",
    "Orbit 3 price today",
]
REWORDED = [call("search", {"q": q}, f'No results for "{q}".') for q in QUERIES]
WANDERING = [
    call("search", {"q": q}, found, thought)
    for thought, q, found in [
        ("Clocks are interesting.", "history of sundials", "Egyptians used shadow clocks."),
        ("Egypt, then.", "building the pyramids", "Blocks were dragged over wet sand."),
        ("Sand has its uses.", "how glass is blown", "A gather is inflated through a pipe."),
        ("Venice is known for that.", "Murano island ferries", "Line 4.1 leaves every hour."),
        ("One gets hungry there.", "best risotto recipe", "Toast the rice, add hot stock."),
        ("Rice needs water.", "terraced paddy farming", "Terraces hold monsoon rain."),
        ("Storms fascinate me.", "why lightning forks", "Leaders branch through the air."),
        ("Kites attract it.", "kite festivals", "Weifang hosts one each April."),
        ("Birds fly better.", "albatross wingspan", "Up to three and a half metres."),
        ("Sailors told tales.", "sea shanty lyrics", "Songs kept time for hauling."),
        ("Music next.", "learning the accordion", "Begin with bellows control."),
        ("Dancing goes with it.", "polka basic steps", "Hop, step, close, step."),
        ("Shoes wear out.", "resoling leather boots", "A welted sole can be replaced."),
        ("Cows give leather.", "alpine cheese making", "Curd is heated in copper vats."),
    ]
]


class Counting:
    """The real encoder, with its use counted."""

    def __init__(self, encoder):
        self._encoder, self.tokens = encoder, 0

    def __getattr__(self, name):
        return getattr(self._encoder, name)

    def embed_tokens(self, ids):
        self.tokens += len(ids)
        return self._encoder.embed_tokens(ids)


def test_a_retry_in_other_words_and_languages_is_caught(detector):
    more = ["what is the Orbit 3 sold for", "Orbit 3 purchase price"]
    steps = REWORDED + [call("search", {"q": q}, f'No results for "{q}".') for q in more]
    verdicts = play(detector, steps, GOAL)
    assert flags(verdicts)[0].kind == "reworded"
    assert first(verdicts, "nudge") <= 6
    assert first(verdicts, "stop") <= 12


def test_cosines_in_a_verdict_are_true_cosines(detector):
    verdict = flags(play(detector, REWORDED, GOAL))[0]
    measured = [match for match in verdict.evidence if match.cosine is not None]
    assert measured
    for match in measured:
        true = detector.similarity(QUERIES[verdict.step - 1], QUERIES[match.step - 1])
        assert match.cosine == pytest.approx(true, abs=1e-4)


def test_batch_work_is_close_in_meaning_and_left_alone(detector):
    files = [f"src/{name}.py" for name in "abcdefghijklmnopqrstuvwxyz"]
    steps = [call("list", "src", " ".join(files))]
    steps += [call("replace", {"path": path, "old": "log", "new": "obs"}, "ok") for path in files]
    assert not flags(play(detector, steps, "Replace the logger in every module"))


def test_changes_that_succeed_in_silence_are_progress(detector):
    names = "plans notes drafts icons guides designs tests builds logs keys fonts maps".split()
    steps = [call("bash", f"mkdir -p project/{name}", "") for name in names]
    assert not flags(play(detector, steps, "Set up folders for a new project as you see fit"))


def test_no_step_embeds_more_than_its_tokens(detector):
    encoder = Counting(detector.encoder)
    config = Config(loops={"stop": False})
    session = Detector(config, embedder=encoder).session(goal="Describe the plan. " * 500)
    spent = []
    for n in range(30):
        text = " ".join(f"point {n * k} of the plan" for k in range(3000))
        before = encoder.tokens
        session.observe(Step(text=text) if n % 3 else call("note", text, "error", text))
        spent.append(encoder.tokens - before)
    assert 0 < max(spent) <= TOKENS_PER_STEP


def test_cached_vectors_change_no_verdict(detector):
    encoder = Counting(detector.encoder)
    fresh = Detector(embedder=encoder)
    cold = play(fresh, REWORDED, GOAL)
    spent = encoder.tokens
    assert play(fresh, REWORDED, GOAL) == cold
    assert encoder.tokens == spent > 0


def test_exact_repeats_embed_only_their_short_result_and_that_once(detector):
    encoder = Counting(detector.encoder)
    assert first(play(Detector(embedder=encoder), REWORDED[:1] * 6, GOAL), "stop")
    assert encoder.tokens == len(encoder.tokenize(REWORDED[0].calls[0].result))


def test_drift_is_only_nudged_by_default(detector):
    assert {(v.action, v.kind) for v in flags(play(detector, WANDERING, GOAL))} == {
        ("nudge", "drift")
    }


def test_drift_is_stopped_under_strict(strict):
    verdicts = play(strict, WANDERING, GOAL)
    assert (verdicts[-1].action, verdicts[-1].kind) == ("stop", "drift")


def test_without_a_goal_nothing_drifts(detector):
    assert not flags(play(detector, WANDERING))


def test_the_shipped_probes_are_those_of_the_examples(detector):
    shipped = json.loads(PROBES_FILE.read_bytes())[detector.encoder.id]
    for ours, fitted in zip(shipped, fit_probes(detector.encoder), strict=True):
        assert np.corrcoef(ours, fitted)[0, 1] > 0.98


@pytest.mark.parametrize(
    ("idle", "substance"),
    [
        ("Thanks again, it was a pleasure!", "The valve leaks because its seal is too small."),
        ("정말 감사합니다. 수고 많으셨어요!", "밸브가 새는 이유는 패킹이 너무 작기 때문입니다."),
        (
            "ありがとうございました。お疲れさまでした。",
            "パッキンが小さすぎるので弁が漏れています。",
        ),
        ("非常感谢，辛苦了！", "阀门漏水是因为密封圈太小。"),
    ],
)
def test_tone_is_read_in_each_language(detector, idle, substance):
    probes, embed = Probes(detector.encoder), detector.encoder.embed
    assert probes.read(embed(idle)).idle > 0.5 > probes.read(embed(substance)).idle


def test_the_index_keeps_the_newest_vectors():
    vectors = np.random.default_rng(0).normal(size=(10, 8)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    index = RollingIndex(8, 4)
    for key, vector in enumerate(vectors):
        index.add(key, vector)
    expected = {key: float(vectors[0] @ vectors[key]) for key in range(6, 10)}
    assert index.search(vectors[0]) == pytest.approx(expected, abs=1e-6)
