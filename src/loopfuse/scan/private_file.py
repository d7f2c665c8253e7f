"""Write a file that only its owner can read."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, content: bytes) -> None:
    """Replace ``path`` with a new file, so that nobody who has the old one open sees the content.

    A pipe or a device, such as ``/dev/stdout``, is written to as it is.
    """
    if path.exists() and not path.is_file():
        path.write_bytes(content)
        return
    target = path.resolve()
    descriptor, draft = tempfile.mkstemp(prefix=".loopfuse-", dir=target.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise
