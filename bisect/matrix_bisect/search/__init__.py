"""Observations in; the next probes, or the answer, out. Nothing here does I/O."""
