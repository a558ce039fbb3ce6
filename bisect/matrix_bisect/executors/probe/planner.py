"""Resolves a probe's recipe: checks out its sources, builds them, and settles every package."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from matrix_bisect.envs.builds.builder import Builder, Product, build_requirements
from matrix_bisect.envs.builds.request import source_folder
from matrix_bisect.envs.checkouts.carrying import carry_tests
from matrix_bisect.envs.checkouts.slots import Checkout, Checkouts
from matrix_bisect.envs.checkouts.undoing import undo
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.project.files import Project
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.envs.venv.installed import distributions
from matrix_bisect.envs.venv.pythons import python_on_path
from matrix_bisect.executors.devices import machine
from matrix_bisect.model.probe import Point, Probe, Shortcut
from matrix_bisect.model.project import Chosen
from matrix_bisect.model.recipe import Packages, Source
from matrix_bisect.support.serial import digest

from .assembly import Assembly, Memory, without_package


@dataclass(frozen=True)
class Plan:
    """A recipe, resolved. Nothing is installed yet."""

    point: Point
    resolution: Resolution | None
    work: Path
    project: Checkout | None = None
    dependency: Checkout | None = None
    built: dict[str, tuple[Source, Product]] = field(default_factory=dict)  # by the name of its wheel
    self_installing: Builder | None = None
    shortcuts: tuple[Shortcut, ...] = ()
    markers: tuple[str, ...] = ()  # of carried tests
    chosen: Chosen = Chosen()
    notes: tuple[str, ...] = ()


class Planner:
    def __init__(self) -> None:
        self.checkouts, self.memory = Checkouts(), Memory()

    @contextlib.contextmanager
    def plan(self, probe: Probe, hardware: tuple[str, ...], work: Path, job: Job) -> Iterator[Plan]:
        """Lend the plan. Its checkouts are nobody else's meanwhile."""
        recipe = probe.recipe
        point = Point(env=recipe.env, hardware=hardware, host=platform.node())
        if recipe.packages is None:
            python = python_on_path()
            installed = {name: found.version for name, found in distributions(python.path).items()}
            yield Plan(replace(point, python=python.version, installed=installed), None, work)
            return
        with contextlib.ExitStack() as stack:
            wanted = _wanted(probe)
            dependency = project = None
            markers: tuple[str, ...] = ()
            if recipe.dependency:
                dependency = stack.enter_context(self._check_out(recipe.dependency, probe, wanted, job))
                dependency = undo(dependency, probe.undo)
            if recipe.project:
                project = stack.enter_context(self._check_out(recipe.project, probe, wanted, job))
                project = undo(project, () if dependency else probe.undo)
            own_tree = project and project.tree
            if project and recipe.project:
                project, markers = _with_tests(project, recipe.project)
            if probe.stage == "build-tools":
                tools = self._build_tools(wanted, recipe.project, project, job)
                yield Plan(replace(point, installed=tools.versions), tools, work)
                return
            assembly = Assembly(probe, wanted, self.memory, work, job)
            assembly.assemble(project, dependency, is_carried=bool(project and project.tree != own_tree))
            resolution = assembly.resolution
            checkouts = {"": project, (recipe.dependency and recipe.dependency.package) or "-": dependency}
            trees = [checkout and checkout.tree for checkout in checkouts.values()]
            variables = recipe.env | dict.fromkeys(recipe.unset)
            point = replace(
                point,
                key=digest(assembly.key, trees, variables, hardware, machine()),
                python=resolution.python.version,
                installed=resolution.versions,
                revisions={name: found.commit for name, found in checkouts.items() if found and found.commit},
                built=tuple(assembly.built),
                urls={name: pin.url for name, pin in resolution.pins.items() if pin.url and name not in assembly.built},
            )
            yield Plan(
                point, resolution, work, project, dependency, assembly.built, assembly.self_installing,
                tuple(dict.fromkeys(assembly.shortcuts)), markers, assembly.chosen, tuple(assembly.notes),
            )  # fmt: skip

    def _check_out(
        self, source: Source, probe: Probe, wanted: Packages, job: Job
    ) -> contextlib.AbstractContextManager[Checkout]:
        """Lend a checkout. What a build leaves in it is kept only for builds that see the same."""
        flavour = ""
        if source.build:
            flavour = digest(source.build, probe.recipe.env, self.memory.resolver.resolve(wanted, job).key)
        if source.build and "stored-wheel" in probe.avoid:
            flavour = digest(flavour, self.memory.built.token)
        clean = bool(source.build and source.build.command) and "incremental-build" in probe.avoid
        return self.checkouts.use(source, flavour, job, clean=clean)

    def _build_tools(self, wanted: Packages, source: Source | None, checkout: Checkout | None, job: Job) -> Resolution:
        """Resolve what the project's build needs, and the builds of its source distributions."""
        lines = []
        if source and checkout and source.install and (folder := source_folder(source, checkout)):
            project = Project(folder, checkout.top)
            lines += build_requirements(project)
            dependencies = project.table("project").get("dependencies", [])
            if not wanted.exact:
                wanted = replace(wanted, requirements=(*wanted.requirements, *dependencies))
        lines += self.memory.resolver.build_requirements(wanted, job)
        tools = Packages(wanted.python, tuple(dict.fromkeys(lines)), indexes=wanted.indexes, as_of=wanted.as_of)
        return self.memory.resolver.resolve(tools, job)


def _wanted(probe: Probe) -> Packages:
    """Return the packages that come from an index."""
    recipe = probe.recipe
    wanted = without_package(recipe.wanted, recipe.dependency.package if recipe.dependency else None)
    builds = [source.build.command for source in (recipe.project, recipe.dependency) if source and source.build]
    if any("-m pip" in " ".join(command) for command in (*builds, *recipe.setup)):
        return replace(wanted, requirements=(*wanted.requirements, "pip"))  # to run it is to ask for it
    return wanted


def _with_tests(checkout: Checkout, source: Source) -> tuple[Checkout, tuple[str, ...]]:
    """Add the named tests that the commit lacks. Return the markers that they use too."""
    carried = list(filter(None, (carry_tests(tests, checkout.top, source.carry) for tests in source.tests)))
    if not carried:
        return checkout, ()
    tree = digest(checkout.tree, [one.content for one in carried])
    return replace(checkout, tree=tree), tuple(marker for one in carried for marker in one.markers)
