"""Works out one point's packages from the user's requirements, the project's declarations and its wheels."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.builds.builder import Builder, BuildMemory, Product
from matrix_bisect.envs.builds.command import installs_itself
from matrix_bisect.envs.builds.request import source_folder
from matrix_bisect.envs.builds.wheels import Metadata, read_metadata, requirements_wheel
from matrix_bisect.envs.checkouts.slots import Checkout
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.environment import (
    Layers,
    declared_needs,
    from_the_users_tree,
    local_folder,
    needs_of_application,
)
from matrix_bisect.envs.project.files import Project, find_project
from matrix_bisect.envs.project.lists import RequirementLists
from matrix_bisect.envs.project.lock import Locked, find_lock, read_lock
from matrix_bisect.envs.project.needs import Needs
from matrix_bisect.envs.project.python import choose_python, first_supported
from matrix_bisect.envs.project.sources import Sources, read_sources
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.resolving.pylock import Pin
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.envs.resolving.resolver import Resolver
from matrix_bisect.envs.venv.pythons import Python, find_python
from matrix_bisect.inputs.packages.places import project_name
from matrix_bisect.model.probe import Probe, Shortcut
from matrix_bisect.model.project import Chosen, Declared
from matrix_bisect.model.recipe import Packages, Source
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.files import file_digest
from matrix_bisect.support.serial import digest

T = TypeVar("T")


@dataclass
class Memory:
    """What one run learns at one point, and uses at the next."""

    resolver: Resolver = field(default_factory=Resolver)
    built: BuildMemory = field(default_factory=BuildMemory)
    locks: dict[str, Locked] = field(default_factory=dict)
    resolutions: dict[str, list[Resolution]] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)  # packages that only a list for tests has asked for
    left_out: dict[str, str] = field(default_factory=dict)  # those of them that cannot be had, and why

    def leave_out(self, failure: SetupFailed) -> bool:
        """Do without the package that failed, if the named tests may well not need it. Return whether to try again."""
        package = failure.package if failure.kind in ("conflict", "unbuildable") else None
        # A repository that cannot be reached is no outage of the index, and only its own package is lost.
        package = package or next((name for name in self.optional if f"`{name} @ git+" in failure.reason), None)
        if package is None or package not in self.optional or package in self.left_out:
            return False
        self.left_out[package] = failure.reason
        return True

    def resolve(self, wanted: Packages, job: Job) -> Resolution:
        """Resolve, unless an earlier answer to the same requirements has the preferred versions already."""
        earlier = self.resolutions.setdefault(digest(replace(wanted, preferred={})), [])
        for resolution in earlier if wanted.preferred else ():
            chosen = {name: pin.version for name, pin in resolution.pins.items() if not pin.url}
            if chosen.items() <= wanted.preferred.items():
                return replace(resolution, wanted=wanted)
        resolution = self.resolver.resolve(wanted, job)
        if not any(resolution is other for other in earlier):
            earlier.append(resolution)
        return resolution


class Assembly:
    """The work on one point. `assemble` fills in the attributes that have no underscore."""

    def __init__(self, probe: Probe, wanted: Packages, memory: Memory, work: Path, job: Job) -> None:
        self._probe, self._wanted, self._memory, self._work, self._job = probe, wanted, memory, work, job
        self._metadata: dict[str, Metadata] = {}
        self._extras: dict[str, set[str]] = {}
        self.built: dict[str, tuple[Source, Product]] = {}
        self.self_installing: Builder | None = None
        self.shortcuts: list[Shortcut] = []
        self.notes: list[str] = []
        self.chosen = Chosen()
        self.key = ""  # of the packages, however the checkouts were installed
        self.resolution: Resolution

    def assemble(self, project: Checkout | None, dependency: Checkout | None, *, is_carried: bool) -> None:
        """Build the checkouts, and resolve everything."""
        recipe = self._probe.recipe
        if recipe.project and project:
            self._choose_python(recipe.project, project)
        if recipe.dependency and dependency:
            name = self._build(recipe.dependency, dependency)
            self._add_siblings(recipe.dependency, dependency, [], self._sources(recipe.dependency, dependency), name)
        attempts: Iterable[tuple[Packages, str]] = [(self._wanted, "")]
        if recipe.project and project:
            attempts = self._add_project(recipe.project, project, is_carried)
        self._resolve(attempts)

    @property
    def _python(self) -> Python:
        return find_python(self._wanted.python, self._wanted.base_env)

    def _choose_python(self, source: Source, checkout: Checkout) -> None:
        if source.declared and not (self._wanted.python or self._wanted.base_env):
            version, note = choose_python(find_project(checkout.folder, checkout.top), source.declared)
            self._wanted = replace(self._wanted, python=version)
            self.notes += filter(None, [note])

    def _build(self, source: Source, checkout: Checkout) -> str | None:
        """Build one folder of a checkout. Return the name of its wheel, if there is one."""
        # An isolated build sees none of the point's packages.
        seen = self._wanted if source.build else replace(self._wanted, requirements=())
        memory, probe = self._memory, self._probe
        builder = Builder(
            source, checkout, memory.resolver.resolve(seen, self._job), memory.resolver, probe.recipe.env,
            self._work, self._job, memory.built, probe.avoid,
        )  # fmt: skip
        if installs_itself(source.build):
            self.self_installing = builder
            self.shortcuts += ["incremental-build"] if checkout.leftovers else []
            return None
        product = builder.make()
        self.shortcuts += product.shortcuts
        if product.wheel is None:
            return None
        metadata = read_metadata(product.wheel, self._python.markers)
        if source.package and metadata.name != source.package:
            raise SetupFailed("unbuildable", f"this commit builds {metadata.name}, not {source.package}")
        self.built[metadata.name] = source, product
        self._metadata[metadata.name] = metadata
        self._extras[metadata.name] = set(source.build.extras if source.build else ())
        self._note_extras(probe.recipe.wanted.requirements)
        return metadata.name

    def _add_project(self, source: Source, checkout: Checkout, is_carried: bool) -> Iterable[tuple[Packages, str]]:
        """Build the user's project. Return the sets of packages to try for it."""
        project = find_project(checkout.folder, checkout.top)
        declared = source.declared or Declared(tests=False, use_lock=False)
        if self._wanted.exact:
            declared = replace(declared, tests=False, use_lock=False)
        name = self._build_project(source, checkout, project)
        needs = self._needs(project, name, declared, is_carried) if declared.tests else Needs()
        sources = read_sources(project, self._python.markers, {*needs.extras, *declared.extras})
        siblings = [checkout.top / folder for folder in declared.siblings]
        if not name and not project.table("project"):
            siblings += project.members  # the root of a workspace that is nothing else
        for folder in siblings:
            self._add_sibling(source, checkout, folder)
        self._add_siblings(source, checkout, needs.requirements, sources, name)
        if not source.declared or self._wanted.exact:
            return [(self._wanted, "")]
        lock = find_lock(project) if declared.use_lock else None
        locked = self._read_lock(lock, declared) if lock else Locked()
        self._describe(project, needs, lock if locked != Locked() else None)
        origin = (
            Path(source.path) if source.commit else Path(source.path, os.path.relpath(checkout.top, checkout.folder))
        )
        locked, sources = from_the_users_tree(locked, sources, checkout.top, origin)
        return Layers(self._with_a_working_pytest(declared), needs, locked, sources, project, self._python).attempts()

    def _with_a_working_pytest(self, declared: Declared) -> Packages:
        """Return the user's packages. For a commit that did not run as declared, pytest is no older than its Python."""
        wanted, supported = self._wanted, first_supported(self._python)
        if not (declared.is_rescue and wanted.as_of and "pytest" in wanted.requirements):
            return wanted
        runner = Packages(wanted.python, ("pytest",), indexes=wanted.indexes, as_of=supported)
        try:
            versions = self._memory.resolver.resolve(runner, self._job).versions
        except SetupFailed as failure:
            if failure.kind != "conflict":
                raise
            return wanted  # the index has none that old
        asked = {name_of(line) for line in wanted.requirements if line != "pytest"}
        # Only an exact pin is exempt from the date.
        operator = "==" if wanted.as_of < supported else ">="
        pins = [f"{name}{operator}{version}" for name, version in versions.items() if name not in asked]
        return replace(wanted, requirements=(*wanted.requirements, *pins))

    def _build_project(self, source: Source, checkout: Checkout, project: Project) -> str | None:
        try:
            return self._build(source, checkout)
        except SetupFailed as failure:
            if failure.kind != "unbuildable" or project.has_build_system or source.build or not source.declared:
                raise
            return None  # an application, whose [project] table only lists what it depends on

    def _needs(self, project: Project, name: str | None, declared: Declared, is_carried: bool) -> Needs:
        """Return what the tests need, less what this run has found that it cannot have."""
        static = project.table("project", "optional-dependencies")
        extras = self._metadata[name].extras if name else {str(canonicalize_name(k)): static[k] for k in static}
        lists = RequirementLists(
            project, name or project_name(project.folder), extras, self._python.markers["python_version"]
        )
        needs = declared_needs(lists, declared, self._probe.commands, is_carried=is_carried)
        essential = {*map(name_of, self._wanted.requirements), *map(name_of, self._requirements_of(name))}
        names = [name_of(line) for line in needs.requirements]
        self.chosen = Chosen(test_packages=tuple(dict.fromkeys(names)))
        if not name:
            needs = needs_of_application(project, needs)
            names = [name_of(line) for line in needs.requirements]
        self._memory.optional.update(set(names) - essential)
        left_out = {name: why for name, why in self._memory.left_out.items() if name in names}
        self.notes += [f"{name} was left out, as it cannot be installed: {why}" for name, why in left_out.items()]
        return replace(needs, requirements=[line for line in needs.requirements if name_of(line) not in left_out])

    def _read_lock(self, file: Path, declared: Declared) -> Locked:
        python = self._python
        key = digest(file_digest(file), str(file), python.markers, declared.groups, declared.extras)
        if key not in self._memory.locks:
            try:
                self._memory.locks[key] = read_lock(file, python.markers, declared.groups, declared.extras)
            except UsageError as error:
                self.notes.append(f"a lock that cannot be read was passed over: {error}")
                return Locked()
        return self._memory.locks[key]

    def _describe(self, project: Project, needs: Needs, lock: Path | None) -> None:
        parts = [needs.origin, f"at the versions in {project.shown(lock)}" if lock else ""]
        if any(parts) or self.built:
            installed = " and ".join(self.built)
            words = [f"Python {self._python.markers['python_version']}", installed, *parts]
            self.chosen = replace(self.chosen, summary=", ".join(filter(None, words)))

    def _sources(self, source: Source, checkout: Checkout) -> Sources:
        folder = source_folder(source, checkout) or checkout.folder
        return read_sources(Project(folder, checkout.top), self._python.markers, set())

    def _add_siblings(
        self, source: Source, checkout: Checkout, lines: list[str], sources: Sources, name: str | None
    ) -> None:
        """Build every project in the checkout that is required, so that no namesake on an index is tested."""
        asked = [Requirement(line) for line in self._wanted.requirements]
        # A version that is held for a dependency's own search is the index's, and must not hide its commits.
        pinned = {canonicalize_name(r.name) for r in asked if (r.specifier or r.url) and not source.package}
        waiting = [*lines, *self._wanted.requirements, *self._requirements_of(name)]
        waiting += [line for other in self.built for line in self._requirements_of(other)]
        seen = set()
        while waiting:
            line = waiting.pop()
            needed = name_of(line)
            folder = sources.folders.get(needed) or local_folder(line)
            if line in seen or needed in pinned or not folder or not folder.is_relative_to(checkout.top):
                continue
            seen.add(line)
            if needed not in self.built:
                self._add_sibling(source, checkout, folder)
                more = read_sources(Project(folder, checkout.top), self._python.markers, set())
                sources.folders = more.folders | sources.folders
            self._note_extras([line])
            waiting += self._requirements_of(needed)

    def _add_sibling(self, source: Source, checkout: Checkout, folder: Path) -> None:
        inside = folder.relative_to(checkout.top).as_posix()
        if not folder.is_dir():
            raise SetupFailed("unbuildable", f"this commit has no folder {inside}")
        if Project(folder, checkout.top).is_package and project_name(folder) not in self.built:
            sibling = Source(source.path, source.commit, inside)
            self._build(sibling, replace(checkout, folder=folder, leftovers=False))

    def _note_extras(self, lines: Iterable[str]) -> None:
        for requirement in map(Requirement, lines):
            if (name := canonicalize_name(requirement.name)) in self._extras:
                self._extras[name] |= requirement.extras

    def _requirements_of(self, name: str | None) -> list[str]:
        """Return what a built wheel requires, with the extras that are asked of it."""
        if name not in self._metadata:
            return []
        metadata = self._metadata[name]
        while True:
            extras = set(self._extras[name])
            optional = [line for extra in sorted(extras) for line in metadata.extras.get(canonicalize_name(extra), ())]
            self._note_extras(optional)
            if extras == self._extras[name]:
                return [*metadata.dependencies, *optional]

    def _resolve(self, attempts: Iterable[tuple[Packages, str]]) -> None:
        """Take the first set of packages that resolves, and put the real wheels in."""
        first: SetupFailed | None = None
        for wanted, note in attempts:
            try:
                resolution = self._memory.resolve(self._with_wheels(wanted), self._job)
            except SetupFailed as failure:
                if failure.kind != "conflict":
                    raise
                first = failure if first is None or failure.package else first
                continue
            self.notes += filter(None, [note])
            self.key = resolution.key
            real = {name: _pin(self._metadata[name], product.wheel) for name, (_, product) in self.built.items()}
            self.resolution = replace(resolution, pins=resolution.pins | real)
            return
        assert first
        reason = first.reason
        for name in self.built:
            reason = re.sub(rf"\b{re.escape(name)}==0(?![\w.])", name, reason)
        raise SetupFailed(first.kind, reason, first.package)

    def _with_wheels(self, wanted: Packages) -> Packages:
        """Ask for the built wheels in place of their namesakes."""
        if not self.built:
            return wanted
        lines = []
        for name, metadata in self._metadata.items():
            wanted = without_package(wanted, name)
            requirements = [line for line in self._requirements_of(name) if name_of(line) not in self.built]
            lines.append(f"{name} @ {requirements_wheel(name, metadata.requires_python, requirements).as_uri()}")
        # As overrides too: a commit's own version number may not suit those that depend on it.
        wanted = replace(wanted, requirements=(*wanted.requirements, *lines), overrides=(*wanted.overrides, *lines))
        if wanted.exact:  # a lock need not list what this commit depends on
            return replace(wanted, exact=False, overrides=tuple(dict.fromkeys(wanted.requirements + wanted.overrides)))
        return wanted


def _pin(metadata: Metadata, wheel: Path | None) -> Pin:
    assert wheel
    archive = {"path": str(wheel), "hashes": {"sha256": file_digest(wheel)}}
    return Pin({"name": metadata.name, "version": metadata.version, "archive": archive}, digest(archive["hashes"]))


def without_package(wanted: Packages, name: str | None) -> Packages:
    """Return the packages without one that a source build stands in for."""

    def others(lines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(line for line in lines if name_of(line) != name)

    def rest(table: Mapping[str, T]) -> dict[str, T]:
        return {key: value for key, value in table.items() if key != name}

    if name is None:
        return wanted
    return replace(
        wanted,
        requirements=others(wanted.requirements),
        overrides=others(wanted.overrides),
        constraints=others(wanted.constraints),
        subjects=tuple(other for other in wanted.subjects if other != name),
        preferred=rest(wanted.preferred),
        newest=rest(wanted.newest),
        ties=rest(wanted.ties),
    )
