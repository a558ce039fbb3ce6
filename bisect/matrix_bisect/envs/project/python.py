"""Chooses the Python that a project's tests run on."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.venv.pythons import Python, find_python, installed_pythons
from matrix_bisect.model.project import Declared
from matrix_bisect.support.text import read_text

from .files import Project

_OLDEST_MINOR = 8  # uv and our hooks need 3.8


def choose_python(project: Project, declared: Declared) -> tuple[str | None, str | None]:
    """
    Return the version to use, where None is the Python that runs us, and a note if that is not what was asked for.

    `.python-version` comes first, then the preferred one, then ours, and then the nearest to ours that is installed.
    """
    asked = version_file(project) if declared.tests else None  # the user's own pins may not suit it
    requirement = required_python(project)
    note = None
    for version in [*filter(None, [asked, declared.python]), None]:
        python = _installed(version)
        if python and allows(requirement, python):
            return version, note
        if version and version == asked and not python:
            note = f".python-version asks for {asked}, which is not installed; `uv python install {asked}` adds it"
    if nearest := nearest_allowed([requirement]):
        return nearest, note
    remedy = f"`uv python install '{requirement}'` installs one, or choose with --python"
    raise SetupFailed("conflict", f"the project needs Python {requirement}, and none is installed: {remedy}")


def version_file(project: Project) -> str | None:
    """Return the minor version in the nearest `.python-version`. Any patch release of it will do."""
    for owner in project.upwards:
        file = owner.folder / ".python-version"
        if file.is_file():
            found = re.search(r"(?m)^\s*(?:c?python[-@]?)?(3\.\d+)(?:\.\d+)?(t?)", read_text(file))
            return found[1] + found[2] if found else None
    return None


def required_python(project: Project) -> str:
    """Return the project's `requires-python`, which is empty if it has none."""
    if standard := project.table("project").get("requires-python"):
        return str(standard)
    if poetry := project.table("tool", "poetry", "dependencies").get("python"):
        from poetry.core.constraints.version import parse_constraint  # slow to import

        return str(parse_constraint(poetry))
    flit = project.table("tool", "flit", "metadata").get("requires-python")
    return str(flit or project.setup_argument("python_requires") or "")


def allows(requirement: str, python: Python) -> bool:
    """Return whether a Python meets a requirement. Poetry joins alternatives with `||`."""
    try:
        return any(SpecifierSet(part).contains(python.version, prereleases=True) for part in requirement.split("||"))
    except InvalidSpecifier:
        return True


def nearest_allowed(requirements: Iterable[str], minor: int | None = None) -> str | None:
    """Return the installed version that meets all requirements and is nearest to 3.`minor`, or to ours."""
    requirements = list(requirements)
    target = _minor(find_python(None)) if minor is None else minor
    allowed = [python for python in _usable() if all(allows(text, python) for text in requirements)]
    nearest = min(allowed, key=lambda python: (abs(_minor(python) - target), _minor(python)), default=None)
    return nearest.markers["python_version"] if nearest else None


def python_of_the_day(moment: str) -> str | None:
    """Return an installed Python that was in use at a moment, or None if ours was."""
    # Python 3.N comes out in October of the year 2011 + N, and packages support it from the next year on.
    minor = int(moment[:4]) - 2012
    return None if minor >= _minor(find_python(None)) else nearest_allowed([], minor)


def first_supported(python: Python) -> str:
    """Return a moment by which the usual tools had come to work on this Python: the end of the year of its release."""
    return f"{2011 + _minor(python)}-12-31T00:00:00Z"


def _installed(version: str | None) -> Python | None:
    try:
        python = find_python(version)
    except SetupFailed:
        return None
    return python if _minor(python) >= _OLDEST_MINOR else None


@cache
def _usable() -> list[Python]:
    return [python for python in installed_pythons() if _minor(python) >= _OLDEST_MINOR and not python.abiflags]


def _minor(python: Python) -> int:
    return int(python.markers["python_version"].partition(".")[2])
