"""
Builds the siblings of a project: the other projects in its checkout that it needs.

Otherwise a namesake from an index would be tested, and not the commit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from matrix_bisect.envs.checkouts.slots import Checkout
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.environment import local_folder
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.project.sources import Sources, read_sources
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.recipe import Source

from .wheels import PointBuilds


def build_sibling(builds: PointBuilds, source: Source, checkout: Checkout, folder: Path) -> None:
    """Build the project in one folder of a checkout, unless it is no package or is built already."""
    inside = folder.relative_to(checkout.top).as_posix()
    if not folder.is_dir():
        raise SetupFailed("unbuildable", f"this commit has no folder {inside}")
    if Project(folder, checkout.top).is_package and project_name(folder) not in builds.wheels:
        builds.build(Source(source.path, source.commit, inside), replace(checkout, folder=folder, leftovers=False))


def build_required_siblings(
    builds: PointBuilds, source: Source, checkout: Checkout, sources: Sources, more: Sequence[str] = ()
) -> None:
    """
    Build every project in the checkout that the point, its wheels or the lines in `more` require.

    `sources` says which folder holds which package. It gains what the siblings say in their turn.
    """
    # A version that is held for a dependency's own search is the index's, and must not hide its commits.
    from_an_index = set() if source.package else _pinned_names(builds.wanted.requirements)
    waiting = [*more, *builds.wanted.requirements]
    for name in builds.wheels:
        waiting += builds.requirements_of(name)
    seen = set()
    while waiting:
        line = waiting.pop()
        name = name_of(line)
        folder = sources.folders.get(name) or local_folder(line)
        if line in seen or name in from_an_index or not folder or not folder.is_relative_to(checkout.top):
            continue
        seen.add(line)
        if name not in builds.wheels:
            build_sibling(builds, source, checkout, folder)
            its_sources = read_sources(Project(folder, checkout.top), builds.python.markers, set())
            sources.folders = its_sources.folders | sources.folders
        builds.note_extras([line])
        waiting += builds.requirements_of(name)


def _pinned_names(lines: Sequence[str]) -> set[str]:
    """Return the packages of which these lines ask for certain versions, or for a URL."""
    return {name_of(line) for line in lines if Requirement(line).specifier or Requirement(line).url}
