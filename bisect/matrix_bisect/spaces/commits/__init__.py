"""The commits of a repository."""
