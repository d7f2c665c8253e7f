"""What a text says outright, in English, Korean, Japanese and Chinese."""

import functools
import re

# A result announces failure at one of its ends; the middle of a file may mention anything.
_EDGE = 160
_FAILURE_WORDS = frozenset(
    b"error errors exception traceback fatal fail failed failure denied invalid unable cannot "
    b"refused forbidden unauthorized timeout timed unknown unavailable rejected blocked "
    b"unsupported unrecognized panic sorry".split()
)
_NOT_A_FAILURE = re.compile(
    r"\b(?:0|no|without) (?:errors?|fail\w*)"
    r"|(?:error|fail\w{0,4})s?\W{1,4}(?:null|none|false|0|\[\]|\"\")"
)
_FAILURE = re.compile(
    r"error\b|exception\b|not found|no such |does(?: not|n't) exist|could(?: not|n't)|can't"
    r"|(?:exit|return) ?(?:code|status)?\W{1,3}[1-9]"
)
_EXIT_ZERO = re.compile(r"(?:exit|return)[ _]?(?:code|status)\W{1,3}0\b")
_FAILURE_WIDE = re.compile(
    "오류|에러|실패|거부|수 없|않습니다|초과|エラー|失敗|できません|拒否|無効|不正|タイムアウト"
    "|错误|失败|无法|拒绝|异常|超时|无效|不存在|抱歉|錯誤|無法"
)
_NOTHING = re.compile(
    r"\bno (?:\w+ ){0,2}(?:results?|match\w*|hits|found|output|data|records?|information)\b"
    r"|nothing|\b0 (?:results|hits|matches|rows)|(?<!rrors\": )(?<!nings\": )\[\]|did not (?:match|produce|return)"
    r"|없습니다|없음|못했|(?<!\d)0 ?(?:건|件|条)|ありません|見つかりません|該当なし|没有|未找到|找不到|无结果|暂无|沒有"
)
_PENDING = re.compile(
    r"in.progress|\b(?:running|pending|queued|processing|waiting|starting|building|deploying"
    r"|provisioning|creating|initiali[sz]ing|not (?:yet|ready))\b"
    r"|(?:진행|처리|실행|대기|준비|생성|빌드|배포) ?중|(?:進行|処理|実行|待機|準備|作成|ビルド)中"
    r"|(?:进行|处理|运行|排队|等待|执行|构建|部署|生成)中|正在"
)
_BUSY = re.compile(
    r"\b(?:429|502|503|504|529)\b|rate.?limit|too many requests|overloaded|temporar|try again later"
    r"|retry.after|잠시 후|한도|しばらく|一時的|レート制限|稍后|繁忙|限流|频繁"
)
_WAITING_TOOL = re.compile(
    r"(?:\b|_)(?:[Ss]leep|[Aa]?[Ww]ait|[Pp]oll)(?![a-z])|(?<=[a-z])(?:Sleep|Wait)"
)
_WAITING_COMMAND = re.compile(
    r"sleep\W{1,3}(?:-s\w* )?[\d$]|^wait(?:$|[\d ]{2}|\W\d)|--wait\b|ctl wait "
)
_SAYS_WAIT = re.compile(
    r"\b(?:wait|back(?:ing)?.?off|paus)|기다|대기|待[ちっつ機]|等[待一几\d]|稍等"
)
_NUMBERS = [
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]
_COUNTS = {word: n for n, word in enumerate(_NUMBERS, 2)}
_COUNTS |= dict(zip("四五六七八九十", range(4, 11), strict=True))
_COUNTS |= dict(
    zip(["네", "다섯", "여섯", "일곱", "여덟", "아홉", "열"], range(4, 11), strict=True)
)
_COUNTS |= {"fifteen": 15, "twenty": 20, "thirty": 30, "fifty": 50, "hundred": 100}
_COUNTS |= {"二十": 20, "三十": 30, "五十": 50, "百": 100, "스무": 20}
_TIMES = re.compile(
    rf"(?<![\d第])(\d{{1,4}}|{'|'.join(_COUNTS)}) ?"
    r"(?:(?:more |consecutive )?(?:times|runs|samples|trials|repetitions)\b|번(?!째|호)|회|回(?!目)|次|遍)"
)


def edges(result: str) -> str:
    text = result if len(result) <= 2 * _EDGE else f"{result[:_EDGE]} {result[-_EDGE:]}"
    return text.lower()


def looks_failed(ends: str, words: list[bytes]) -> bool:
    if _FAILURE_WORDS.isdisjoint(words) and not _FAILURE.search(ends):
        return not ends.isascii() and _FAILURE_WIDE.search(ends) is not None
    if _EXIT_ZERO.search(ends):
        return False
    if not _NOT_A_FAILURE.search(ends):
        return True
    rest = _NOT_A_FAILURE.sub("", ends)
    return bool(_FAILURE.search(rest)) or any(word.decode() in rest for word in _FAILURE_WORDS)


def looks_empty(result: str) -> bool:
    """The result is a way of saying "nothing"."""
    return len(result) <= 2 * _EDGE and _NOTHING.search(result.lower()) is not None


def looks_pending(result: str) -> bool:
    """A short status that says the work is still going on."""
    return len(result) <= 3 * _EDGE and _PENDING.search(result.lower()) is not None


def looks_busy(result: str) -> bool:
    """A fault that passes by itself."""
    return _BUSY.search(edges(result)) is not None


@functools.lru_cache(maxsize=1024)
def is_waiting_tool(name: str) -> bool:
    return _WAITING_TOOL.search(name) is not None


def is_waiting_command(arguments: str) -> bool:
    """A short call that sleeps or blocks; a long one may be code that merely mentions it."""
    text = arguments.lower() if len(arguments) <= 2 * _EDGE else ""
    return ("sleep" in text or "wait" in text) and _WAITING_COMMAND.search(text) is not None


def says_wait(reply: str) -> bool:
    return _SAYS_WAIT.search(edges(reply)) is not None


def times_asked(goal: str) -> int:
    """How often a person asked for something to be done ("measure it ten times"), or 0."""
    counts = (_COUNTS.get(count) or int(count) for count in _TIMES.findall(goal.lower()))
    return max(counts, default=0)
