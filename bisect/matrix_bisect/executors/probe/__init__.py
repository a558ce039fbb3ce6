"""The one path from a probe to its outcome, on the machine that runs it."""
