"""The cache of built models. A missing one is built once, atomically, under a file lock."""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

from loopfuse.embedding import manifest as files
from loopfuse.embedding.manifest import find_folder, is_intact, read_manifest
from loopfuse.errors import ModelError


def built_folder(entry: Path, cache_dir: Path | None = None) -> Path:
    """Where the build of an entry belongs. A folder that is already built stays where it is."""
    if not (entry / files.GRAPH).exists():
        return entry
    root = cache_dir or os.environ.get("LOOPFUSE_CACHE") or platformdirs.user_cache_dir("loopfuse")
    return Path(root).expanduser().absolute() / read_manifest(entry).id


def pull(model: str | None = None, *, cache_dir: Path | None = None, download: bool = True) -> Path:
    """The folder of an intact build of a model. One that is missing or damaged is built now."""
    entry = find_folder(model)
    target = built_folder(entry, cache_dir)
    if target == entry:
        if is_intact(entry):
            return entry
        raise ModelError(
            f"{entry} is damaged, or was built by another version of loopfuse. "
            "Make it again with `loopfuse model pull --to FOLDER`"
        )
    try:
        if not is_intact(target):
            if read_manifest(entry).revision:
                _check_download_allowed(target, download)
            _build_once(entry, target)
    except OSError as error:
        raise ModelError(
            f"the model cache {target.parent} cannot be used ({error}). "
            "Set `cache_dir` or LOOPFUSE_CACHE to a folder that can be written"
        ) from error
    return target


def copy_built(folder: Path, to: Path) -> None:
    """Copy a built folder, to a new one or over an earlier copy."""
    to.mkdir(parents=True, exist_ok=True)
    if any(to.iterdir()) and not (to / files.CHECKSUMS).exists():
        raise ModelError(f"{to} holds other files; choose a new or empty folder")
    if not to.samefile(folder):
        # The checksums go first, so that the check above accepts an interrupted copy.
        for name in (files.CHECKSUMS, *files.BUILT):
            (to / name).unlink(missing_ok=True)  # A running process may have the old file mapped.
            shutil.copyfile(folder / name, to / name)


def _check_download_allowed(target: Path, download: bool) -> None:
    switches = [
        name
        for name in ("LOOPFUSE_OFFLINE", "HF_HUB_OFFLINE")
        if os.environ.get(name, "").lower() in ("1", "true", "yes", "on")
    ]
    if switches or not download:
        raise ModelError(
            f"{target} is {'damaged' if target.exists() else 'missing'}, and downloads are "
            f"forbidden by {' and '.join(switches) or 'the settings'}. Run `loopfuse model pull "
            "--to FOLDER` where they are allowed, and give that folder as `model`"
        )


def _build_once(entry: Path, target: Path) -> None:
    from filelock import FileLock, Timeout

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{target}.lock")  # The system releases it if its holder is killed.
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        print("loopfuse: waiting for another process to build the model", file=sys.stderr)
        held = lock.acquire()
    with held:
        if is_intact(target):
            return
        cache, prefix = target.parent, f"{target.name}.partial"
        for abandoned in cache.glob(f"{glob.escape(prefix)}*"):  # Left by builds that were killed.
            shutil.rmtree(abandoned, ignore_errors=True)
        # The folder's name is unique, in case a killed build's worker has not yet exited.
        with TemporaryDirectory(prefix=prefix, dir=cache, ignore_cleanup_errors=True) as scratch:
            _run_build(entry, Path(scratch, "built"))
            if target.exists():
                target.rename(Path(scratch, "damaged"))
            Path(scratch, "built").rename(target)


def _run_build(entry: Path, folder: Path) -> None:
    """Build in a subprocess, which keeps the build's memory and imports out of this one."""
    settings = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTHONIOENCODING": "utf-8",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "loopfuse.embedding.build", entry, folder],
        env=os.environ | settings,
        stdin=subprocess.PIPE,  # The worker exits when this closes.
        stdout=subprocess.PIPE,
    ) as worker:
        assert worker.stdout
        reason = worker.stdout.read().decode(errors="replace").strip()
        if status := worker.wait():
            raise ModelError(
                reason
                or f"the build ended with status {status}, perhaps for lack of memory. "
                "Run `loopfuse model pull` to try again"
            )
