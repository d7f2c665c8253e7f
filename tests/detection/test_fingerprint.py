import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse import ToolCall
from loopfuse._detection import asked, cues
from loopfuse._detection.fingerprint import Fingerprint, parse
from loopfuse._detection.masks import mask
from loopfuse._detection.noise import Noise
from loopfuse._detection.text import split

any_text = st.text(st.characters(exclude_categories=()))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(any_text, inner, max_size=4),
    max_leaves=12,
)


def print_of(*calls, text=""):
    return Fingerprint.of(parse(text, calls, [], Noise(), 1), 1, None, ids_matter=True)


def result_hash(result):
    return print_of(ToolCall(name="tool", result=result)).result


def action_hash(arguments):
    return print_of(ToolCall(name="tool", arguments=arguments)).action


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("at 2026-05-22T05:49:54.368Z ok", "at 2026-05-23T06:01:02.001Z ok"),
        ("[03:52:44] no output", "[13:56:48] no output"),
        ("3 passed in 0.46s", "3 passed in 12.01s"),
        ("timed out after 30088 ms", "timed out after 30329 ms"),
        ('{"latency_ms": 303}', '{"latency_ms": 76}'),
        ("started, pid 22068", "started, pid 931"),
        ('{"request_id": "req-1"}', '{"request_id": "req-27"}'),
        ("id 9ce23d1f-9767-480e-9123-e5db96f7c197", "id 12345678-cc7e-4797-8b97-df3842b2a2e2"),
        ("receipt msg_7c3ba374ea91", "receipt msg_6c3459b8a704"),
        ("接受。单号：BX5750741812", "接受。单号：BX3607632053"),
        ("午後4時20分42秒に保存", "午後4時23分11秒に保存"),
        ("<Page object at 0x7f3a2b1c9d40>", "<Page object at 0x7f3a2b1d0e80>"),
    ],
)
def test_what_changes_by_itself_is_masked(a, b):
    assert mask(a) == mask(b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("5 failed, 3 passed", "4 failed, 4 passed"),
        ("45% done", "50% done"),
        ("remaining: 1200", "remaining: 1100"),
        ("due 2026-05-22", "due 2026-05-23"),
        ("departs 10:30", "departs 11:45"),
        ("timer: 11 minutes", "timer: 12 minutes"),
        ("order ORD20260001", "order ORD20260002"),
        ("[image 3fa9c1d2e4b5]", "[image 77a0c1d2e4b6]"),
        (
            " ".join(f"ab{n}4f9c21e" for n in range(10)),
            " ".join(f"cd{n}4f9c21e" for n in range(10)),
        ),
    ],
)
def test_what_shows_progress_is_kept(a, b):
    assert mask(a) != mask(b)


@given(st.dictionaries(st.text(max_size=5), values, max_size=5))
def test_key_order_does_not_matter(arguments):
    assert action_hash(arguments) == action_hash(dict(reversed(arguments.items())))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"from": {"city": "A"}, "to": {}}, {"from": {}, "to": {"city": "A"}}),
        ({"q": "a > b"}, {"q": "a >= b"}),
        ({"path": "A.py"}, {"path": "a.py"}),
        ({"ids": [1, 2]}, {"ids": [2, 1]}),
    ],
)
def test_different_arguments_differ(a, b):
    assert action_hash(a) != action_hash(b)


@given(st.lists(st.tuples(any_text, values, values), max_size=5), st.randoms())
def test_the_order_of_parallel_calls_does_not_matter(parts, random):
    calls = [ToolCall(name=name, arguments=given, result=got) for name, given, got in parts]
    a, b = print_of(*calls), print_of(*random.sample(calls, len(calls)))
    assert (a.action, a.result, a.shingles) == (b.action, b.result, b.shingles)


def test_arguments_as_json_text_are_the_same_arguments():
    assert action_hash('{"b": 2, "a": 1}') == action_hash({"a": 1, "b": 2})


def test_odd_values_are_read():
    class Hostile:
        def __str__(self):
            raise RuntimeError

    loop = []
    loop += [loop, loop]
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for value in (loop, deep, Hostile(), 10**10_000, "\0\ud800", float("nan")):
        assert result_hash(value) == result_hash(value)


def test_objects_are_compared_by_what_they_hold():
    @dataclasses.dataclass
    class Row:
        count: int

    class Plain:
        def __init__(self, count):
            self.count = count

    def pixels(count):
        return np.arange(100_000) == 50_000 + count

    for make in (Row, Plain, pixels, bytes):
        kept = make(1)
        assert result_hash(kept) == result_hash(make(1)) != result_hash(make(2))


def test_a_change_in_the_middle_of_a_huge_result_shows():
    page = "row of the table\n" * 30_000
    assert result_hash(page + "100" + page) != result_hash(page + "200" + page)
    assert result_hash(page + "open" + page) != result_hash(page + "shut" + page)


def test_a_long_list_is_told_apart_by_its_end():
    rows = list(range(50_000))
    assert result_hash([*rows, "a"]) != result_hash([*rows, "b"])


def test_escaped_json_reads_like_plain():
    found = {"답": "검색 결과가 없습니다"}
    assert result_hash(json.dumps(found)) == result_hash(json.dumps(found, ensure_ascii=False))


def test_our_own_words_are_no_part_of_a_result():
    assert result_hash("No results\n\n[loopfuse] Try something else.") == result_hash("No results")


def test_scripts_without_spaces_are_split_into_pairs():
    assert [word.decode() for word in split("手表价格 iPhone!")] == [
        "手表",
        "表价",
        "价格",
        "iphone",
    ]


@pytest.mark.parametrize(
    ("result", "failed", "empty"),
    [
        ("KeyError: 'label'", True, False),
        ("ls: cannot access 'x': No such file or directory", True, False),
        ("exit code 2", True, False),
        ("권한이 없어 요청이 거부되었습니다", True, False),
        ("接続に失敗しました", True, False),
        ("请求超时", True, False),
        ("Edited: def f(): raise ValueError", False, False),
        ("12 passed, 0 failed", False, False),
        ('{"ok": true, "error": null, "errors": []}', False, False),
        ("Error in a plugin, ignored. Exit code: 0", False, False),
        ("No problems found", False, False),
        ("No matches found", False, True),
        ('{"hits": []}', False, True),
        ("검색 결과가 없습니다", False, True),
        ("第10条 定めのない事項は協議する", False, False),
        ("", False, True),
    ],
)
def test_outcomes(result, failed, empty):
    assert cues.outcome(result, "def f(): raise ValueError") == (failed, empty)


@pytest.mark.parametrize(
    ("goal", "times"),
    [
        ("Ping it ten times", 10),
        ("응답 시간을 10번 재 줘", 10),
        ("8回測ってください", 8),
        ("请测试二十次", 20),
        ("二十五次", 25),
        ("Run 10 iterations of the test", 10),
        ("Repeat it eleven times", 11),
        ("I tried 10 times, and it fails", 0),
        ("G1234次列车几点到北京", 0),
        ("302번 버스 노선을 찾아 줘", 0),
        ("제100회 전국체전", 0),
        ("第3次会议的纪要", 0),
        ("10번째 줄을 고쳐 줘", 0),
        ("What is 17 times 23?", 0),
        ("Make it 10 times faster", 0),
    ],
)
def test_repeats_that_a_person_asks_for(goal, times):
    assert asked.times_asked(goal) == times


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("cd app && sed -i 's/a/b/' main.py", True),
        ("perl -pi -e 's/a/b/' main.py", True),
        ("cat <<'EOF' > main.py", True),
        ("sed -n 10,20p main.py", False),
        ("cat main.py", False),
    ],
)
def test_shell_commands_that_edit_files_are_changes(command, changes):
    assert cues.effect("bash", command)[0] is changes
