"""What a request says about repetition: how many times, for how long, over which numbers."""

import re

from loopfuse._detection.text import split

_ENGLISH = (
    "four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_KOREAN = (
    "네 다섯 여섯 일곱 여덟 아홉 열 열한 열두 열세 열네 열다섯 열여섯 열일곱 열여덟 열아홉".split()
)
_WORDS = {word: n for words in (_ENGLISH, _KOREAN) for n, word in enumerate(words, 4)}
_WORDS |= {
    "dozen": 12,
    "hundred": 100,
    "스무": 20,
    "서른": 30,
    "百": 100,
}
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_ONES = "one two three four five six seven eight nine".split()
for _tens, _word in enumerate(_TENS, 2):
    _WORDS |= {
        f"{_word}{gap}{one}": 10 * _tens + n for n, one in enumerate(_ONES, 1) for gap in "- "
    }
    _WORDS[_word] = 10 * _tens
# German, Spanish, French and Portuguese, from five to twenty.
for _words in (
    "fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn sechzehn siebzehn "
    "achtzehn neunzehn zwanzig",
    "cinco seis siete ocho nueve diez once doce trece catorce quince dieciséis diecisiete "
    "dieciocho diecinueve veinte",
    "cinq six sept huit neuf dix onze douze treize quatorze quinze seize dix-sept dix-huit "
    "dix-neuf vingt",
    "cinco seis sete oito nove dez onze doze treze catorze quinze dezesseis dezessete dezoito "
    "dezenove vinte",
):
    _WORDS |= {word: n for n, word in enumerate(_words.split(), 5)}
_HAN = "一二三四五六七八九"
# The look-arounds rule out ordinals, comparisons ("5 times faster"), products ("17 times 23") and
# reports of the past ("it failed 5 times").
_TIMES = re.compile(
    r"(?<![\da-z第제])(?<!ed )(?<!ed it )"
    rf"(?P<count>\d{{1,4}}|{'|'.join(sorted(_WORDS, key=len, reverse=True))}|"
    rf"[{_HAN}]?十[{_HAN}]?|[{_HAN}]) ?(?:more )?"
    r"(?:(?:times|x|runs|rounds|iterations|trials|retries|-?mal|veces|fois|vezes|volte|раза?)"
    r"\b(?! \d| as | \w+er\b| more)"
    r"|(?P<counter>번(?!째|호)|회|回(?!目)|次|遍))"
)
#: The Korean, Japanese and Chinese words for "times" also number buses, trains and festivals.
_MOST_BY_COUNTER = 100


_COUNT = re.compile(
    rf"(?<![\w#.-])(?:{'|'.join(sorted(_WORDS, key=len, reverse=True))})(?![a-z])"
    rf"|(?<![\da-z#.-])\d{{1,3}}(?![\d.])|[{_HAN}]?十[{_HAN}]?"
)
_MOST_THINGS = 50
_HOURS = re.compile(
    r"(?P<count>\d{1,2}|two|three|four|six|eight|두|세|二|两|三)? ?(?:个 ?)?"
    r"(?:hours?\b|hrs?\b|시간|時間|小时|小時|stunden?\b|horas?\b|heures?\b|час)"
)
_MINUTES = re.compile(r"(\d{2,3}) ?(?:min|분|分|мин)")
_FEW = {"two": 2, "두": 2, "二": 2, "两": 2, "three": 3, "세": 3, "三": 3, "four": 4, "six": 6}
_RANGE = re.compile(r"(?=(?<![a-z\d])([a-z]{0,8})(\d{1,12})\D{1,24}?(\d{1,12})(?!\d))")
_LONGEST_RANGE = 600


def seconds_asked(goal: str) -> int:
    """The longest time that the request names in hours or minutes, or 0."""
    goal = goal.lower()
    counts = [found["count"] or "1" for found in _HOURS.finditer(goal)]
    hours = [int(count) if count.isdecimal() else _FEW.get(count, 8) for count in counts]
    return max([0, *(3600 * n for n in hours), *(60 * int(n) for n in _MINUTES.findall(goal))])


def largest_count(goal: str) -> int:
    """The largest number in the request that could be a count of things to do, or 0."""
    return max(
        (n for n in map(_number, _COUNT.findall(goal.lower())) if n <= _MOST_THINGS), default=0
    )


def ranges(goal: str) -> list[bytes]:
    """The items that lie between two numbers of the request, as in "C017 to C040"."""
    items = []
    for prefix, first, last in _RANGE.findall(goal.lower())[:16]:
        if 3 < int(last) - int(first) <= _LONGEST_RANGE:
            numbers = [f"{n:0{len(first)}}" for n in range(int(first), int(last) + 1)]
            items += numbers + [prefix + number for number in numbers if prefix]
    return split(" ".join(items))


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
