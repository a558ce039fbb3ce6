"""From a probe to its outcome."""
