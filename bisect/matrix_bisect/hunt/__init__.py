"""Drives a search, whatever it searches: it runs probes, judges them, and proves the answer."""
