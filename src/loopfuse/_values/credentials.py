"""Find and mask text that is plainly a credential.

This runs on every step, so substring searches decide which patterns are tried, and where.
"""

import re
import string
from collections.abc import Iterator

from loopfuse._values.placeholders import HIDDEN, hidden, without_digests

Span = tuple[int, int]

#: How far beyond a cut a credential is followed, in characters.
REACH = 8192

_PASSWORDS = ("password", "passwd", "passphrase", "secret", "_pass")
_WIDE_PASSWORDS = ("비밀번호", "パスワード", "密码", "密碼")
_KEYS = tuple(
    f"{kind}{gap}key"
    for kind in ("api", "secret", "access", "private", "account", "subscription")
    for gap in ("", "_", "-", " ")
)
#: These also name harmless things, so their values must be long.
_TOKENS = ("token", "authorization", "cookie")
_SHORTEST_TOKEN = 8
_CURSOR = re.compile(r"(?:page|next|continuation|pagination|[be]os|pad).?token\Z")
_NAMES = (*_PASSWORDS, *_WIDE_PASSWORDS, *_KEYS, *_TOKENS)
_NAME_CHARS = 24
#: A longer value that is no credential is not searched for further names, to keep the work linear.
_LONG_VALUE = 100

# What follows a name. Quotes may be escaped, as in JSON that is itself inside JSON. The name may
# be one field of a record whose next field is ``value``.
_VALUE = (
    r"""(?:\\{0,3}["'])?(?P<sign>"""
    r"""(?:[,\s]|\\n){1,40}+(?:\\{0,3}["'])?[Vv]alue(?:\\{0,3}["'])?: ?"""
    r"""| {0,4}(?:=>|[:=：]) {0,4}| is | +|, ?(?=\\{0,3}["']))"""
    r"""(?:b?(?P<quote>\\{0,3}["'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n\\])){1,8192}+)"""
    r"""|(?P<scheme>(?i:basic|bearer|token) )?"""
    r"""(?P<bare>[^\s"'\\\[{(=](?:[^\s"'\\,&]|[,&](?=\w++(?!=)))*+))"""
)
_AFTER_NAME = re.compile(_VALUE)
#: Each name holds one of these, and its pattern finds where the name ends.
_STEMS = {
    stem: re.compile(stem + "(?:word|wd|phrase)?(?![a-z])")
    for stem in ("pass", "secret", "token", "key", "authorization", "cookie")
}
_CUES = (*_STEMS, "bearer ", "@", "curl ")
_WIDE_NAME = re.compile("|".join(_WIDE_PASSWORDS))
_LINE_END = re.compile(r"""[ \t]*(?:[\r\n"']|\\[rn"]|\Z)""")
_REST_OF_LINE = re.compile(r"""[^\r\n"'\\]*""")
_CODE = re.compile(
    r"[\w.]+[(\[]|\$[A-Z_{(]|\$\Z|(?:none|null|true|false|str|string|)\W*\Z", re.IGNORECASE
)
_OPTION = re.compile(r"""["']--[\w-]+\Z""")
_PAIR_START = re.compile(r"""[\[(]\\{0,3}["'][\w-]+\Z""")
_PAIR_END = re.compile(r"""\\{0,3}["'][\])]""")
_ELEMENT = re.compile(r">([^<>\n]{1,512})</")
_DIGIT = re.compile(r"[0-9]")

_BEARER = re.compile(r"bearer +((?=[a-z._~+/-]{0,64}[0-9]|[a-z._~+/-]{20})[\w.~+/-]{8,}=*)")
_URL_PASSWORD = re.compile(r"""://[^\s/:"'\[]{0,128}:(?!\d+\?\w+=)([^\s/"\\]{1,512})@""")
_CURL_USER = re.compile(r"""\s(?:-u ?|--user[ =])\\{0,3}["']?[\w.@-]*+:(?![$\[])([^\s"'\\]+)""")
_PRIVATE_KEY = re.compile(r"-----(begin|end) [a-z0-9 ]{0,20}private key(?: block)?-----")
_BASE64_LINES = string.ascii_lowercase + string.digits + "+/=\\\r\n"

# Keys with a well-known prefix are looked for only at the start of a long run of key characters.
_KEY_CHARACTERS = (string.ascii_letters + string.digits + "_-").encode()
_SHAPE = bytes(ord("a" if byte in _KEY_CHARACTERS else " ") for byte in range(256))
_LONG = b"a" * 18
_RUN = re.compile(_LONG + b"+")
_PREFIXED = re.compile(
    rb"(?:(?<=\\)[nrt]|(?<=%)[0-9A-F]{2})?("
    rb"(?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|hf_|gsk_"
    rb"|xai-|pplx-|r8_|tvly-|lsv2_|npm_|pypi-|dop_v1_|shpat_|GOCSPX-|AIza)"
    rb"(?=[a-z_-]{0,64}[A-Z0-9]|[a-z]{20})[\w-]{15,}"
    rb"|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    rb"|(?:(?<=ya29\.)|(?<=\bSG\.))[\w.-]+"
    rb"|eyJ[\w-]+(?:\.[\w-]*){2,4}"  # A JSON Web Token, signed or encrypted.
    rb")"
)


def is_credential(name: str, value: object) -> bool:
    """Whether a key or a parameter is named for a credential, and holds something."""
    name = name[-_NAME_CHARS:].lower()
    if not name.endswith(_NAMES) or value is None or isinstance(value, bool):
        return False
    if isinstance(value, str) and (not value or HIDDEN.fullmatch(value)):
        return False
    if name.endswith(_TOKENS):
        return isinstance(value, str) and len(value) >= _SHORTEST_TOKEN and not _CURSOR.search(name)
    return True


def masked(text: str, start: int = 0, end: int | None = None) -> str:
    """``text[start:end]``, with a placeholder for each credential that lies even partly in it."""
    offset = start - REACH if start > REACH else 0
    end = len(text) if end is None else end
    text, at, end = text[offset : end + REACH], start - offset, end - offset
    if not (spans := _find(text)):
        return text[at:end]
    kept = []
    for first, last in spans:
        if first < end and last > at:
            kept += [text[at:first], hidden(text[first:last])]
            at = last
    return "".join([*kept, text[at:end]])


def redacted(text: str) -> str:
    """Text to be shown or stored, with ``[hidden]`` for each credential."""
    return without_digests(masked(text))


def _find(text: str) -> list[Span]:
    data = text.encode("ascii", "replace")  # One byte for each character, so offsets agree.
    lower = data.lower().decode()
    spans: list[Span] = []
    for cue in _CUES:
        if cue in lower:
            spans += _near(cue, text, lower)
    if not text.isascii():
        spans += _named_values(text, _WIDE_NAME.finditer(text))
    if (shape := data.translate(_SHAPE)).find(_LONG) >= 0:
        starts = [run.start() for run in _RUN.finditer(shape)]
        spans += [key.span(1) for at in starts if (key := _PREFIXED.match(data, at))]
    return sorted(spans)


def _near(cue: str, text: str, lower: str) -> list[Span]:
    if cue == "bearer ":
        return [found.span(1) for found in _BEARER.finditer(lower)]
    if cue == "curl ":
        return [found.span(1) for found in _CURL_USER.finditer(lower, lower.index(cue))]
    if cue == "@":
        return [found.span(1) for found in _URL_PASSWORD.finditer(lower)]
    spans = _named_values(text, _STEMS[cue].finditer(lower))
    return [*spans, *_private_keys(lower)] if cue == "key" else spans


def _named_values(text: str, candidates: Iterator[re.Match[str]]) -> list[Span]:
    spans, done = [], 0
    for end in map(re.Match.end, candidates):
        name = text[max(end - _NAME_CHARS, 0) : end].lower()
        if end < done or not name.endswith(_NAMES):
            continue
        if element := _ELEMENT.match(text, end):
            spans += [element.span(1)] if is_credential(name, element[1]) else []
        elif found := _AFTER_NAME.match(text, end, end + REACH):
            if span := _value(text, name, found):
                spans.append(span)
                done = span[1]
            elif found.end() - end > _LONG_VALUE:
                done = found.end()
    return spans


def _value(text: str, name: str, found: re.Match[str]) -> Span | None:
    """Where the value after a name lies, if it is a credential and not prose or code."""
    group = "quoted" if found["quote"] else "bare"
    (start, stop), value, sign = found.span(group), found[group], found["sign"]
    if name.endswith("cookie") and not found["quote"] and "=" in value:
        stop = rest.end() if (rest := _REST_OF_LINE.match(text, start, start + REACH)) else stop
    elif sign.strip() == ",":  # In a list, a value follows only an option or the name of a pair.
        before = max(found.start() - 100, 0), found.start()
        is_pair = _PAIR_START.search(text, *before) and _PAIR_END.match(text, stop)
        if not (is_pair or _OPTION.search(text, *before)) or value.startswith("-"):
            return None
    elif sign.isspace():  # Only an option on a command line takes its value after a space.
        if not name.rpartition(" ")[2].startswith("--") or value.startswith(("-", "$")):
            return None
    elif not found["quote"]:
        ends_line = sign != " is " and _LINE_END.match(text, stop)
        assigned = sign == "=" or found["scheme"] or ends_line
        if _CODE.match(value) or not (assigned or _DIGIT.search(value)):
            return None
        stop = start + len(value.rstrip("})]"))
    return (start, stop) if is_credential(name, text[start:stop]) else None


def _private_keys(lower: str) -> Iterator[Span]:
    """Blocks in PEM format, also where a tool has cut off the first or the last line."""
    lines, at = [*_PRIVATE_KEY.finditer(lower)], 0
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        if line.start() < at:
            continue
        if line[1] == "end":
            start, at = at + len(lower[at : line.start()].rstrip(_BASE64_LINES)), line.end()
        elif following and following[1] == "end":
            start, at = line.start(), following.end()
        else:
            rest = lower[line.end() : following.start() if following else None]
            start, at = (
                line.start(),
                line.end() + len(rest) - len(rest.lstrip(_BASE64_LINES + " ")),
            )
        yield start, at
