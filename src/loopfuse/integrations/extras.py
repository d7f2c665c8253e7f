"""Say which extra to install when a framework is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        message = f'{error}. This integration needs an extra: pip install "loopfuse[{extra}]"'
        raise ImportError(message, name=error.name) from error
