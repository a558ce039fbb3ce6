"""The dependencies that a project declares, as far as they can be read without building it."""

from __future__ import annotations

import configparser
import contextlib
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml

from .project import folders_up


def declared_dependencies(start: Path) -> list[Requirement]:
    """Return the dependencies of the project in this folder, or in the nearest one above it."""
    for folder in folders_up(start):
        if (folder / "pyproject.toml").is_file() or (folder / "setup.cfg").is_file():
            found = []
            for line in _from_pyproject(folder / "pyproject.toml") or _from_setup_cfg(folder / "setup.cfg"):
                with contextlib.suppress(InvalidRequirement):  # building the project will report it
                    found.append(Requirement(line))
            return found
    return []


def _from_pyproject(file: Path) -> list[str]:
    return list(read_toml(file).get("project", {}).get("dependencies", [])) if file.is_file() else []


def _from_setup_cfg(file: Path) -> list[str]:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes="#")
    try:
        parser.read_string(read_text(file) if file.is_file() else "")
    except configparser.Error as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    return parser.get("options", "install_requires", fallback="").strip().splitlines()
