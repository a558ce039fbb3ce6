"""A list of requirements that a project declares under some name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from matrix_bisect.inputs.packages.places import locate_requirement
from matrix_bisect.inputs.packages.requirements import read_requirements
from matrix_bisect.model.recipe import Indexes
from matrix_bisect.support.errors import UsageError


@dataclass
class Needs:
    """What one list asks for. It is false if it asks for nothing to be installed."""

    origin: str = ""  # for people, such as "the group test"
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)  # of the project itself
    groups: list[str] = field(default_factory=list)  # of the project itself
    indexes: Indexes = field(default_factory=Indexes)

    def __bool__(self) -> bool:
        return bool(self.requirements or self.extras or self.groups)

    def add_lines(self, lines: Iterable[object], folder: Path) -> Needs:
        """Add requirements, paths, and the `-r` and `-c` lines of pip's format. Other options are passed over."""
        for line in lines:
            self._add_line(str(line).strip(), folder)
        return self

    def add_file(self, file: Path) -> Needs:
        """Add a requirements file. One that cannot be read adds nothing."""
        try:
            found = read_requirements(file)
        except UsageError:
            return self
        self.requirements += found.requirements
        self.constraints += found.constraints
        if found.indexes != Indexes():
            self.indexes = found.indexes
        return self

    def _add_line(self, line: str, folder: Path) -> None:
        if line.startswith("-r"):
            self.add_file(folder / line.removeprefix("-r").strip())
        elif line.startswith("-c"):
            constraints = Needs().add_file(folder / line.removeprefix("-c").strip())
            self.constraints += constraints.requirements
        else:
            requirement = _requirement(line.removeprefix("-e").strip(), folder)
            if requirement:
                self.requirements.append(requirement)


def combined(parts: Iterable[Needs]) -> Needs:
    """Return all of these as one. Of those that name indexes, the last wins."""
    whole = Needs()
    origins = []
    for part in parts:
        if not part:
            continue
        if part.origin and part.origin not in origins:
            origins.append(part.origin)
        whole.requirements += part.requirements
        whole.constraints += part.constraints
        whole.extras += part.extras
        whole.groups += part.groups
        if part.indexes != Indexes():
            whole.indexes = part.indexes
    whole.origin = ", ".join(origins)
    return whole


def _requirement(line: str, folder: Path) -> str | None:
    """Return the requirement on a line, or None if it holds none."""
    is_place = line.startswith((".", "/", "file:", "git+"))
    if is_place:
        line = locate_requirement(line, folder) or ""
    try:
        return str(Requirement(line))
    except ValueError:
        return None
