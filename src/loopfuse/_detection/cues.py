"""Whether a call changed something, failed or found nothing, by its words in four languages."""

import functools
import re

from loopfuse._detection.text import encode, split

# A result announces failure at one of its ends; the middle of a file may mention anything.
_EDGE = 160


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


_FAILURE_WORDS = _words(
    "declined errors fatal fail failed failure denied invalid unable cannot refused forbidden "
    "unauthorized timeout timed unknown unavailable rejected blocked unsupported unrecognized "
    "panic sorry traceback couldn"
)
_LABELS = _FAILURE_WORDS - _words("fatal fail failed failure traceback")
_ROWS = 6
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
_CREATING = _words(
    "add book charge create enqueue insert invite notify pay post publish refund register reply "
    "reserve save send submit transfer"
)
_CHANGING = _CREATING | _words(
    "alter append apply approve archive assign cancel chmod chown close commit copy cp delete "
    "deploy drop "
    "disable edit enable fill grant install invite label ln make mark mkdir move mv patch push put "
    "remove rename replace restart rm schedule set tag tar touch type update upload write"
)
_LOOKING = _words("get list search find read show view fetch describe check query lookup count")
_SHELL_EDIT = re.compile(r"\b(?:(?:sed|perl) (?:-\w+ ){0,2}-p?i|cat (?:<< ?\S+ )?>|tee )")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]} {text[-_EDGE:]}"


def outcome(result: str, arguments: str) -> tuple[bool, bool]:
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
        # An edit that echoes "raise ValueError" has not failed, nor has a search for "timeout".
        echo = set(split(arguments))
        if (
            len(result) > 4 * _EDGE
        ):  # Nor has a listing in which every row has a field "blocked by".
            lowered = encode(result).lower()
            echo.update(w for w in _LABELS.intersection(words) if lowered.count(w) >= _ROWS)
        rest = [
            w
            for w in _NO_FAILURE.sub(b"", line).split()
            if not (w in echo and _names_failure(w + b" ", [w]))
        ]
        if _names_failure(b" %b " % b" ".join(rest), rest):
            return True, empty
    return wide and _FAILURE_WIDE.search(ends) is not None, empty


def _names_failure(line: bytes, words: list[bytes]) -> bool:
    return not _FAILURE_WORDS.isdisjoint(words) or any(
        map(line.__contains__, _FAILURE_ENDINGS + _FAILURE_PHRASES)
    )


def effect(tool: str, arguments: str) -> tuple[bool, bool]:
    """Whether a call changes something, and whether it makes something new.

    Tools and commands are named by their verbs, in English whatever the agent speaks.
    """
    changes, creates = _effect_of_tool(tool)
    if changes is None or changes:
        return bool(changes), creates
    command = encode(arguments[:40]).lower().split()
    edits = _SHELL_EDIT.search(arguments, 0, 200) is not None
    return edits or not _CHANGING.isdisjoint(command[:2]), b"create" in command[:4]


@functools.lru_cache(maxsize=1024)
def _effect_of_tool(name: str) -> tuple[bool | None, bool]:
    words = split(_CAMEL_HUMP.sub(" ", name))
    if not _LOOKING.isdisjoint(words):  # get_post and search_book only look.
        return None, False
    return not _CHANGING.isdisjoint(words), not _CREATING.isdisjoint(words)
