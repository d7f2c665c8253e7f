import json
import random
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopfuse import Config, Detector, Step, ToolCall
from loopfuse._detection.text import bounded, excerpt
from loopfuse._values.credentials import masked, redacted
from loopfuse._values.placeholders import hidden
from loopfuse.guards import Alerts, Recorder


def made_up(length, seed=0):
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits, k=length))


KEY = made_up(40) + "7"
PEM = "\n".join(made_up(64, seed) for seed in range(50))
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
#: Each is a text with a place for the secret, and the secret.
CASES = [
    *[("use {} now", prefix + KEY) for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_")],
    *[("use {} now", prefix + KEY) for prefix in ("github_pat_", "xoxb-", "hf_", "AIza")],
    ("id={}", "AKIA" + KEY[:16].upper()),
    ("ya29.{}", KEY),
    ("line\n{}", "sk-" + KEY),
    ("키는{}입니다", "sk-" + KEY),
    ("got {} back", f"eyJ{made_up(30, 1)}.eyJ{made_up(900, 2)}.{KEY}"),
    ("curl -H 'Authorization: Bearer {}' x", KEY),
    ("send bearer {} along", KEY),
    ("Authorization: Basic {}\nHost: x", "dXNlcjpzd29yZGZpc2g="),
    ("Cookie: {}\nHost: x", f"theme=dark; sid={KEY}"),
    ("postgres://app:{}@db:5432/x", "sw0rd@fish"),
    ("redis://:{}@db", "swordfish"),
    ("key:\n{}\ndone.", f"{BEGIN}\n{PEM}\n{END}"),
    ("key:\n{}", f"{BEGIN}\n{PEM}"),
    ("tail:{}\ndone.", f"\n{PEM}\n{END}"),
    ("DB_PASSWORD={} ./run", "swordfish"),
    ("https://x.test/?api_key={}&q=watch", "swordfish"),
    ("password: {}\nuser: alice", "swordfish"),
    ('{{"clientSecret": "{}", "n": 1}}', "sword fish"),
    ("{{'access_token': '{}'}}", "swordfish"),
    ("AWS_SECRET_ACCESS_KEY = {}", f"{KEY}/+x"),
    ("mysql --password {} -h db", "swordfish"),
    ("My password is {} so sign in", "sw0rdfish"),
    ("curl -s -u alice:{} https://x.test", "swordfish"),
    ("<server><password>{}</password></server>", "swordfish"),
    ('["login", "--password", "{}", "-v"]', "swordfish"),
    ("[('X-Api-Key', '{}')]", "swordfish"),
    ('{{"name": "DB_PASSWORD", "value": "{}"}}', "swordfish"),
    ("- name: DB_PASSWORD\n  value: {}\n", "swordfish"),
    ("비밀번호: {}", "swordfish"),
    ("密码：{}", "swordfish"),
]
cases = pytest.mark.parametrize(("frame", "secret"), CASES, ids=range(len(CASES)))


def shows(text, secret):
    """Whether any six letters or digits in a row of the secret are in the text."""
    words = re.findall(r"[A-Za-z0-9]+", secret.replace("PRIVATE", ""))
    return any(word[at : at + 6] in text for word in words for at in range(len(word) - 5))


@cases
def test_a_credential_is_masked_and_the_rest_is_kept(frame, secret):
    text = frame.format(secret)
    assert redacted(text) == frame.format("[hidden]")
    assert masked(masked(text)) == masked(text)
    assert not shows(redacted(json.dumps({"out": text}, ensure_ascii=False)), secret)


@cases
def test_no_part_survives_a_cut(frame, secret):
    text = f"{'word ' * 20}{frame.format(secret)}\n{'- end ' * 20}"
    for limit in [*range(8, 400, 3), len(text) - 1]:
        assert not shows(excerpt(text, limit) + bounded(text, limit), secret)


@cases
def test_it_never_leaves_the_detector(output, frame, secret):
    text = frame.format(secret)
    assert not shows(output(text, goal=text, command=text, nested=[{"command": text}]), secret)


@pytest.mark.parametrize("name", ["password", "api_key", "X-Api-Key", "authToken", "client_secret"])
@pytest.mark.parametrize("value", ["swordfish", ["swordfish"], {"value": "swordfish"}])
def test_the_values_of_keys_are_masked(output, name, value):
    value = "swordfish" if name == "authToken" else value
    assert "swordfish" not in output([{name: value}], **{name: value}, headers={name: value})


@pytest.mark.parametrize(
    "text",
    [
        "Error: wrong password: access denied",
        "The password is incorrect",
        "Invalid token: expired",
        "token = lexer.next()",
        "password = os.environ['PASSWORD']",
        "def login(password: str, api_key=None):",
        "API_KEY=$OPENAI_KEY",
        '{"max_tokens": 4096, "next_page_token": "CAoQABiAgICA", "has_password": true}',
        "pip install sk-learn-style-transformers for task-management-system-2000",
        "the bearer of bad news",
        "http://localhost:8080?email=a@b.test and git@host:repo.git",
        "3 passed, 2 bypassed; primary key: id",
    ],
)
def test_other_text_is_left_alone(text):
    assert masked(text) == text


pieces = ["password", "token", "=", ": ", '"', "\\", "://", "@", "sk-", KEY, BEGIN, END, "İ", " "]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(pieces) | st.text(max_size=3)).map("".join), st.integers(0, 200))
def test_cutting_shows_nothing_that_the_whole_hides(text, cut):
    halves = masked(text, 0, cut) + masked(text, min(cut, len(text)))
    assert re.sub(r"\[hidden \w+]", "", halves) == re.sub(r"\[hidden \w+]", "", masked(text))


@pytest.mark.parametrize("call", [lambda key: {"password": key}, lambda key: f"curl sk-{key}"])
def test_calls_that_differ_only_in_a_credential_are_different_calls(detector, play, tmp_path, call):
    calls = [ToolCall(name="try", arguments=call(made_up(30, n)), result="ok") for n in range(9)]
    session = detector.session()
    assert {session.record(each).signals["same_action"] for each in calls} == {0}
    assert session.record(calls[0]).signals["same_action"] == 1
    assert play(calls[:1] * 9)[-1] == "stop"
    assert play(calls)[-1] != "stop"


def test_a_recording_has_no_digest_that_confirms_a_guess(detector, tmp_path):
    Recorder(detector, tmp_path)
    session = detector.session()
    session.record(ToolCall(name="login", arguments={"password": "swordfish"}, result="ok"))
    written = next(tmp_path.iterdir()).read_text()
    assert "[hidden " in written
    assert hidden("swordfish") not in written
    assert hidden("swordfish").encode() not in session.snapshot()


def test_replies_chants_names_and_metadata_are_masked():
    secret, alerts = "sk-" + KEY, []
    detector = Detector(Config(semantic=False, messages={"stop_chant": "{tried}"}))
    alerting = Alerts(detector, alerts.append, include_text=True)
    for pad in range(0, 64, 8):
        session = detector.session(metadata={"note": secret, "password": KEY})
        session.observe(Step(text=f"I use {secret}", calls=[ToolCall(name=secret, result="ok")]))
        verdict = session.observe(Step(text="a" * pad + f" Let me try again with {secret}" * 60))
        assert verdict.kind == "chant"
        assert not shows(verdict.message, KEY)
    alerting.close()
    assert not shows(repr(alerts), KEY)


@pytest.mark.parametrize(
    "value",
    [
        [("X-Api-Key", "swordfish")],
        [["X-Api-Key", "swordfish"]],
        ["login", "--password", "swordfish"],
        {"env": [{"name": "DB_PASSWORD", "value": "swordfish"}]},
    ],
)
def test_a_value_beside_its_name_is_not_stored_or_recorded(tmp_path, value):
    detector = Detector(Config(semantic=False))
    Recorder(detector, tmp_path)
    session = detector.session()
    session.observe(Step(calls=[ToolCall(name="run", arguments={"with": value}, result=value)]))
    kept = session.snapshot() + next(tmp_path.iterdir()).read_bytes()
    assert b"[hidden" in kept
    assert b"swordfish" not in kept


@pytest.mark.parametrize(
    "text", ['["user", "password", "email"]', "the password, value and name", "docker run -u 1:1 x"]
)
def test_a_list_of_names_is_kept(text):
    assert redacted(text) == text
