"""Finds a project's configuration, from the folder in which a command was started."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from matrix_bisect.support.errors import UsageError

PYTEST_FILES = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_MARKER_OPTION = re.compile(r"""(^|[\s"'=])-m""")
_LONGEST_ADDOPTS = 500  # characters that are read after the key


def folders_up(start: Path) -> Iterator[Path]:
    """Yield `start` and the folders above it, as far as the top of its repository."""
    for folder in (start, *start.parents):
        yield folder
        if (folder / ".git").exists():
            return


def default_matrix(start: Path) -> Path | None:
    """Return the nearest `matrices/default.toml`, or the only file in that folder."""
    for folder in folders_up(start):
        files = _matrix_files(folder)
        default = folder / "matrices" / "default.toml"
        if default in files:
            return default
        if len(files) == 1:
            return files[0]
        if files:
            return None
    return None


def require_default_matrix(start: Path) -> Path:
    """Return the default matrix file. If there is none, raise a UsageError that says what to do."""
    if default := default_matrix(start):
        return default
    names = []
    for folder in folders_up(start):
        names += [file.name for file in _matrix_files(folder)]
    if names:
        raise UsageError(f"matrices/ has no default.toml; name one of: {', '.join(sorted(names))}")
    raise UsageError("no matrix file: name one, or write matrices/default.toml with `bisect init`")


def _matrix_files(folder: Path) -> list[Path]:
    return list((folder / "matrices").glob("*.toml"))


def configuration_picks_markers(folder: Path) -> bool:
    """Return whether every pytest in a folder may be given `-m`, which deselects a test even when it is named."""
    return any(map(_MARKER_OPTION.search, _added_options(folder)))


def _added_options(folder: Path) -> list[str]:
    """Return the texts in which options may be added to every run of pytest in a folder."""
    texts = [os.environ.get("PYTEST_ADDOPTS", "")]
    for above in folders_up(folder):
        for name in PYTEST_FILES:
            file = above / name
            if file.suffix != ".py" and file.is_file():
                _, _, after_key = file.read_text(errors="replace").partition("addopts")
                texts.append(after_key[:_LONGEST_ADDOPTS])
    return texts
