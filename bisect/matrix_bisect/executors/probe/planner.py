"""Resolves a probe's recipe: checks out its sources, builds them, and settles every package."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix_bisect.envs.builds.builder import Builder, build_requirements
from matrix_bisect.envs.builds.request import source_folder
from matrix_bisect.envs.checkouts.carrying import carry_tests
from matrix_bisect.envs.checkouts.slots import Checkout, Checkouts
from matrix_bisect.envs.images.container import Container
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.envs.venv.installed import distributions
from matrix_bisect.envs.venv.pythons import python_on_path
from matrix_bisect.model.probe import Point, Probe, Shortcut
from matrix_bisect.model.project import Chosen
from matrix_bisect.model.recipe import Packages, Recipe, Source
from matrix_bisect.support.serial import digest

from .assembly import assemble
from .folders import sources_of
from .images import base_of, enter_image, runs_as_it_is
from .memory import Memory
from .wheels import BuiltWheel, PointBuilds, without_package


@dataclass(frozen=True)
class Plan:
    """A recipe, resolved. Nothing is installed yet."""

    point: Point
    resolution: Resolution | None  # None for the environment on PATH, and for an image as it is
    work: Path
    project: Checkout | None = None
    dependency: Checkout | None = None
    wheels: dict[str, BuiltWheel] = field(default_factory=dict)  # by package
    self_installing: Builder | None = None
    shortcuts: tuple[Shortcut, ...] = ()
    markers: tuple[str, ...] = ()  # pytest's, that carried tests use
    chosen: Chosen = Chosen()
    notes: tuple[str, ...] = ()
    container: Container | None = None


@dataclass(frozen=True)
class _CheckedOut:
    project: Checkout | None = None
    dependency: Checkout | None = None
    has_carried_tests: bool = False
    markers: tuple[str, ...] = ()
    outer: tuple[Checkout, ...] = ()  # one for each of the recipe's outer dependencies


class Planner:
    """Makes the plans of one run."""

    def __init__(self) -> None:
        self.memory = Memory()
        self._checkouts = Checkouts()

    @contextlib.contextmanager
    def plan(self, probe: Probe, hardware: tuple[str, ...], work: Path, job: Job) -> Iterator[Plan]:
        """Lend a probe's plan. Its checkouts are nobody else's meanwhile."""
        point = Point(env=probe.recipe.env, hardware=hardware, host=platform.node(), machine=describe_machine())
        if probe.recipe.packages is None:
            python = python_on_path()
            installed = {name: found.version for name, found in distributions(python.path).items()}
            yield Plan(replace(point, python=python.version, installed=installed), None, work)
            return
        probe, container = enter_image(probe, job)
        wanted = _from_indexes(probe.recipe)
        with contextlib.ExitStack() as stack:
            checked_out = self._check_out_sources(probe, wanted, job, stack)
            if probe.stage == "build-tools":
                tools = self._build_tools(wanted, probe.recipe.project, checked_out.project, job)
                plan = Plan(replace(point, installed=tools.versions), tools, work)
            elif container and runs_as_it_is(probe.recipe, container):
                plan = _plan_for_image_alone(point, probe.recipe, container, checked_out.project, work)
            else:
                builds = PointBuilds(probe, wanted, self.memory, work, job)
                plan = _assembled_plan(point, builds, checked_out, work)
            yield _in_container(plan, container) if container else plan

    def _check_out_sources(self, probe: Probe, wanted: Packages, job: Job, stack: contextlib.ExitStack) -> _CheckedOut:
        """Check out the sources until `stack` is closed. Undo the probe's commits, and add the tests that it names."""
        recipe = probe.with_edits().recipe
        outer = tuple(
            stack.enter_context(self._check_out(one, probe, wanted, job)) for one in recipe.outer_dependencies
        )
        dependency = None
        if recipe.dependency:
            dependency = stack.enter_context(self._check_out(recipe.dependency, probe, wanted, job))
        if not recipe.project:
            return _CheckedOut(dependency=dependency, outer=outer)

        project = stack.enter_context(self._check_out(recipe.project, probe, wanted, job))
        contents = []
        markers: list[str] = []
        for tests in recipe.project.tests:
            if carried := carry_tests(tests, project.top, recipe.project.carry):
                contents.append(carried.content)
                markers += carried.markers
        if contents:
            project = replace(project, tree=digest(project.tree, contents))
        return _CheckedOut(project, dependency, bool(contents), tuple(markers), outer)

    def _check_out(
        self, source: Source, probe: Probe, wanted: Packages, job: Job
    ) -> contextlib.AbstractContextManager[Checkout]:
        """Lend a checkout. What a build leaves in it is kept only for builds that see the same."""
        if not source.build:
            return self._checkouts.use(source, "", job, clean=False)
        flavour = digest(source.build, probe.recipe.env, self.memory.resolver.resolve(wanted, job).key)
        if "stored-wheel" in probe.avoid:
            flavour = digest(flavour, self.memory.builds.token)
        clean = bool(source.build.command) and "incremental-build" in probe.avoid
        return self._checkouts.use(source, flavour, job, clean=clean)

    def _build_tools(self, wanted: Packages, source: Source | None, checkout: Checkout | None, job: Job) -> Resolution:
        """Resolve what the project's build needs, and the builds of its source distributions."""
        lines = []
        if source and checkout and source.install and (folder := source_folder(source, checkout)):
            project = Project(folder, checkout.top)
            lines += build_requirements(project)
            if not wanted.exact:
                dependencies = project.table("project").get("dependencies", [])
                wanted = replace(wanted, requirements=(*wanted.requirements, *dependencies))
        lines += self.memory.resolver.build_requirements(wanted, job)
        tools = Packages(wanted.python, tuple(dict.fromkeys(lines)), indexes=wanted.indexes, as_of=wanted.as_of)
        return self.memory.resolver.resolve(replace(tools, image=wanted.image), job)


def _from_indexes(recipe: Recipe) -> Packages:
    """Return the packages that come from an index."""
    wanted = recipe.wanted
    for source in sources_of(recipe):
        if source.package:
            wanted = without_package(wanted, source.package)
    builds = [source.build.command for source in sources_of(recipe) if source.build]
    if any("-m pip" in " ".join(command) for command in (*builds, *recipe.setup)):
        return replace(wanted, requirements=(*wanted.requirements, "pip"))  # to run it is to ask for it
    return wanted


def _assembled_plan(point: Point, builds: PointBuilds, checked_out: _CheckedOut, work: Path) -> Plan:
    recipe = builds.probe.recipe
    project = checked_out.project
    dependency = checked_out.dependency
    assembly = assemble(builds, project, dependency, checked_out.outer, has_carried_tests=checked_out.has_carried_tests)
    resolution = assembly.resolution

    revisions = {}
    if project and project.commit:
        revisions[""] = project.commit
    if recipe.dependency and dependency and dependency.commit:
        revisions[recipe.dependency.package or "-"] = dependency.commit
    trees = [project and project.tree, dependency and dependency.tree, *(outer.tree for outer in checked_out.outer)]
    variables = recipe.env | dict.fromkeys(recipe.unset)
    point = replace(
        point,
        key=digest(assembly.key, trees, variables, point.hardware, machine()),
        python=resolution.python.version,
        installed=resolution.versions,
        revisions=revisions,
        built=tuple(builds.wheels),
        urls={name: pin.url for name, pin in resolution.pins.items() if pin.url and name not in builds.wheels},
    )
    return Plan(
        point,
        resolution,
        work,
        project=project,
        dependency=dependency,
        wheels=builds.wheels,
        self_installing=builds.self_installing,
        shortcuts=tuple(dict.fromkeys(builds.shortcuts)),
        markers=checked_out.markers,
        chosen=assembly.chosen,
        notes=assembly.notes,
    )


def _plan_for_image_alone(
    point: Point, recipe: Recipe, container: Container, project: Checkout | None, work: Path
) -> Plan:
    variables = recipe.env | dict.fromkeys(recipe.unset)
    point = replace(point, key=digest(project and project.tree, variables, point.hardware, machine()))
    if project and project.commit:
        point = replace(point, revisions={"": project.commit})
    if base := base_of(container):
        point = replace(point, python=base.python.version, installed=dict(sorted(base.versions.items())))
    return Plan(point, None, work, project=project)


def _in_container(plan: Plan, container: Container) -> Plan:
    key = digest(plan.point.key, container.key, container.mounts)
    return replace(plan, point=replace(plan.point, key=key, image=container.reference), container=container)


@functools.cache
def machine() -> tuple[object, ...]:
    """Return what could change an outcome on this machine, apart from its devices."""
    return platform.machine(), platform.release(), os.cpu_count(), _line_of_cpu_model()


def describe_machine() -> str:
    """Return words such as "Linux x86_64, AMD EPYC 9654"."""
    cpu_model = (_line_of_cpu_model() or "").partition(":")[2].strip()
    return ", ".join(filter(None, [f"{platform.system()} {platform.machine()}", cpu_model]))


@functools.cache
def _line_of_cpu_model() -> str | None:
    cpu_info = Path("/proc/cpuinfo")
    found = re.search(r"model name.*", cpu_info.read_text(errors="replace")) if cpu_info.exists() else None
    return found[0] if found else None
