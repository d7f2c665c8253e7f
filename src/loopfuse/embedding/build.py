"""The subprocess that builds a model: ``python -m loopfuse.embedding.build ENTRY FOLDER``.

It works in FOLDER's parent. Progress goes to standard error, and the reason for a failure to
standard output.
"""

import logging
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np

from loopfuse.embedding import manifest as files
from loopfuse.embedding.encoder import Encoder
from loopfuse.embedding.manifest import Manifest
from loopfuse.embedding.quantise import write_network, write_table
from loopfuse.embedding.tokenizer import Tokenizer
from loopfuse.errors import ModelError

#: How close a build must come to sentence-transformers on every reference text.
MIN_COSINE = 0.98


def build(entry: Path, folder: Path) -> None:
    manifest = files.read_manifest(entry)
    _print_progress(f"preparing the embedding model {manifest.name}; this happens once")
    sources = {name: _fetch(manifest, name, folder.parent) for name in manifest.sha256}
    _print_progress("converting it to int8")
    cosine = convert(entry, sources, folder)
    if not cosine >= MIN_COSINE:
        raise ModelError(
            f"in int8 on this machine, {manifest.name} matches its reference vectors at a cosine "
            f"of only {cosine:.3f}, where {MIN_COSINE} is needed. Choose another model"
        )
    files.write_checksums(folder)
    _print_progress(f"ready; its lowest cosine to the reference vectors is {cosine:.3f}")


def convert(entry: Path, sources: dict[str, Path], folder: Path) -> float:
    """Write the built files, and return their lowest cosine to the entry's reference vectors."""
    logging.disable(logging.WARNING)  # ONNX Runtime warns of preprocessing that we do ourselves.
    manifest, weights = files.read_manifest(entry), sources[files.WEIGHTS]
    with np.load(entry / files.REFERENCE) as reference:
        texts, vectors = reference["texts"].tolist(), reference["vectors"]
    folder.mkdir(exist_ok=True)
    files.write_manifest(manifest, folder)
    shutil.copyfile(sources[files.TOKENIZER], folder / files.TOKENIZER)
    ids = [ids[: manifest.max_tokens] for ids in map(Tokenizer(folder / files.TOKENIZER), texts)]
    samples = [manifest.prefix + text + manifest.suffix for text in ids]
    write_table(weights, manifest.table, folder / files.TABLE)
    write_network(weights, entry / files.GRAPH, manifest, samples, folder / files.NETWORK)
    embedded = np.array(list(map(Encoder(folder).embed_tokens, ids)))
    return float((embedded * vectors).sum(axis=1).min())


def _fetch(manifest: Manifest, name: str, scratch: Path) -> Path:
    """A file from the source. A copy in Hugging Face's cache is used, but none is left there."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    source, revision, expected = manifest.source, manifest.revision, manifest.sha256[name]
    if revision is None:
        path = Path(source, name)
    else:
        cached = try_to_load_from_cache(source, name, revision=revision)
        if isinstance(cached, str) and files.digest(Path(cached)) == expected:
            return Path(cached)
        _print_progress(f"downloading {name} from {source} on Hugging Face")
        try:
            path = Path(hf_hub_download(source, name, revision=revision, local_dir=scratch))
        except Exception as error:  # Its HTTP library, and so its errors, vary with its version.
            raise ModelError(
                f"downloading {name} from {source} failed ({error.__cause__ or error}). Try again, "
                "or run `loopfuse model pull --to FOLDER` elsewhere and give that folder as `model`"
            ) from error
    if files.digest(path) != expected:
        raise ModelError(
            f"{name} from {source} does not have the checksum in the manifest. "
            "Check any mirror or proxy; if the model itself has changed, export it again"
        )
    return path


def _print_progress(message: str) -> None:
    print(f"loopfuse: {message}", file=sys.stderr, flush=True)


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        build(Path(sys.argv[1]), Path(sys.argv[2]))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        reason = str(error) if isinstance(error, ModelError) else f"the build failed: {error!r}"
        print(" ".join(reason.split()))
        sys.exit(1)
