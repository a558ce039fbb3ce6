"""The files that a command depends on without naming them: the code beside a script, and pytest's configuration."""

from __future__ import annotations

import os
from pathlib import Path

from matrix_bisect.config.folders import PYTEST_FILES, folders_up


def is_script(path: Path) -> bool:
    """Return whether the name is that of a Python or shell script."""
    return path.suffix in (".py", ".sh")


def is_code(path: Path) -> bool:
    """Return whether a script in the same folder could import or run this."""
    return is_script(path) or os.path.exists(path / "__init__.py")


def pytest_files(folder: Path) -> list[Path]:
    """Return the files that pytest would read in this folder and in those above it."""
    files = []
    for above in folders_up(folder):
        files += [above / name for name in PYTEST_FILES if os.path.isfile(above / name)]
    return files
