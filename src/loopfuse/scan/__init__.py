"""Replay recorded runs through the detector."""

from loopfuse.scan.runs import Saving, Scanned, replay, scan, scan_runs

__all__ = ["Saving", "Scanned", "replay", "scan", "scan_runs"]
