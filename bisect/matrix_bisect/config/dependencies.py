"""The dependencies that a project declares, as far as they can be read without building it."""

from __future__ import annotations

import configparser
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_text, read_toml

from .folders import folders_up
from .table import as_list


def declared_dependencies(start: Path) -> list[Requirement]:
    """Return what pyproject.toml or else setup.cfg requires, in this folder or in the nearest one above it."""
    for folder in folders_up(start):
        if (folder / "pyproject.toml").is_file() or (folder / "setup.cfg").is_file():
            pyproject = read_optional_toml(folder / "pyproject.toml")
            return _parsed(_standard_lines(pyproject) or _setup_cfg_lines(folder))
    return []


def application_lines(folder: Path, pyproject: Mapping[str, Any]) -> list[str]:
    """Return what a project that is never built depends on: the standard list, Poetry's and the Pipfile's."""
    poetry = table_at(pyproject, "tool", "poetry", "dependencies")
    return [*_standard_lines(pyproject), *poetry_lines(folder, poetry), *pipfile_lines(folder, "packages")]


def poetry_lines(folder: Path, dependencies: Mapping[str, Any]) -> list[str]:
    """Return a table of Poetry's dependencies as requirements, without the optional ones."""
    lines = []
    for name, constraints in dependencies.items():
        if name == "python":
            continue
        for constraint in as_list(constraints):
            is_optional = isinstance(constraint, dict) and constraint.get("optional")
            if not is_optional:
                lines.append(_poetry_line(folder, name, constraint))
    return lines


def pipfile_lines(folder: Path, section: str) -> list[str]:
    """Return a section of a Pipfile as requirements. Entries with no version, such as paths, are left out."""
    pipfile = read_optional_toml(folder / "Pipfile")
    lines = []
    for name, entry in table_at(pipfile, section).items():
        version = entry.get("version") if isinstance(entry, dict) else entry
        if version:
            lines.append(name + version.strip("*"))  # "*" means any version
    return lines


def read_optional_toml(file: Path) -> dict[str, Any]:
    """Return the content of a TOML file, which is empty if there is no such file."""
    if not file.is_file():
        return {}
    return read_toml(file)


def table_at(document: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """Return the table under these keys. It is empty if it is missing, or is no table."""
    table = dict(document)
    for key in keys:
        inner = table.get(key)
        if not isinstance(inner, dict):
            return {}
        table = inner
    return table


def _standard_lines(pyproject: Mapping[str, Any]) -> list[str]:
    return list(table_at(pyproject, "project").get("dependencies", []))


def _setup_cfg_lines(folder: Path) -> list[str]:
    file = folder / "setup.cfg"
    if not file.is_file():
        return []
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes="#")
    try:
        parser.read_string(read_text(file))
    except configparser.Error as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    return parser.get("options", "install_requires", fallback="").strip().splitlines()


def _poetry_line(folder: Path, name: str, constraint: Any) -> str:
    """Return Poetry's own translation of one dependency, or only its name if Poetry refuses it."""
    from poetry.core.factory import Factory  # slow to import, and few projects need it

    try:
        return Factory.create_dependency(name, constraint, root_dir=folder).to_pep_508()
    except ValueError:
        return name


def _parsed(lines: list[str]) -> list[Requirement]:
    requirements = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # building the project will report it
            requirements.append(Requirement(line))
    return requirements
