"""Any other command. It has no tests, so it is judged by its exit status and by what it prints."""

from __future__ import annotations

from matrix_bisect.model.recipe import Command

from .protocol import TestRunner


class Plain(TestRunner):
    """Accepts whatever no other runner does."""

    def accepts(self, command: Command) -> bool:
        """Accept every command."""
        return True
