"""Where the data that ships with loopfuse lies."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

#: Example runs, in the labelled format.
SCENARIOS = _PACKAGE / "examples" / "scenarios.jsonl"

#: The wheel carries ``models/`` inside the package; a checkout has it at the top.
MODELS = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parents[1] / "models"
