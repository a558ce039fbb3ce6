"""Works out one point's packages from the user's requirements, the project's declarations and its wheels."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from matrix_bisect.envs.builds.request import source_folder
from matrix_bisect.envs.checkouts.slots import Checkout
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.environment import Attempt
from matrix_bisect.envs.project.files import Project, find_project
from matrix_bisect.envs.project.python import choose_python
from matrix_bisect.envs.project.sources import read_sources
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.model.project import Chosen
from matrix_bisect.model.recipe import Source

from .project import ProjectAtPoint
from .siblings import build_required_siblings
from .wheels import PointBuilds


@dataclass(frozen=True)
class Assembly:
    """Every package of one point."""

    resolution: Resolution  # with the built wheels in it
    key: str  # of the packages, however the checkouts were installed
    chosen: Chosen
    notes: tuple[str, ...]


def assemble(
    builds: PointBuilds,
    project: Checkout | None,
    dependency: Checkout | None,
    outer: Sequence[Checkout],
    *,
    has_carried_tests: bool,
) -> Assembly:
    """Build the checkouts, and resolve everything."""
    recipe = builds.probe.recipe
    notes = []
    if recipe.project and project:
        notes.append(_choose_python(builds, recipe.project, project))
    if recipe.dependency and dependency:
        _build_dependency(builds, recipe.dependency, dependency)
    for source, checkout in zip(recipe.outer_dependencies, outer, strict=True):
        _build_dependency(builds, source, checkout)

    attempts: Iterable[Attempt] = [Attempt(builds.wanted)]
    chosen = Chosen()
    if recipe.project and project:
        at_point = ProjectAtPoint(builds, recipe.project, project)
        attempts = at_point.build(has_carried_tests=has_carried_tests)
        chosen = at_point.chosen
        notes += at_point.notes

    resolution, note = _first_that_resolves(attempts, builds)
    notes.append(note)
    real_wheels = {name: wheel.pin for name, wheel in builds.wheels.items()}
    with_real_wheels = replace(resolution, pins=resolution.pins | real_wheels)
    return Assembly(with_real_wheels, resolution.key, chosen, tuple(filter(None, notes)))


def _choose_python(builds: PointBuilds, source: Source, checkout: Checkout) -> str | None:
    """Take the Python that the project declares, unless the user has named one. Return any note about that."""
    if not source.declared or builds.wanted.python or builds.wanted.base_env or builds.wanted.image:
        return None
    version, note = choose_python(find_project(checkout.folder, checkout.top), source.declared)
    builds.wanted = replace(builds.wanted, python=version)
    return note


def _build_dependency(builds: PointBuilds, source: Source, checkout: Checkout) -> None:
    builds.build(source, checkout)
    folder = source_folder(source, checkout) or checkout.folder
    sources = read_sources(Project(folder, checkout.top), builds.python.markers, set())
    build_required_siblings(builds, source, checkout, sources)


def _first_that_resolves(attempts: Iterable[Attempt], builds: PointBuilds) -> tuple[Resolution, str]:
    """Return the first resolution that succeeds, and its attempt's note. If none does, raise one of the conflicts."""
    conflict: SetupFailed | None = None
    for attempt in attempts:
        try:
            return builds.memory.resolve(builds.with_stand_ins(attempt.packages), builds.job), attempt.note
        except SetupFailed as failure:
            if failure.kind != "conflict":
                raise
            if conflict is None or failure.package:  # a package that is named may be one that we can leave out
                conflict = failure
    assert conflict
    reason = conflict.reason
    for name in builds.wheels:  # a stand-in has the version 0, which would puzzle the user
        reason = re.sub(rf"\b{re.escape(name)}==0(?![\w.])", name, reason)
    raise SetupFailed(conflict.kind, reason, conflict.package, git_packages=conflict.git_packages)
