"""Builds the user's project at one point, and adds what it declares to the user's own requirements."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from matrix_bisect.envs.checkouts.slots import Checkout
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.project.environment import (
    Attempt,
    Layers,
    declared_needs,
    from_the_users_tree,
    needs_of_application,
)
from matrix_bisect.envs.project.files import find_project
from matrix_bisect.envs.project.lists import RequirementLists
from matrix_bisect.envs.project.lock import Locked, find_lock
from matrix_bisect.envs.project.needs import Needs
from matrix_bisect.envs.project.python import first_supported
from matrix_bisect.envs.project.sources import Sources, read_sources
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.project import Chosen, Declared
from matrix_bisect.model.recipe import Packages, Source
from matrix_bisect.support.errors import UsageError

from .siblings import build_required_siblings, build_sibling
from .wheels import PointBuilds


class ProjectAtPoint:
    """The user's project in one checkout. After `build`, `chosen` and `notes` say what was done, for the report."""

    def __init__(self, builds: PointBuilds, source: Source, checkout: Checkout) -> None:
        self.chosen = Chosen()
        self.notes: list[str] = []
        self._builds = builds
        self._source = source
        self._checkout = checkout
        self._project = find_project(checkout.folder, checkout.top)
        self._declared = source.declared or Declared(tests=False, use_lock=False)
        if builds.wanted.exact:
            self._declared = replace(self._declared, tests=False, use_lock=False)

    def build(self, *, has_carried_tests: bool) -> Iterable[Attempt]:
        """Build the project and its siblings. Return the sets of packages to try for it, strictest first."""
        builds = self._builds
        name = self._build_wheel()
        needs = self._needs_of_tests(name, has_carried_tests) if self._declared.tests else Needs()
        sources = read_sources(self._project, builds.python.markers, {*needs.extras, *self._declared.extras})
        self._build_siblings(name, needs, sources)
        if not self._source.declared or builds.wanted.exact:
            return [Attempt(builds.wanted)]

        lock = find_lock(self._project) if self._declared.use_lock else None
        locked = self._read_lock(lock) if lock else Locked()
        self._summarise(needs, lock if locked != Locked() else None)
        locked, sources = from_the_users_tree(locked, sources, self._checkout.top, self._top_of_users_tree())
        return Layers(self._with_a_working_pytest(), needs, locked, sources, self._project, builds.python).attempts()

    def _build_wheel(self) -> str | None:
        """Return the name of the project's wheel, or None if it is not installed."""
        source = self._source
        try:
            return self._builds.build(source, self._checkout)
        except SetupFailed as failure:
            # An application's [project] table may only list what it depends on.
            may_be_an_application = source.declared and not source.build and not self._project.has_build_system
            if failure.kind == "unbuildable" and may_be_an_application:
                return None
            raise

    def _build_siblings(self, name: str | None, needs: Needs, sources: Sources) -> None:
        folders = [self._checkout.top / folder for folder in self._declared.siblings]
        is_only_a_workspace = not name and not self._project.table("project")
        if is_only_a_workspace:
            folders += self._project.members
        for folder in folders:
            build_sibling(self._builds, self._source, self._checkout, folder)
        build_required_siblings(self._builds, self._source, self._checkout, sources, needs.requirements)

    def _needs_of_tests(self, name: str | None, has_carried_tests: bool) -> Needs:
        """Return what the tests need, less what this run has found that it cannot have."""
        builds = self._builds
        needs = declared_needs(self._lists(name), self._declared, builds.probe.commands, is_carried=has_carried_tests)
        self.chosen = Chosen(test_packages=tuple(dict.fromkeys(map(name_of, needs.requirements))))
        if not name:
            needs = needs_of_application(self._project, needs)

        needed = {name_of(line) for line in needs.requirements}
        essential = {name_of(line) for line in (*builds.wanted.requirements, *builds.requirements_of(name))}
        builds.memory.optional.update(needed - essential)
        left_out = {package: why for package, why in builds.memory.left_out.items() if package in needed}
        for package, why in left_out.items():
            self.notes.append(f"{package} was left out, as it cannot be installed: {why}")
        return replace(needs, requirements=[line for line in needs.requirements if name_of(line) not in left_out])

    def _lists(self, name: str | None) -> RequirementLists:
        """Return the project's lists of requirements. Its wheel knows the extras best, as some are dynamic."""
        project = self._project
        if name:
            extras = self._builds.wheels[name].metadata.extras
        else:
            written = project.table("project", "optional-dependencies")
            extras = {canonicalize_name(extra): lines for extra, lines in written.items()}
        python_version = self._builds.python.markers["python_version"]
        return RequirementLists(project, name or project_name(project.folder), extras, python_version)

    def _read_lock(self, file: Path) -> Locked:
        try:
            return self._builds.memory.read_lock(file, self._builds.python, self._declared)
        except UsageError as error:
            self.notes.append(f"a lock that cannot be read was passed over: {error}")
            return Locked()

    def _summarise(self, needs: Needs, lock: Path | None) -> None:
        parts = [" and ".join(self._builds.wheels), needs.origin]
        if lock:
            parts.append(f"at the versions in {self._project.shown(lock)}")
        if any(parts):
            python = f"Python {self._builds.python.markers['python_version']}"
            self.chosen = replace(self.chosen, summary=", ".join([python, *filter(None, parts)]))

    def _top_of_users_tree(self) -> Path:
        """Return the folder of the user's that corresponds to the top of the checkout."""
        if self._source.commit:
            return Path(self._source.path)
        return Path(self._source.path, os.path.relpath(self._checkout.top, self._checkout.folder))

    def _with_a_working_pytest(self) -> Packages:
        """Return the user's packages. For a commit that did not run as declared, pytest is no older than its Python."""
        builds = self._builds
        wanted = builds.wanted
        if not (self._declared.is_rescue and wanted.as_of and "pytest" in wanted.requirements):
            return wanted
        supported_since = first_supported(builds.python)
        oldest_pytest = Packages(wanted.python, ("pytest",), indexes=wanted.indexes, as_of=supported_since)
        try:
            versions = builds.memory.resolver.resolve(oldest_pytest, builds.job).versions
        except SetupFailed as failure:
            if failure.kind != "conflict":
                raise
            return wanted  # the index has none that old
        asked = {name_of(line) for line in wanted.requirements if line != "pytest"}
        # Only an exact pin is exempt from the date.
        operator = "==" if wanted.as_of < supported_since else ">="
        pins = [f"{name}{operator}{version}" for name, version in versions.items() if name not in asked]
        return replace(wanted, requirements=(*wanted.requirements, *pins))
