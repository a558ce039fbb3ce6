"""The command that takes a search on, once the user has a repository for it."""

from __future__ import annotations

from matrix_bisect.config.spelling import join_without_secrets
from matrix_bisect.hunt.progress import Progress


def command_with_source(progress: Progress) -> str:
    """Return the same search with one more --source. What it has run so far is reused."""
    words = list(progress.settings.command_line)
    if not words:
        return ""
    end_of_options = words.index("--") if "--" in words else len(words)
    words[end_of_options:end_of_options] = ["--source", "PATH-OR-URL"]
    return join_without_secrets(words)
