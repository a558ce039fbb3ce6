"""What a build is given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from matrix_bisect.envs.checkouts.slots import Checkout
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.project.folders import is_installable, project_folder
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.recipe import Source

_NEAREST_FIRST = ("*/", "*/*/", "*/*/*/")  # where a package is looked for, from the top of a checkout


@dataclass(frozen=True)
class BuildRequest:
    """A checkout to build, and the point that it is built for."""

    source: Source
    checkout: Checkout
    resolution: Resolution  # of everything but the source itself
    resolver: Resolver
    variables: Mapping[str, str]  # the point's own
    work: Path
    job: Job

    @cached_property
    def project_folder(self) -> Path | None:
        """The folder that is installed, or None if this commit has none."""
        return source_folder(self.source, self.checkout)

    @property
    def has_command(self) -> bool:
        """Whether the user has given a command that builds it."""
        return bool(self.source.build and self.source.build.command)

    def read_project(self) -> Project:
        """Return the project that is installed. Its files are read anew, as a build may have changed them."""
        assert self.project_folder
        return Project(self.project_folder, self.checkout.top)


def source_folder(source: Source, checkout: Checkout) -> Path | None:
    """Return the folder that is installed. It is looked for at every commit, as projects move."""
    nearest = project_folder(checkout.folder, checkout.top)
    if not source.package:
        if nearest and Project(nearest, checkout.top).is_package:
            return nearest
        return None
    if nearest and project_name(nearest) == source.package:
        return nearest
    return _folder_of_package(source.package, checkout.top) or nearest


def _folder_of_package(package: str, top: Path) -> Path | None:
    for pattern in _NEAREST_FIRST:
        for folder in sorted(top.glob(pattern)):
            if is_installable(folder) and project_name(folder) == package:
                return folder
    return None
