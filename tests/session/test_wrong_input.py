import pytest

from loopfuse import Config, ConfigError, Detector, InputError
from tests.session.helpers import until, user

BLOCKS = [{"type": "text", "text": "Find the price"}]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda detector, session: detector.session(session.id, goal=BLOCKS),
        lambda _, session: session.new_turn(BLOCKS),
        lambda _, session: session.hear(BLOCKS),
        lambda _, session: session.stream().add(BLOCKS),
        lambda _, session: session.feed([user("Start again")], model=BLOCKS),
        lambda _, session: session.charge({"input_tokens": 1}, BLOCKS),
    ],
)
def test_what_is_no_text_is_refused_and_changes_nothing(make, misuse):
    detector = make()
    session = detector.session()
    until("stop", session)
    before = session.snapshot()
    with pytest.raises(InputError, match=r"takes a str, not list$"):
        misuse(detector, session)
    assert session.snapshot() == before


def test_a_charge_that_cannot_be_read_is_logged(make, caplog):
    make().session().charge({"tokens": 3000})
    assert "charge found no usage" in caplog.text


def test_a_preset_may_be_in_any_letter_case():
    assert Config.preset("Strict") == Config.preset("strict")


def test_a_redis_client_or_a_misspelt_option_is_refused(redis_server):
    config = Config(semantic=False)
    with pytest.raises(ConfigError, match=r"must be a URL, or a Store .* not Redis"):
        Detector(config, store=redis_server.client)
    with pytest.raises(ConfigError, match="time_out"):
        Detector(config, store=f"{redis_server.url}?time_out=1")


def test_a_url_that_asks_for_decoded_replies_works(redis_url):
    config, url = Config(semantic=False), f"{redis_url}?decode_responses=True"
    stop = until("stop", Detector(config, store=url).session("run"))
    assert Detector(config, store=url).session("run").verdict == stop
