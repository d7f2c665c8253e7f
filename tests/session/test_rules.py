"""A user's own rules."""

import pytest

from loopfuse import Config, ConfigError, Detector, Step, ToolCall
from loopfuse.rules import RuleHit, Severity
from tests.session.helpers import STUCK, actions, step


def always(*arguments, **fields):
    return lambda context: RuleHit(*arguments, **fields)


@pytest.mark.parametrize(
    ("severity", "expected"),
    [
        (Severity.NUDGE, ["nudge", "continue", "continue"]),
        (Severity.STOP_AFTER_NUDGE, ["nudge", "continue", "stop"]),
        (Severity.STOP, ["stop"] * 3),
    ],
)
def test_a_rule_acts_by_its_severity(make, severity, expected):
    assert actions(make(rules=[always(severity)]).session(), map(step, range(3))) == expected


def test_a_rule_words_the_reason_and_the_nudge_and_a_template_the_stop(make):
    rule = always(Severity.STOP_AFTER_NUDGE, "Too {many}\nreads.", "Stop {reading}.")
    session = make(rules=[rule], messages={"stop_custom": "Enough {tool}."}).session()
    nudge, _, stop = (session.observe(step(n)) for n in range(3))
    assert (nudge.kind, nudge.reason) == ("custom", "Too {many} reads.")
    assert (nudge.message, stop.message) == ("[loopfuse] Stop {reading}.", "Enough read.")


def test_a_rule_sees_the_turn_so_far_and_whether_the_step_is_excused(make):
    seen = []
    session = make(rules=[seen.append], tools={"read": {"exempt": True}}).session()
    actions(session, [STUCK, step(1), STUCK])
    session.new_turn()
    session.observe(STUCK)
    assert [[past.tools for past in context.history] for context in seen[2:]] == [
        [["search"], ["read"], ["search"]],
        [["search"]],
    ]
    assert [context.excused for context in seen] == [False, True, False, False]
    assert (seen[2].step, seen[2].signals["same_step"]) == (STUCK, 1)


def test_the_most_severe_hit_wins(make):
    rules = [always(Severity.NUDGE, "mild"), always(Severity.STOP, "grave")]
    assert make(rules=rules).session().observe(step(1)).reason == "grave"


@pytest.mark.parametrize("rule", [lambda context: 1 / 0, lambda context: "stop"])
def test_a_broken_rule_degrades_the_verdict_and_the_others_go_on(make, rule, caplog):
    session = make(rules=[rule]).session()
    verdicts = [session.observe(STUCK) for _ in range(6)]
    assert all(verdict.degraded for verdict in verdicts)
    assert (verdicts[-1].action, verdicts[-1].kind) == ("stop", "repeat")
    assert caplog.text.count("The rule") == 1


def test_watch_only_mode_covers_rules(make):
    session = make(rules=[always(Severity.STOP)], watch_only=True).session()
    assert not session.observe(Step(calls=[ToolCall(name="rm")])).enforced


async def later(context):
    return None


@pytest.mark.parametrize("rules", [always(Severity.STOP), ["stop"], [later]])
def test_what_is_no_list_of_rules_is_refused(rules):
    with pytest.raises(ConfigError, match="list of"):
        Detector(Config(semantic=False), rules=rules)
