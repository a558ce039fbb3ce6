"""What every reader returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse

from packaging.requirements import Requirement

from matrix_bisect.model.recipe import Indexes, NamedIndex

from .places import file_url, release_in_filename


@dataclass
class Requirements:
    """The packages that a file lists, and where it says that they come from."""

    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: Indexes = field(default_factory=Indexes)
    notes: list[str] = field(default_factory=list)  # for the user
    ties: dict[str, NamedIndex] = field(default_factory=dict)  # packages that a lock takes from an index of its own
    pre: bool = False  # whether pre-releases are allowed
    left_out: dict[str, str] = field(default_factory=dict)  # listed, but not to be installed: each with its version
    python: str | None = None  # the version of Python that a paste or a log names


def pin_requirement(name: str, pin: str) -> str:
    """Return the requirement for a pin, which is a version or `@ URL`."""
    if pin.startswith("@"):
        return f"{name} {pin}"
    return f"{name}=={pin}"


def installable(requirement: Requirement, folder: Path, found: Requirements) -> str | None:
    """Return the line to install. For a path that this machine lacks, that is the release in its name, or None."""
    if not requirement.url:
        return str(requirement)
    if ":" not in requirement.url:
        requirement.url = file_url(folder / requirement.url)
    url = urlparse(requirement.url)
    path = unquote(url.path)
    if url.scheme != "file" or os.path.exists(path):
        return str(requirement)

    # `pip freeze` in a container or a conda environment is full of these.
    release = release_in_filename(path)
    found.notes.append(
        f"{requirement.name} @ {requirement.url} is not on this machine, so {release or 'nothing'} stands in for it"
    )
    if not release:
        found.left_out[requirement.name] = requirement.url
        return None
    if requirement.marker:
        return f"{release}; {requirement.marker}"
    return str(release)
