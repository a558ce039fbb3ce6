"""The lock that a project has committed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.inputs.packages.markers import applies
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.recipe import NamedIndex

from .files import Project

LOCK_NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "Pipfile.lock")  # the first that exists is used


@dataclass(frozen=True)
class Locked:
    """What a lock says of each package. Which of them are installed is for the requirements to say."""

    versions: dict[str, str] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)
    ties: dict[str, NamedIndex] = field(default_factory=dict)  # the only index of each of these packages


def find_lock(project: Project) -> Path | None:
    """Return the project's own lock, or else that of its workspace, or None if there is neither."""
    for owner in (project, project.root):
        for name in LOCK_NAMES:
            if (owner.folder / name).is_file():
                return owner.folder / name
    return None


def read_lock(file: Path, markers: Mapping[str, str], groups: Sequence[str], extras: Sequence[str]) -> Locked:
    """Read the pins that apply to this Python. `groups` and `extras` choose where a lock has alternatives."""
    found = read_requirements(file, groups=groups, extras=extras)
    versions: dict[str, set[str]] = defaultdict(set)
    urls = {}
    for line in found.requirements:
        requirement = Requirement(line)
        if not applies(requirement, markers):
            continue
        name = str(canonicalize_name(requirement.name))
        if requirement.url:
            urls[name] = requirement.url
        else:
            versions[name].update(specifier.version for specifier in requirement.specifier)
    # A package that still has several versions is left to the resolver.
    pinned = {name: choices.pop() for name, choices in versions.items() if len(choices) == 1}
    return Locked(pinned, urls, found.ties)
