"""Tells which folders hold a project that can be installed."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

from matrix_bisect.config.dependencies import table_at
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_toml


def is_installable(folder: Path) -> bool:
    """
    Return whether a folder has a setup.py, or a pyproject.toml with more than the settings of tools.

    A pyproject.toml that cannot be read counts, so that the build says what is wrong with it. Otherwise the tests
    of such a commit would run without the project.
    """
    if (folder / "setup.py").is_file():
        return True
    file = folder / "pyproject.toml"
    if not file.is_file():
        return False
    try:
        return _declares_project(file, file.read_bytes())
    except UsageError:
        return True


def project_folder(start: Path, top: Path, levels: int | None = None) -> Path | None:
    """Return the nearest folder that can be installed, from `start` up to `top`. At most `levels` are looked at."""
    folders = [folder for folder in (start, *start.parents) if folder.is_relative_to(top)]
    for folder in folders[:levels]:
        if is_installable(folder):
            return folder
    return None


@lru_cache(maxsize=64)
def _declares_project(file: Path, _content: bytes) -> bool:
    """Read a pyproject.toml once for each content. Every probe asks several times, and the file seldom changes."""
    pyproject = read_toml(file)
    tables = [pyproject.get("project"), pyproject.get("build-system"), table_at(pyproject, "tool").get("poetry")]
    return any(_is_declared(table) for table in tables)


def _is_declared(table: object) -> bool:
    """Return whether a table is there in its own right, and not only as the parent of one like [project.urls]."""
    if not isinstance(table, dict):
        return False
    only_holds_tables = bool(table) and all(isinstance(value, dict) for value in table.values())
    return not only_holds_tables
