"""Rebuilds the scorer and the default thresholds in ``models/``; see docs/accuracy.md."""
