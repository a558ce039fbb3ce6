"""What every part of `envs` asks about requirements."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.config.parsing import parse_requirement
from matrix_bisect.support.errors import UsageError

from .errors import SetupFailed

# What installers give to a project that has no [build-system] table. Older setuptools asks for wheel itself.
DEFAULT_BUILD_REQUIREMENTS = ("setuptools>=40.8.0", "wheel")


@functools.cache
def name_of(requirement: str) -> str:
    """Return the canonical name of the package that a requirement asks for."""
    return canonicalize_name(Requirement(requirement).name)


def build_requirements(pyproject: Mapping[str, Any], package: str | None = None) -> list[str]:
    """
    Return what a project's build backend needs, given the content of its pyproject.toml.

    Raise SetupFailed if a line is no requirement. The failure blames `package`, if that is given.
    """
    build_system = pyproject.get("build-system")
    if not isinstance(build_system, dict):
        build_system = {}
    lines = build_system.get("requires", DEFAULT_BUILD_REQUIREMENTS)
    try:
        return [str(parse_requirement(line)) for line in lines]
    except UsageError as error:
        raise SetupFailed("unbuildable", str(error), package) from None
