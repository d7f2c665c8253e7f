"""Images, audio and files, which take a number of tokens that their size in bytes does not tell."""

import base64
import re

from loopfuse._values import Fields, first, name_of
from loopfuse.transcripts.blocks import BINARY

#: A screenshot, a minute of audio and a PDF of three pages. ``bytes`` is content of no known type.
MEDIA_TOKENS = {"image": 1500, "audio": 2000, "file": 6000, "bytes": 1500}

_PLACEHOLDER = re.compile(rf"\[({'|'.join(MEDIA_TOKENS)}) [0-9a-f]{{12}}\]")
#: Placeholders are looked for in this many characters, to keep the time bounded.
_SEARCHED = 32_000
_DATA_URL = re.compile(r"data:([\w.+-]{1,20})/[\w.+;=-]{1,100};base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{64}")
_SIGNATURE = re.compile(
    rb"(?P<image>\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP)"
    rb"|(?P<audio>RIFF....WAVE|ID3[\x02-\x04]|OggS|fLaC)|(?P<file>%PDF-|....ftyp)",
    re.DOTALL,
)
_MIME_KEYS = ("mime_type", "mimeType", "media_type")
_PAYLOAD_KEYS = frozenset(
    {"source", "data", "base64", "url", "file", "file_id", "file_data", "file_url", "file_uri"}
    | {"fileUri", "image_url", "input_audio"}
)
#: A record with any other key, such as an entry of a folder listing, only describes a file.
_BLOCK_KEYS = _PAYLOAD_KEYS.union(
    _MIME_KEYS,
    ("type", "id", "detail", "filename", "title", "context", "citations", "cache_control"),
    ("source_type", "extras", "kind", "display_name"),
)


def kind_of_type(mime_type: str) -> str:
    kind = mime_type.partition("/")[0]
    return kind if kind in ("image", "audio") else "file"


def kind_of_bytes(data: bytes | bytearray | memoryview) -> str | None:
    match = _SIGNATURE.match(bytes(data[:16]))
    return match.lastgroup if match else None


def kind_of_text(text: str) -> str | None:
    """What a data URL holds, or a text that is a file in base64."""
    if match := _DATA_URL.match(text):
        return kind_of_type(match[1])
    return kind_of_bytes(base64.b64decode(text[:24])) if _BASE64.match(text) else None


def kind_of_block(block: Fields) -> str | None:
    """What any provider's content block holds, if that is not text."""
    if _PAYLOAD_KEYS.isdisjoint(block) or len(block) > len(_BLOCK_KEYS):
        return None
    if any(v is not None and k not in _BLOCK_KEYS and str(k)[:1] != "_" for k, v in block.items()):
        return None
    if kind := BINARY.get(name_of(block.get("type")) or ""):
        return kind
    mime_type = name_of(first(block, *_MIME_KEYS)) or "text/"
    return None if mime_type.startswith(("text/", "application/json")) else kind_of_type(mime_type)


def placeholder_tokens(text: str) -> int:
    """The tokens of all that the placeholders in a text stand for."""
    if "[" not in text[:_SEARCHED]:
        return 0
    return sum([MEDIA_TOKENS[kind] for kind in _PLACEHOLDER.findall(text, 0, _SEARCHED)])
