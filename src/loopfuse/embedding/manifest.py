"""What a model folder holds.

An *entry* is what ``models/`` ships: a manifest, a graph without weights and reference vectors.
A *built* folder is what an encoder runs from; it is made from an entry and the published weights.
"""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import xxhash

from loopfuse.errors import ModelError
from loopfuse.packaged import MODELS

DEFAULT_MODEL = "granite-embedding-107m-multilingual"

MANIFEST = "manifest.json"
TOKENIZER = "tokenizer.json"
# In an entry:
GRAPH = "graph.onnx"
REFERENCE = "reference.npz"
# At the source:
WEIGHTS = "model.safetensors"
# In a built folder:
NETWORK = "int8.onnx"
TABLE = "table.npy"
BUILT = (MANIFEST, TOKENIZER, NETWORK, TABLE)
CHECKSUMS = "loopfuse.seal"

#: Raise this when the build changes the vectors or the files, so that caches are built anew.
_BUILD_VERSION = 1


class Calibration(msgspec.Struct, frozen=True):
    """Median cosines, which differ widely between models."""

    unrelated: float
    paraphrase: float


class Manifest(msgspec.Struct, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"^[^/\\]+$")]
    """Part of the name of a folder in the cache."""
    source: str
    """A Hugging Face repository, or the absolute path of a sentence-transformers folder."""
    revision: str | None
    """The repository's commit; None for a folder."""
    licence: str | None
    sha256: dict[str, str]
    """The checksum of each file that comes from the source."""
    table: str
    """The name of the token embedding table among the weights."""
    dimension: int
    heads: int
    pooling: Literal["cls", "mean"]
    """For information only, since pooling is part of the graph."""
    max_tokens: int
    """The longest input, without the tokens in ``prefix`` and ``suffix``."""
    prefix: list[int]
    suffix: list[int]
    calibration: Calibration
    float_layers: int
    """How many matrix products stay in float32: those with the largest activation outliers."""

    @property
    def id(self) -> str:
        content = msgspec.json.encode((_BUILD_VERSION, self), order="deterministic")
        return f"{self.name}-{xxhash.xxh32_hexdigest(content)}"


def shipped_models() -> list[str]:
    return sorted(path.parent.name for path in MODELS.glob(f"*/{GRAPH}"))


def find_folder(model: str | None) -> Path:
    """The entry or built folder that a ``model`` setting means."""
    name, shipped = model or DEFAULT_MODEL, shipped_models()
    if name in shipped:
        return MODELS / name
    folder = Path(name).expanduser()
    if not (folder / MANIFEST).is_file():
        raise ModelError(
            f"model {name!r} is neither one of {', '.join(shipped)} nor a folder with a "
            f"{MANIFEST}. `loopfuse model export` makes one from a sentence-transformers model"
        )
    return folder.resolve()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Manifest)
    except (ValueError, msgspec.MsgspecError) as error:
        raise ModelError(f"{path} is not a model manifest: {error}") from error


def write_manifest(manifest: Manifest, folder: Path) -> None:
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def digest(path: Path, algorithm: Any = "sha256") -> str:
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, algorithm).hexdigest())


def write_checksums(folder: Path) -> None:
    """Mark a built folder as complete."""
    (folder / CHECKSUMS).write_bytes(_checksums(folder))


def is_intact(folder: Path) -> bool:
    """Whether a folder is as the build left it. A damaged table would load, and give nonsense."""
    try:
        return (folder / CHECKSUMS).read_bytes() == _checksums(folder)
    except (FileNotFoundError, NotADirectoryError):
        return False


def _checksums(folder: Path) -> bytes:
    """Every start computes these, so they use XXH3, which is much faster than SHA-256."""
    lines = [f"{digest(folder / name, xxhash.xxh3_64)} {name}\n" for name in BUILT]
    return f"recipe {_BUILD_VERSION}\n{''.join(lines)}".encode()
