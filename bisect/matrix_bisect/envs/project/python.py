"""Chooses the Python that a project's tests run on."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.venv.pythons import Python, find_python, installed_pythons
from matrix_bisect.model.project import Declared
from matrix_bisect.support.text import read_text

from .files import Project

_OLDEST_MINOR = 8  # uv and our hooks need 3.8
_RELEASE_YEAR_OFFSET = 2011  # Python 3.N comes out in October of the year 2011 + N
# A line of .python-version, such as `3.12`, `cpython@3.12.1`, or `3.13t` for a free-threaded Python.
_VERSION_LINE = re.compile(r"(?m)^\s*(?:c?python[-@]?)?(?P<minor>3\.\d+)(?:\.\d+)?(?P<threading>t?)")


class PythonChoice(NamedTuple):
    """The Python for one commit."""

    version: str | None  # None is the Python that runs us
    note: str | None  # says so, if the one that the project asked for is missing


def choose_python(project: Project, declared: Declared) -> PythonChoice:
    """
    Return the first Python that is installed and that the project allows. Raise SetupFailed if there is none.

    `.python-version` comes first, then the preferred one, then ours, and then the nearest to ours.
    """
    asked = None
    if declared.tests:  # otherwise the user has pins of their own, which may not suit it
        asked = version_file(project)
    requirement = required_python(project)
    note = None
    if asked and not _installed(asked):
        note = f".python-version asks for {asked}, which is not installed; `uv python install {asked}` adds it"

    for version in (asked, declared.python):
        if version and _will_do(version, requirement):
            return PythonChoice(version, note)
    if _will_do(None, requirement):
        return PythonChoice(None, note)
    nearest = nearest_allowed([requirement])
    if nearest:
        return PythonChoice(nearest, note)
    remedy = f"`uv python install '{requirement}'` installs one, or choose with --python"
    raise SetupFailed("conflict", f"the project needs Python {requirement}, and none is installed: {remedy}")


def version_file(project: Project) -> str | None:
    """Return the minor version in the nearest `.python-version`. Any patch release of it will do."""
    for owner in project.upwards:
        file = owner.folder / ".python-version"
        if not file.is_file():
            continue
        line = _VERSION_LINE.search(read_text(file))
        if line is None:
            return None
        return line["minor"] + line["threading"]
    return None


def required_python(project: Project) -> str:
    """Return the project's `requires-python`, which is empty if it has none."""
    standard = project.table("project").get("requires-python")
    if standard:
        return str(standard)
    poetry = project.table("tool", "poetry", "dependencies").get("python")
    if poetry:
        from poetry.core.constraints.version import parse_constraint  # slow to import

        return str(parse_constraint(poetry))
    flit = project.table("tool", "flit", "metadata").get("requires-python")
    if flit:
        return str(flit)
    return str(project.setup_argument("python_requires") or "")


def allows(requirement: str, python: Python) -> bool:
    """Return whether a Python meets a requirement. One that cannot be read allows any."""
    alternatives = requirement.split("||")  # as Poetry joins them
    try:
        return any(SpecifierSet(one).contains(python.version, prereleases=True) for one in alternatives)
    except InvalidSpecifier:
        return True


def nearest_allowed(requirements: Collection[str], minor: int | None = None) -> str | None:
    """
    Return the installed version that meets all requirements and is nearest to 3.`minor`, or to ours.

    Of two that are equally near, the older is taken.
    """
    target = _our_minor() if minor is None else minor
    allowed = []
    for python in _usable():
        if all(allows(requirement, python) for requirement in requirements):
            allowed.append(_minor(python))
    if not allowed:
        return None
    nearest = min(sorted(allowed), key=lambda other: abs(other - target))
    return f"3.{nearest}"


def python_of_the_day(moment: str) -> str | None:
    """Return an installed Python that was in use at a moment, or None if ours was."""
    year = int(moment[:4])
    # Packages support a Python from the year after its release.
    minor = year - 1 - _RELEASE_YEAR_OFFSET
    if minor >= _our_minor():
        return None
    return nearest_allowed([], minor)


def first_supported(python: Python) -> str:
    """Return a moment by which the usual tools had come to work on this Python: the end of the year of its release."""
    year = _RELEASE_YEAR_OFFSET + _minor(python)
    return f"{year}-12-31T00:00:00Z"


def _will_do(version: str | None, requirement: str) -> bool:
    python = _installed(version)
    return python is not None and allows(requirement, python)


def _installed(version: str | None) -> Python | None:
    """Return the Python of this version, or None if it is missing or too old for us."""
    try:
        python = find_python(version)
    except SetupFailed:
        return None
    if _minor(python) < _OLDEST_MINOR:
        return None
    return python


@cache
def _usable() -> list[Python]:
    """Return the Pythons that may be chosen unasked. Debug and free-threaded builds have `abiflags`, and may not."""
    return [python for python in installed_pythons() if _minor(python) >= _OLDEST_MINOR and not python.abiflags]


def _our_minor() -> int:
    return _minor(find_python(None))


def _minor(python: Python) -> int:
    return int(python.markers["python_version"].partition(".")[2])
