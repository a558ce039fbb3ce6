"""Compares what two runs printed or wrote: text, JSON, CSV and arrays. Nothing in an output is ever run."""
