"""How often a person asked for something to be done: "measure it ten times"."""

import re

_ENGLISH = "four five six seven eight nine ten eleven twelve thirteen fourteen fifteen".split()
_KOREAN = "네 다섯 여섯 일곱 여덟 아홉 열 열한 열두 열세 열네 열다섯".split()
_WORDS = {word: n for words in (_ENGLISH, _KOREAN) for n, word in enumerate(words, 4)}
_WORDS |= {
    "twenty": 20,
    "thirty": 30,
    "fifty": 50,
    "hundred": 100,
    "스무": 20,
    "서른": 30,
    "百": 100,
}
_HAN = "一二三四五六七八九"
# The look-arounds rule out ordinals, comparisons ("5 times faster"), products ("17 times 23") and
# reports of the past ("it failed 5 times").
_TIMES = re.compile(
    r"(?<![\da-z第제])(?<!ed )(?<!ed it )"
    rf"(?P<count>\d{{1,4}}|{'|'.join(_WORDS)}|[{_HAN}]?十[{_HAN}]?|[{_HAN}]) ?(?:more )?"
    r"(?:(?:times|x|runs|rounds|iterations|trials|retries)\b(?! \d| as | \w+er\b| more)"
    r"|(?P<counter>번(?!째|호)|회|回(?!目)|次|遍))"
)
#: The Korean, Japanese and Chinese words for "times" also number buses, trains and festivals.
_MOST_BY_COUNTER = 100


def times_asked(goal: str) -> int:
    """The count, or 0."""
    counts = (
        (_number(found["count"]), found["counter"]) for found in _TIMES.finditer(goal.lower())
    )
    return max((n for n, counter in counts if not counter or n <= _MOST_BY_COUNTER), default=0)


def _number(text: str) -> int:
    if text in _WORDS:
        return _WORDS[text]
    if text.isdecimal():
        return int(text)
    tens, ten, ones = text.rpartition("十")
    return 10 * (_HAN.index(tens) + 1) * bool(ten) + (_HAN.index(ones) + 1) * bool(ones)
