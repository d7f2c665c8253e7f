"""Text to unit vectors."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from loopfuse._locks import ForkSafeLock
from loopfuse.embedding.cache import built_folder, pull
from loopfuse.embedding.manifest import NETWORK, TABLE, TOKENIZER, find_folder, read_manifest
from loopfuse.errors import ModelError

#: ``embed`` reads this many characters for each token that it may keep. English has about four.
_CHARACTERS_PER_TOKEN = 8
#: ``tokenize`` reads this many characters, far more than any model takes in.
MAX_CHARACTERS = 60_000

_Items = TypeVar("_Items", str, list[int])


class Encoder:
    """A built model. It is safe to share between threads, and to use after a fork."""

    def __init__(self, folder: Path) -> None:
        from loopfuse.embedding.runtime import open_session
        from loopfuse.embedding.tokenizer import Tokenizer

        self._manifest = manifest = read_manifest(folder)
        self.id = manifest.id
        self.dimension = manifest.dimension
        self.calibration = manifest.calibration
        self._tokenize = Tokenizer(folder / TOKENIZER)
        self._session = open_session(folder / NETWORK)
        # The token table is most of the model. It is memory-mapped, so unused rows cost nothing.
        self._table = np.asarray(np.load(folder / TABLE, mmap_mode="r"))

    def tokenize(self, text: str) -> list[int]:
        """Token ids, without special tokens. Text past ``MAX_CHARACTERS`` is sampled."""
        return self._tokenize(ends(text, MAX_CHARACTERS))

    def embed_tokens(self, ids: Sequence[int]) -> NDArray[np.float32]:
        """The unit vector of one text. More tokens than the model takes are sampled."""
        manifest = self._manifest
        ids = ends(list(ids), manifest.max_tokens)
        rows = self._table.take(manifest.prefix + ids + manifest.suffix)
        tokens = rows["values"] * rows["scale"]
        vector: NDArray[np.float32] = self._session.run(["vector"], {"tokens": tokens[None]})[0]
        return vector

    def embed(self, text: str, max_tokens: int = 128) -> NDArray[np.float32]:
        """The unit vector of a text; a long one is represented by its start and its end."""
        if max_tokens < 1:
            raise ValueError(f"max_tokens must be at least 1, not {max_tokens}")
        ids = self.tokenize(ends(text, max_tokens * _CHARACTERS_PER_TOKEN))
        return self.embed_tokens(ends(ids, max_tokens))


def ends(items: _Items, limit: int) -> _Items:
    """Sample a long text by its start, which gives the topic, and its end, the conclusion."""
    tail = limit // 3
    return items if len(items) <= limit else items[: limit - tail] + items[len(items) - tail :]


_loaded: dict[tuple[Path, str], Encoder] = {}
_loading = ForkSafeLock()


def load_encoder(
    model: str | None = None, *, cache_dir: Path | None = None, download: bool = True
) -> Encoder:
    """The process's one encoder for a shipped model or a folder, built first if need be."""
    try:
        entry = find_folder(model)
        key = built_folder(entry, cache_dir), read_manifest(entry).id
        with _loading.lock:
            if key not in _loaded:
                _loaded[key] = Encoder(pull(model, cache_dir=cache_dir, download=download))
            return _loaded[key]
    except Exception as error:  # ONNX Runtime and tokenizers raise plain exceptions.
        raise ModelError(
            f"cannot load the embedding model: {str(error).rstrip('.')}. To run without one, and "
            "miss reworded loops, set `semantic = false`."
        ) from error
