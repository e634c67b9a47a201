"""Judges what a detected recipe gives on the sample, whichever detector proposed it."""
