"""What every reader returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.requirements import Requirement

from matrix_bisect.model.recipe import Indexes, NamedIndex

from .places import release_in_filename


@dataclass
class Requirements:
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: Indexes = field(default_factory=Indexes)
    notes: list[str] = field(default_factory=list)
    ties: dict[str, NamedIndex] = field(default_factory=dict)  # packages that a lock takes from an index of its own
    pre: bool = False
    left_out: dict[str, str] = field(default_factory=dict)  # listed, but not to be installed: each with its version
    python: str | None = None  # the version of Python that a paste or a log names


def installable(requirement: Requirement, folder: Path, found: Requirements) -> list[str]:
    """Return the line to install. For a path that this machine lacks, that is the release in its name, or nothing."""
    if not requirement.url:
        return [str(requirement)]
    if ":" not in requirement.url:
        requirement.url = Path(os.path.abspath(folder / requirement.url)).as_uri()
    url = urlparse(requirement.url)
    if url.scheme != "file" or os.path.exists(unquote(url.path)):
        return [str(requirement)]
    # `pip freeze` in a container or a conda environment is full of these.
    release = release_in_filename(unquote(url.path))
    found.notes.append(
        f"{requirement.name} @ {requirement.url} is not on this machine, so {release or 'nothing'} stands in for it"
    )
    if not release:
        found.left_out[requirement.name] = requirement.url
        return []
    return [f"{release}; {requirement.marker}" if requirement.marker else release]
