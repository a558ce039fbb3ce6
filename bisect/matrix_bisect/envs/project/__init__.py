"""Reads the test environment that a project declares: its Python, its lock and what its tests need."""
