"""Find the transcripts of a folder, and tell them from the other files in it."""

import os
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

from loopfuse.errors import InputError

_JSON = r"\.(?:json|jsonl|ndjson|traj)"
#: A number after the suffix comes from log rotation.
_READABLE = re.compile(rf"{_JSON}(?:\.\d+)?(?:\.(?:gz|zstd?))?$", re.IGNORECASE)
_OTHER_COMPRESSION = re.compile(rf"{_JSON}\.(?:bz2|xz|lzma|lz4|br|zip|7z)$", re.IGNORECASE)
_COPY_OR_ARCHIVE = re.compile(rf"{_JSON}\b|\.(?:zip|7z|tgz|tar)\b", re.IGNORECASE)
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"')


@dataclass(slots=True)
class Listing:
    files: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)
    """What is not read, although it may hold transcripts."""
    errors: list[InputError] = field(default_factory=list)


def identity(path: Path) -> Hashable:
    """The same value for every name of one file or folder."""
    try:
        status = path.stat()
    except OSError:
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def list_folder(folder: Path) -> Listing:
    """What a folder and those below it hold, in a fixed order. Links are followed."""
    listing = Listing()
    visited = set()

    def refuse(error: OSError) -> None:
        listing.errors.append(InputError(f"{error.filename}: cannot be read: {error.strerror}"))

    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(root)
        if identity(here) in visited:
            folders.clear()
            continue
        visited.add(identity(here))
        hidden = (here / name for name in folders if name.startswith("."))
        listing.left_out += filter(_holds_json, hidden)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            _sort_in(here / name, listing)
    listing.files.sort()
    return listing


def _sort_in(file: Path, listing: Listing) -> None:
    # Opening a pipe or a device could block. A broken link is opened, so that it is reported.
    is_special = os.path.exists(file) and not os.path.isfile(file)
    if file.name.startswith(".") or is_special:
        listing.left_out += [file] if _READABLE.search(file.name) else []
    elif _READABLE.search(file.name):
        listing.files.append(file)
    elif _OTHER_COMPRESSION.search(file.name):
        listing.errors.append(InputError(f"{file}: only gzip and Zstandard are read; unpack it"))
    elif _COPY_OR_ARCHIVE.search(file.name) or _is_json_log(file):
        listing.left_out.append(file)


def _holds_json(folder: Path) -> bool:
    return any(_READABLE.search(name) for _, _, names in os.walk(folder) for name in names)


def _is_json_log(file: Path) -> bool:
    if file.suffix.lower() not in ("", ".log", ".txt"):
        return False
    try:
        with file.open("rb") as opened:
            return _JSON_START.match(opened.read(256)) is not None
    except OSError:
        return True
