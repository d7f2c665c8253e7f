"""One tokenizer over both generations of the ``tokenizers`` library."""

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

    def __call__(self, text: str) -> list[int]:
        # The library refuses lone surrogates.
        text = text.encode(errors="replace").decode()
        ids: list[int] = self._encode(text, add_special_tokens=False).ids
        return ids
