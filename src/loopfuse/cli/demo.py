"""``loopfuse demo``: the detector at work on the packaged runs."""

from collections import Counter

from loopfuse.cli import findings, options
from loopfuse.cli.outputs import check_outputs
from loopfuse.cli.terminal import console, progress
from loopfuse.packaged import SCENARIOS
from loopfuse.report.detail import run_detail
from loopfuse.report.similarity import StepSimilarity
from loopfuse.report.summary import Summary
from loopfuse.scan import Scanned, scan_runs
from loopfuse.scan.workers import or_raise
from loopfuse.transcripts import read_runs

_LOOP, _LOOK_ALIKE = "language_switch-a", "bulk_edit-a"


def demo(config: options.ConfigFile = None, html: options.Html = None) -> None:
    """Watch the detector on example runs. Needs no API key."""
    check_outputs({"--html": html}, [SCENARIOS, config])
    settings = options.load_config(None, config).derive(language="en")
    summary, shown = Summary(), {}
    runs = or_raise(scan_runs(read_runs([SCENARIOS]), settings))
    for scanned in progress(runs, "Scanning the examples"):
        summary.add(scanned)
        shown[scanned.run.id] = scanned
    similarity = StepSimilarity(settings)

    _heading("A loop: one search, reworded in three languages")
    _show(shown[_LOOP], similarity, most=10)
    _heading("A look-alike: one edit, made in file after file")
    _show(shown[_LOOK_ALIKE], similarity, most=5)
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
        findings.write_report(html, "scan.html", summary, settings)

    _heading("Next")
    console.print("  loopfuse demo --html report.html    these runs, with charts")
    console.print("  loopfuse scan FILE...               your own transcripts")
    console.print("  loopfuse scan FILE --explain ID     one of them, step by step")


def _heading(title: str) -> None:
    console.print()
    console.print(title, style="bold cyan")


def _show(scanned: Scanned, similarity: StepSimilarity, most: int) -> None:
    detail = run_detail(scanned)
    findings.print_steps(detail.nearby[:most], similarity)
    for alarm in detail.alarms:
        findings.print_alarm(alarm, message=alarm is detail.alarms[0])
    if not detail.alarms:
        console.print(f"Left alone for all {len(scanned.verdicts)} steps.", style="bold green")
