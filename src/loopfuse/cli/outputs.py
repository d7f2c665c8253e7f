"""Refuse output files that would lose something, before any work is done."""

import os
import stat
import sys
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import IO

from loopfuse.errors import InputError
from loopfuse.transcripts.folders import identity, list_folder

#: An existing file with another suffix is not replaced. `--html *.jsonl` would otherwise write over
#: the first transcript, which is then not among the inputs.
_SUFFIXES = {"--html": (".html", ".htm"), "--output": (".toml",)}


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """``outputs`` are by option. ``inputs`` are files, folders of transcripts, or ``-``."""
    given = {option: path for option, path in outputs.items() if path}
    taken: dict[Hashable, str] = {_stream(sys.stdout): "standard output"}
    for source in filter(None, inputs) if given else ():
        if str(source) == "-":
            taken[_stream(sys.stdin)] = "standard input"
        for file in list_folder(source).files if source.is_dir() else [source]:
            taken[_file(file)] = f"the input {file}"
    for option, path in given.items():
        _check_place(path)
        if other := taken.get(_file(path)):
            raise InputError(f"{path}: {option} is the same file as {other}; choose another name")
        taken[_file(path)] = option
        suffixes = _SUFFIXES.get(option)
        has_content = path.is_file() and path.stat().st_size
        if suffixes and has_content and path.suffix.lower() not in suffixes:
            raise InputError(
                f"{path}: exists and is no {suffixes[0]} file, so {option} will not replace it"
            )


def _check_place(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path}: is a folder; give the name of a file")
    if path.exists() and not path.is_file():
        return
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise InputError(f"{path}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"{path}: cannot be written")


def _file(path: Path) -> Hashable:
    """The same for all names of a file. Some file systems ignore case, so new names do too."""
    return identity(path) if path.exists() else os.path.realpath(path).casefold()


def _stream(stream: IO[str]) -> Hashable:
    """The identity of the file that a standard stream is redirected to or from, if it is."""
    try:
        status = os.fstat(stream.fileno())
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
