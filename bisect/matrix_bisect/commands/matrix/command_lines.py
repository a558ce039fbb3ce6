"""Command lines that act on a matrix, for a person or a CI job to run."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from matrix_bisect.config.matrix import Matrix


def command_line(command: str, matrix: Matrix, *arguments: str) -> str:
    """Return a line for a command that takes the matrix file first, such as `matrix` or `sweep`."""
    return shlex.join(["bisect", command, _path_to(matrix), *arguments])


def search_command(matrix: Matrix, good: str, bad: str, test: str | None = None) -> str:
    """Return the line that searches between two cells."""
    words = ["bisect", "run", "--matrix", _path_to(matrix), "--good", f"cell:{good}", "--bad", f"cell:{bad}"]
    if test:
        words += ["--test", test]
    return shlex.join(words)


def _path_to(matrix: Matrix) -> str:
    if matrix.file.is_relative_to(Path.cwd()):
        return os.path.relpath(matrix.file)
    return str(matrix.file)
