"""``loopfuse demo``: the detector at work on the packaged runs."""

from collections import Counter

from rich.text import Text

from loopfuse.cli import findings, options
from loopfuse.cli.terminal import console, progress
from loopfuse.errors import InputError
from loopfuse.packaged import SCENARIOS
from loopfuse.report.likeness import Likeness
from loopfuse.report.story import tell
from loopfuse.report.summary import Summary
from loopfuse.scan import Scanned, scan_runs
from loopfuse.transcripts import read_runs

_LOOP, _LOOK_ALIKE = "language_switch-a", "bulk_edit-a"


def demo(config: options.ConfigFile = None, html: options.Html = None) -> None:
    """Watch the detector on example runs. Needs no API key."""
    settings = options.load_config(None, config).derive(language="en")
    summary, shown = Summary(), {}
    for scanned in progress(scan_runs(read_runs([SCENARIOS]), settings), "Scanning the examples"):
        if isinstance(scanned, InputError):
            raise scanned
        summary.add(scanned)
        shown[scanned.run.id] = scanned
    likeness = Likeness(settings)

    _heading("A loop: one search, reworded in three languages")
    _show(shown[_LOOP], likeness, most=10)
    _heading("A look-alike: one edit, made in file after file")
    _show(shown[_LOOK_ALIKE], likeness, most=5)
    console.print("A high cosine is not enough: the score rises only when nothing new is done.")

    _heading("All the examples")
    findings.print_table(summary, 5)
    findings.print_totals(summary)
    flagged = Counter(
        (each.run.label.loop, bool(each.kind)) for each in shown.values() if each.run.label
    )
    loops, healthy = (
        f"{flagged[loop, True]} of the {flagged[loop, True] + flagged[loop, False]}"
        for loop in (True, False)
    )
    console.print(f"Flagged: {loops} loops, and {healthy} look-alikes.", style="bold")
    if html:
        findings.write_report(html, summary, settings)

    _heading("Next")
    console.print("  loopfuse demo --html report.html    these runs, with charts")
    console.print("  loopfuse scan FILE...               your own transcripts")
    console.print("  loopfuse scan FILE --explain ID     one of them, step by step")


def _heading(title: str) -> None:
    console.print()
    console.print(Text(title, "bold cyan"))


def _show(scanned: Scanned, likeness: Likeness, most: int) -> None:
    story = tell(scanned)
    findings.print_steps(story.nearby[:most], likeness)
    for alarm in story.alarms:
        findings.print_alarm(alarm, message=alarm is story.alarms[0])
    if not story.alarms:
        console.print(f"Left alone for all {len(scanned.verdicts)} steps.", style="bold green")
