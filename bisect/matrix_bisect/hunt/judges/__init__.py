"""Judges say whether an outcome is good or bad."""
