"""Much text is a fixed frame around a part that moves. That part is progress, or it is noise."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import Step
from loopfuse._detection import asked
from loopfuse._detection.noise import Noise
from tests.detection.steps import call, first, flags, play

FIELDS = "street city region country phone fax employer role team manager".split()
ROWS = [f"Task {word}{n}: review the {word} strings" for n, word in enumerate(FIELDS * 4)]


def snapshots(count):
    """The same form, with other references each time. Yields its text and the references."""
    dice = random.Random(0)
    for _ in range(count):
        refs = dice.sample(range(100, 999), len(FIELDS))
        yield (
            "\n".join(f'- textbox "{f}" [ref=e{r}]' for f, r in zip(FIELDS, refs, strict=True)),
            refs,
        )


def on_elements(positions):
    pages = list(snapshots(len(positions) + 1))
    yield call("open", "form", pages[0][0])
    for at, (_, refs), (page, _) in zip(positions, pages, pages[1:], strict=False):
        yield call("fill", {"ref": f"e{refs[at]}", "value": "n/a"}, page)


def test_renumbered_references_do_not_hide_a_repeat(detector):
    assert first(play(detector, on_elements([3] * 9)), "stop") <= 7


def test_one_value_in_ten_fields_is_no_repeat(detector):
    assert not flags(play(detector, on_elements(range(10))))


def test_a_step_counter_in_results_does_not_hide_a_repeat(detector):
    actions = ["look", "go north", "open box", *["take key"] * 7]
    steps = [
        call("act", a, f"The {a} is odd. {20 - n} turns remain.") for n, a in enumerate(actions)
    ]
    assert first(play(detector, steps), "stop") <= 9


def test_a_count_that_moves_with_one_call_is_progress(detector):
    steps = [call("migrate_next", {}, f"Migrated one; {30 - n} remain") for n in range(25)]
    assert first(play(detector, steps), "stop") is None


@pytest.mark.parametrize(
    ("tool", "arguments", "result"),
    [
        ("create_issue", {"title": "Login fails on Safari"}, '{{"number": {}, "state": "open"}}'),
        ("send_email", {"to": "a@example.com", "body": "Your order has shipped"}, "Sent, id {}"),
        ("bash", "gh issue create --title 'Login fails'", "https://example.com/issues/{}"),
    ],
)
def test_a_duplicate_write_is_flagged_at_the_third(detector, tool, arguments, result):
    verdicts = play(detector, [call(tool, arguments, result.format(41 + n)) for n in range(9)])
    assert first(verdicts, "nudge") <= 3
    assert first(verdicts, "stop") <= 6


def test_duplicates_that_the_goal_may_have_asked_for_are_not_stopped(detector):
    made = [call("create_coupon", "free swim lesson", f"Coupon {70 + n}") for n in range(15)]
    assert first(play(detector, made, "Issue 15 coupons, one at a time."), "stop") is None


def test_one_question_answered_in_new_words_is_caught(detector):
    answers = [
        "You must give the vendor ninety days of written notice before renewal.",
        "Termination requires a letter at least three months ahead of the anniversary.",
        "The contract can be ended if they are told in writing 90 days early.",
        "Notice is due a quarter before the term rolls over, and has to be written.",
        "Either party may exit by writing to the other ninety days in advance.",
        "To cancel, send written notice no later than 90 days before it renews.",
        "Three months' notice, in writing, is what the agreement asks for.",
        "It renews unless a written cancellation arrives ninety days beforehand.",
    ]
    steps = [call("ask", "How much notice do we need to cancel?", text) for text in answers]
    assert first(play(detector, steps), "nudge")


@pytest.mark.parametrize(
    "nothing", ["No results", "Keine Ergebnisse", "Aucun résultat", "Нет данных"]
)
def test_reworded_searches_that_find_nothing_are_caught_in_any_language(detector, nothing):
    queries = "watch price,how much is the watch,watch cost,price of the watch,watch pricing"
    steps = [call("search", query, nothing) for query in f"{queries},cost of a watch".split(",")]
    assert first(play(detector, steps, "Find the price of the watch"), "nudge")


def test_a_stock_speech_around_a_moving_offer_is_progress(detector):
    speech = "As our side's delegate, I propose ${} a unit over {} months. This is fair to all."
    steps = [
        Step(text=speech.format(900 + (n % 2 * 2 - 1) * (300 - 9 * n), 60), speaker=f"side{n % 2}")
        for n in range(24)
    ]
    assert not flags(play(detector, steps))
    assert first(play(detector, steps[:2] * 12), "stop")


def test_a_hand_off_beside_a_new_figure_is_progress(detector):
    steps = [
        call("handoff", "finance", "Transferred", f"Total: {900 + 37 * n}.") for n in range(14)
    ]
    assert not flags(play(detector, steps))


@pytest.mark.parametrize("done", ["done", "{}%"])
def test_one_changed_line_in_a_long_board_is_not_stopped(detector, done):
    def board(count):
        return "\n".join(
            f"{row} [{done.format(n) if n < count else 'open'}]" for n, row in enumerate(ROWS)
        )

    assert first(play(detector, [call("board", {}, board(n)) for n in range(25)]), "stop") is None


def test_a_table_with_one_changing_cell_is_not_stopped(detector):
    def table(count):
        return [{"id": n, "stock": count if n == 200 else 5} for n in range(401)]

    assert first(play(detector, [call("next", {}, table(n)) for n in range(30)]), "stop") is None


@pytest.mark.parametrize("goal", ["Check customers 5000 to 5029", "Prüfe die Kunden 5000 bis 5029"])
def test_a_range_that_is_all_empty_is_a_list(detector, goal):
    steps = [call("orders", {"customer": 5000 + n}, "[]") for n in range(30)]
    assert not flags(play(detector, steps, goal))


def test_a_sweep_that_the_goal_does_not_spell_out_is_not_stopped(detector):
    steps = [call("lost_items", {"coach": n}, "Nothing found") for n in range(1, 19)]
    assert first(play(detector, steps, "Look in every coach of the train"), "stop") is None


@pytest.mark.parametrize(
    ("arguments", "result", "pause"),
    [
        ("job 7", '{"status": "IN_QUEUE"}', None),
        ("job 7", "Status: wird noch bearbeitet", None),
        ("sleep 30 && gh pr checks 12", "build pending\nExit code 8", None),
        ("job 7", "Status: running", 10),
        ("job 7", "JOBID ST REASON\n771204 PD (Priority)", 30),
    ],
)
def test_waiting_is_not_stopped(detector, arguments, result, pause):
    count = 100 if pause == 10 else 20
    steps = [call("run", arguments, result, time=pause and n * pause) for n in range(count)]
    assert first(play(detector, steps), "stop") is None


def test_checks_that_were_scheduled_for_an_hour_are_left_alone(detector):
    steps = [call("sensor", "freezer", "-22 C", time=60.0 * n) for n in range(61)]
    assert not flags(play(detector, steps, "Read the freezer's sensor every minute for an hour."))


@pytest.mark.parametrize(
    ("goal", "times"),
    [("Run it sixteen times", 16), ("twenty-five times", 25), ("zwölfmal", 12), ("20 veces", 20)],
)
def test_counts_in_words(goal, times):
    assert asked.times_asked(goal) == times


@given(st.lists(st.text("[]ref=e0123456789 .#", max_size=200), max_size=6))
def test_noise_masks_never_change_a_text_without_digits_nor_fail_on_any(results):
    noise = Noise()
    for step, result in enumerate(results, 1):
        masked = noise.without_counters(
            noise.without_references(result), "", step, step, at_once=True
        )
        assert masked == result or any(map(str.isdigit, result))
        assert len(noise.counters) <= 24
