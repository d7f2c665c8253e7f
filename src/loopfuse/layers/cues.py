"""What a text says outright, in English, Korean, Japanese and Chinese."""

import functools
import re

from loopfuse.layers.text import encode, split

# A result announces failure at one of its ends; the middle of a file may mention anything.
_EDGE = 160


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_FAILURE_WORDS = _words(
    "errors fatal fail failed failure denied invalid unable cannot refused forbidden unauthorized "
    "timeout timed unknown unavailable rejected blocked unsupported unrecognized panic sorry "
    "traceback couldn"
)
_FAILURE_ENDINGS = (b"error ", b"exception ")  # also of names, such as KeyError
_FAILURE_PHRASES = (b" not found ", b" no such ", b" not exist ", b"n t exist ", b" could not ")
_EXIT_STATUS = re.compile(rb" (?:exit|return ?code|exit ?code|exit status) (\d+) ")
_NO_FAILURE = re.compile(
    rb" (?:0|no|without) (?:errors?|fail[a-z]*)(?= )"
    rb"| (?:is ?)?(?:errors?|fail[a-z]{0,4}) (?:null|none|false|0)(?= )"
)
_EMPTY_ERROR_FIELD = re.compile(r"(?i)\"(?:errors?|warnings?)\": ?(?:\[\]|\{\}|\"\")")
_FAILURE_WIDE = re.compile(
    "오류|에러|실패|거부|수 없|않습니다|초과"
    "|エラー|失敗|できません|拒否|無効|不正|タイムアウト"
    "|错误|失败|无法|拒绝|异常|超时|无效|不存在|抱歉|錯誤|無法"
)
_NOTHING = re.compile(
    rb" (?:no (?!problem|issue|error|warning|vuln)(?:[a-z]+ ){0,2}"
    rb"(?:results?|match[a-z]*|hits|found|output|data|records?|information)"
    rb"|nothing|0 (?:results|hits|matches|rows)|did not (?:match|produce|return)) "
)
_NOTHING_WIDE = re.compile(
    r"없습니다|없음|못했|(?<!\d)0 ?[건件条]|ありません|見つかりません|該当なし"
    "|没有|未找到|找不到|无结果|暂无|沒有"
)
_PENDING = re.compile(
    r"in.progress|\b(?:running|pending|queued|processing|waiting|starting|building|deploying"
    r"|provisioning|creating|initiali[sz]ing|not (?:yet|ready))\b"
    r"|(?:status|state|phase)\W{1,4}[a-z]{3,14}ing\b|^\W{0,3}(?:still )?[a-z]{3,14}ing\b[.…]{3}"
    # 중 and 中 after a verb say that it is going on, and before a noun mean "among".
    r"|[가-힣]{2} ?중(?:[입이]|\s*(?:$|[^\w\s]))|[\u30a0-\u30ff\u4e00-\u9fff]{2}中(?:で|\W|$)|正在"
)
_BUSY = re.compile(
    r"\b(?:429|502|503|504|529)\b|rate.?limit|too many requests|overloaded|temporar|try again later"
    r"|retry.after|잠시 후|한도|しばらく|一時的|レート制限|稍后|繁忙|限流|频繁"
)
_WAITING_TOOL = re.compile(
    r"(?:\b|_)(?:[Ss]leep|[Aa]?[Ww]ait)(?![a-z])|^[Pp]oll(?![a-z])|(?<=[a-z])(?:Sleep|Wait)"
)
_WAITING_COMMAND = re.compile(
    r"sleep\W{1,3}(?:-s\w* )?[\d$]|(?:^|\d )wait(?:$|\W\d)|--wait\b|ctl wait "
)
_SAYS_WAIT = re.compile(
    r"\b(?:wait(?:ing| [a-z\d])|back(?:ing)?.?off|paus)|기다|대기|待[ちっつ機]|等[待一几\d]|稍等"
)
_CHANGE_WORDS = _words(
    "add append apply approve archive assign cancel chmod chown commit copy cp create delete "
    "disable edit enable fill insert install label ln make mark mkdir move mv patch post put "
    "register remove rename replace restart rm save send set tag touch type update upload write"
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_COUNTS = {
    word: count
    for count, words in {
        4: "four 네 四",
        5: "five 다섯 五",
        6: "six 여섯 六",
        7: "seven 일곱 七",
        8: "eight 여덟 八",
        9: "nine 아홉 九",
        10: "ten 열 十",
        12: "twelve 열두 十二",
        15: "fifteen 열다섯 十五",
        20: "twenty 스무 二十",
        30: "thirty 서른 三十",
        50: "fifty 쉰 五十",
        100: "hundred 백 百",
    }.items()
    for word in words.split()
}
_TIMES = re.compile(
    rf"(?<![\d第])(\d{{1,4}}|{'|'.join(_COUNTS)}) ?"
    r"(?:(?:more |consecutive )?(?:times(?! \d| as | \w+er\b| more)|runs|samples|trials)\b"
    r"|번(?!째|호)|회|回(?!目)|次|遍)"
)


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]} {text[-_EDGE:]}"


def outcome(result: str) -> tuple[bool, bool]:
    """Whether a result looks like a failure, and whether it is a way of saying "nothing"."""
    ends = _ends(result)
    if '":' in ends:
        ends = _EMPTY_ERROR_FIELD.sub("", ends)
    words = split(ends)
    line, wide = b" %b " % b" ".join(words), not ends.isascii()
    empty = len(result) <= 2 * _EDGE and (
        not words
        or "[]" in ends
        or _NOTHING.search(line) is not None
        or (wide and _NOTHING_WIDE.search(ends) is not None)
    )
    if status := _EXIT_STATUS.search(line):
        return status[1] != b"0", empty
    if _names_failure(line, words):
        line = _NO_FAILURE.sub(b"", line)
        if _names_failure(line, line.split()):
            return True, empty
    return wide and _FAILURE_WIDE.search(ends) is not None, empty


def _names_failure(line: bytes, words: list[bytes]) -> bool:
    return not _FAILURE_WORDS.isdisjoint(words) or any(
        map(line.__contains__, _FAILURE_ENDINGS + _FAILURE_PHRASES)
    )


def looks_pending(result: str) -> bool:
    """A short status that says the work is still going on."""
    return len(result) <= 3 * _EDGE and _PENDING.search(result.lower()) is not None


def looks_busy(result: str) -> bool:
    """A fault that passes by itself."""
    return _BUSY.search(_ends(result).lower()) is not None


@functools.lru_cache(maxsize=1024)
def is_waiting_tool(name: str) -> bool:
    return _WAITING_TOOL.search(name) is not None


def is_waiting_command(arguments: str) -> bool:
    """A short call that sleeps or blocks; a long one may be code that merely mentions it."""
    text = arguments.lower() if len(arguments) <= 2 * _EDGE else ""
    return ("sleep" in text or "wait" in text) and _WAITING_COMMAND.search(text) is not None


def changes_things(tool: str, arguments: str) -> bool:
    """Tools and commands are named by their verbs, in English whatever the agent speaks."""
    return _is_changing_tool(tool) or not _CHANGE_WORDS.isdisjoint(
        encode(arguments[:24]).lower().split()[:2]
    )


@functools.lru_cache(maxsize=1024)
def _is_changing_tool(name: str) -> bool:
    return not _CHANGE_WORDS.isdisjoint(split(_CAMEL_HUMP.sub(" ", name)))


def says_wait(reply: str) -> bool:
    return _SAYS_WAIT.search(_ends(reply).lower()) is not None


def times_asked(goal: str) -> int:
    """How often a person asked for something to be done ("measure it ten times"), or 0."""
    counts = (_COUNTS.get(count) or int(count) for count in _TIMES.findall(goal.lower()))
    return max(counts, default=0)
