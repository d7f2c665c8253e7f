from collections import Counter

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from loopfuse import Usage
from loopfuse.guards import Telemetry
from tests.guards.runs import PRICES, loop
from tests.stores.redis_server import redis_server, redis_url  # noqa: F401


@pytest.fixture
def reader():
    return InMemoryMetricReader()


def points(reader, name):
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return [point for each in scope.metrics if each.name == name for point in each.data.data_points]


def totals(reader, name, *labels):
    return {tuple(p.attributes[label] for label in labels): p.value for p in points(reader, name)}


def test_metrics(make_detector, reader):
    detector = make_detector(prices=PRICES)
    telemetry = Telemetry(detector, meter_provider=MeterProvider([reader]))
    session = detector.session()
    verdicts = loop(session, cents=3)
    session.charge(Usage(input_tokens=5, output_tokens=7), "no price")
    telemetry.close()
    loop(session, cents=3)
    given = Counter((verdict.action, verdict.kind or "none") for verdict in verdicts)
    assert totals(reader, "loopfuse.verdicts", "action", "kind") == given
    assert totals(reader, "loopfuse.tokens", "model", "type") == {
        ("pricey", "input"): 24,
        ("pricey", "output"): 0,
        ("no price", "input"): 5,
        ("no price", "output"): 7,
    }
    assert totals(reader, "loopfuse.cost", "model") == {("pricey",): pytest.approx(0.24)}
    (duration,) = points(reader, "loopfuse.step.duration")
    assert duration.count == 8
    assert duration.explicit_bounds[0] == 0.0001


def test_workers_that_share_a_session_count_each_token_once(make_detector, reader, redis_url):  # noqa: F811
    provider = MeterProvider([reader])
    workers = [make_detector(store=redis_url) for _ in range(2)]
    for worker in workers:
        Telemetry(worker, meter_provider=provider)
    for turn in range(6):
        loop(workers[turn % 2].session("run-1"), 1, cents=10)
    assert totals(reader, "loopfuse.tokens", "type")["input",] == 60


def test_nudges_and_stops_are_events_on_the_current_span(detector, session):
    Telemetry(detector)
    with TracerProvider().get_tracer("agent").start_as_current_span("run") as span:
        loop(session, 12)
    assert [event.name for event in span.events] == ["loopfuse.verdict"] * 2
    nudge, stop = (event.attributes for event in span.events)
    assert (nudge["loopfuse.action"], stop["loopfuse.action"]) == ("nudge", "stop")
    assert (stop["loopfuse.session_id"], stop["loopfuse.kind"]) == ("run-1", "repeat")
    assert "private" not in span.to_json()
