"""Follows a culprit commit into the submodule, the package or the other repository whose pin it moves."""
