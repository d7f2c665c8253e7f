import pytest

from loopfuse.transcripts import read_runs


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """The runs and errors of a file with this content."""
    path = tmp_path_factory.mktemp("transcripts") / "runs.jsonl"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_runs([path], **options))

    return read
