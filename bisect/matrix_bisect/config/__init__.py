"""What users write: options, `[tool.bisect]`, matrix files, lock files and tracker exports."""
