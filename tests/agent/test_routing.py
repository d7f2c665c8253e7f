import pytest

from benchmarks.chat_server import Say
from loopfuse import Config, ConfigError, Detector
from loopfuse.agent import Router, Tier

TIERS = [
    Tier("small", ["What time is it in Tokyo?", "Translate 'good morning' into French."], 1000),
    Tier("medium", context_tokens=5000),
    Tier(
        "large", ["Find the race condition in this code.", "Prove that this theorem holds."], 9000
    ),
]


@pytest.mark.parametrize(
    ("task", "tokens", "model"),
    [
        ("How do you say thanks in German?", 0, "small"),
        ("Why do these two threads deadlock?", 0, "large"),
        ("이 정리를 증명해 줘.", 0, "large"),
        ("How do you say thanks in German?", 2000, "medium"),
        ("How do you say thanks in German?", 99_000, "large"),
    ],
)
def test_task_and_size_choose_the_tier(detector, task, tokens, model):
    assert Router(TIERS, detector=detector).choose(task, tokens) == model


def test_moving_up_skips_a_tier_that_is_too_small():
    router = Router(["small", Tier("narrow", context_tokens=100), "large"])
    assert [router.above("small", 50), router.above("small", 500)] == ["narrow", "large"]
    assert router.above("large") is None


def test_a_run_moves_up_as_its_context_grows(scripted, detector):
    def read() -> str:
        return "word " * 2000

    router = Router(TIERS, detector=detector)
    agent, server = scripted([Say(calls=[("read", {})]), "Bonjour."], [read], model=router)
    agent.run("Translate the file into French.")
    assert [request["model"] for request in server.requests] == ["small", "medium"]


@pytest.mark.parametrize("tiers", [[], "small", ["a", "a"], [Tier("a", "one task")], TIERS])
def test_wrong_tiers_are_refused(tiers):
    with pytest.raises(ConfigError):
        Router(tiers, detector=Detector(Config(semantic=False)))
