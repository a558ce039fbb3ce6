"""What users write to set up a run: options, `[tool.bisect]` and matrix files."""
