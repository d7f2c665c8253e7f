"""Measure the detector on labelled runs, and fit its thresholds to them."""
