"""Write a report as one HTML file that needs nothing else."""

import base64
import hashlib
import re
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from loopfuse.config import Config
from loopfuse.locales import language_of
from loopfuse.report import charts, summary
from loopfuse.report.similarity import StepSimilarity
from loopfuse.report.summary import Summary
from loopfuse.scan.private_file import write_private

_TEMPLATES = Path(__file__).parent / "templates"
# Scripts without spaces are compared character by character.
_PIECE = re.compile(r"[A-Za-z0-9_\u00c0-\u052f]+|.", re.DOTALL)


def write_page(path: Path, template: str, runs: Summary, config: Config, **context: object) -> None:
    """Render one command's template with ``context``. ``runs`` must have kept its details."""
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    page = _environment.get_template(template).render(
        runs=runs,
        rows=runs.rows,
        loops=config.loops,
        similarity=StepSimilarity(config),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )
    write_private(path, page.encode(errors="replace"))


def _mark_new(text: str, before: str | None) -> Markup:
    """Escaped text, with the words that ``before`` lacks marked."""
    known = set(_PIECE.findall(text if before is None else before))
    pieces = (
        escape(piece) if piece in known or not piece.isalnum() else f"<mark>{escape(piece)}</mark>"
        for piece in _PIECE.findall(text)
    )
    return Markup("".join(pieces).replace("</mark><mark>", "").replace("</mark> <mark>", " "))


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(charts=charts, counted=summary.counted, footnotes=summary.footnotes)
_environment.filters.update(
    tokens=summary.format_tokens,
    money=summary.format_cost,
    in_words=summary.format_saving,
    mark_new=_mark_new,
    number="{:,}".format,
    # Japanese and Chinese share characters and draw them differently.
    language=lambda text: language_of(text, "en"),
)
