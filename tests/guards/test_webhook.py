import json
import logging
import time
from email.utils import formatdate

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import ConfigError
from loopfuse.guards import Alert, Webhook
from loopfuse.guards.payloads import PAYLOADS
from tests.guards.runs import loop
from tests.guards.services import ACCEPTS, SECRET, Service

HOSTILE = "<!channel> <@U1> @everyone ``` *bold* [a](http://example.com) \x1b[2J\n\ud800 고객"


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setenv("no_proxy", "*")
    return slept


def send(detector, service, session=None, **options):
    webhook = Webhook(detector, service.url, format=service.kind, **options)
    loop(session or detector.session("run-1"))
    assert webhook.close(30)


@pytest.mark.parametrize("kind", PAYLOADS)
def test_a_stop_is_posted_with_ids_and_figures_and_no_text(detector, kind):
    with Service(kind) as service:
        send(detector, service, detector.session("run-1", metadata={"team": "검색"}))
    (body,) = [json.dumps(body, ensure_ascii=False) for body in service.accepted]
    assert all(word in body for word in ("run-1", "검색", "search", "repeat", "low"))
    assert "private" not in body
    assert service.paths[0].endswith("?wait=true") == (kind == "discord")


@pytest.mark.parametrize("kind", ["slack", "discord"])
def test_text_is_never_markup_and_never_too_long(detector, kind):
    metadata = {f"{HOSTILE}{n}": "😀" * 5000 for n in range(60)}
    session = detector.session(HOSTILE, client=HOSTILE * 200, metadata=metadata)
    with Service(kind) as service:
        send(detector, service, session, include_text=True)
    (body,) = service.accepted
    if kind == "slack":
        assert body["text"] == "loopfuse: An agent was stopped (low)"
        assert {block["text"]["type"] for block in body["blocks"]} == {"plain_text"}
        shown = body["blocks"][1]["text"]["text"]
    else:
        assert body["allowed_mentions"] == {"parse": []}
        before, shown, after = body["embeds"][0]["description"].split("```")
        assert before == after == ""
    assert "<!channel>" in shown
    assert "private query" in shown
    assert "\x1b" not in shown


@given(st.sampled_from(list(PAYLOADS)), st.text(st.characters()), st.integers(1, 2000))
def test_any_text_gives_a_payload_that_is_accepted(kind, text, times):
    text *= times
    alert = Alert("stop", "low", text, 1, 0, 1, text, text, {text: [text]}, text=text)
    body = json.dumps(PAYLOADS[kind](alert), ensure_ascii=False).encode()
    assert ACCEPTS[kind](json.loads(body))


def test_an_unknown_cost_is_not_shown_as_zero():
    alert = Alert("stop", "low", "", 900, 0, 900, enforced=False)
    body = json.dumps(PAYLOADS["slack"](alert))
    assert "Cost: unknown" in body
    assert "would be stopped (low, watch-only)" in body


@pytest.mark.parametrize(
    ("status", "headers", "reply", "least", "most"),
    [
        (429, {"Retry-After": "30"}, "rate_limited", 30, 30),
        (429, {"Retry-After": "7"}, '{"retry_after": 7.25, "global": false}', 7.25, 7.25),
        (503, {"Retry-After": "date"}, "", 500, 600),
        (429, {"Retry-After": "1e99"}, "[]", 3600, 3600),
        (429, {"Retry-After": "nan"}, '{"retry_after": null}', 1, 2),
        (500, {}, "", 1, 2),
    ],
)
def test_retries_wait_as_they_are_told(detector, waits, status, headers, reply, least, most):
    if headers.get("Retry-After") == "date":
        headers = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    with Service() as service:
        service.script = [(status, headers, reply)]
        send(detector, service)
    assert len(service.accepted) == 1
    (wait,) = waits
    assert least <= wait <= most


@pytest.mark.parametrize(("status", "requests"), [(404, 1), (400, 1), (302, 1), (500, 5)])
def test_gives_up_and_the_url_is_in_no_log(detector, caplog, status, requests):
    caplog.set_level(logging.DEBUG)
    with Service() as service:
        service.script = [(status, {"Location": service.url}, service.url)] * 9
        send(detector, service)
        assert len(service.paths) == requests
        assert f"HTTP {status}" in caplog.text
        logged = repr([vars(record) for record in caplog.records])
        assert SECRET not in logged
        assert "127.0.0.1" not in logged
        httpx2.post(service.url, json={})
    assert SECRET in caplog.text  # The host's own requests are logged as before.


def test_a_dead_endpoint_is_logged_without_its_url(detector, caplog):
    caplog.set_level(logging.DEBUG)
    with Service() as service:
        pass
    send(detector, service)
    assert "ConnectError" in caplog.text
    assert "127.0.0.1" not in repr([vars(record) for record in caplog.records])


@pytest.mark.parametrize(
    ("host", "key"), [("hooks.slack.com", "blocks"), ("Discord.com", "embeds"), ("a.test", "type")]
)
def test_the_host_chooses_the_format(detector, session, monkeypatch, host, key):
    posted = []
    monkeypatch.setattr(
        httpx2, "post", lambda url, json, timeout: posted.append(json) or httpx2.Response(204)
    )
    webhook = Webhook(detector, f"https://{host}/hook\n")
    loop(session)
    assert webhook.close(30)
    assert key in posted[0]


@pytest.mark.parametrize("url", [SECRET, f"ftp://a.test/{SECRET}", f"http://a:{SECRET}", None, ""])
def test_a_bad_url_is_refused_without_being_quoted(detector, url):
    with pytest.raises(ConfigError, match="whole URL") as raised:
        Webhook(detector, url)
    assert SECRET not in str(raised.value)
    assert raised.value.__context__ is None
