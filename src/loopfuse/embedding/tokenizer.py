"""Text to token ids, with ``tokenizers`` 1.x or 0.x."""

import ctypes
import sys
from pathlib import Path

import tokenizers


class Tokenizer:
    def __init__(self, path: Path) -> None:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:  # Before 1.0, which transformers and litellm still require.
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._encode = tokenizer.encode
        # Parsing a large vocabulary leaves about 50 MB free, which glibc keeps unless asked.
        if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(0)

    def __call__(self, text: str) -> list[int]:
        # sentence-transformers ignores outer white space; the library refuses lone surrogates.
        text = text.strip().encode(errors="replace").decode()
        ids: list[int] = self._encode(text, add_special_tokens=False).ids
        return ids
