"""
From what is asked for to exact files.

uv does the resolving. On its way there a question passes through these steps, each of which may ask more than once:

1. `extremes` pins the packages that are wanted at their latest or lowest.
2. `dates` rules out the releases that came after a date.
3. `relaxing` lifts our own restrictions where they cause a conflict.
4. `question` calls uv.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.indexes.choices import excluding_later
from matrix_bisect.envs.indexes.releases import Release
from matrix_bisect.envs.indexes.settings import InstallerSettings, load_settings
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.uv import BuildTools, Uv
from matrix_bisect.envs.venv.base import Base, read_base
from matrix_bisect.envs.venv.borrowing import Borrowed, borrow
from matrix_bisect.envs.venv.pythons import Python, python_for
from matrix_bisect.model.events import Activity
from matrix_bisect.model.recipe import Packages
from matrix_bisect.support.serial import digest

from .catalog import Catalog
from .dates import DateLimiter
from .extremes import ask_at_extremes
from .places import kept_place, named_indexes, tied_places
from .pylock import Pin
from .question import Question
from .resolution import Resolution, uv_for
from .sdists import sdist_build_requirements
from .wanted import lowest_to_choose


class Resolver:
    """Resolves requirements. It remembers its answers, so that within one session a floating value is one version."""

    def __init__(self) -> None:
        self._catalog = Catalog()
        self._dates = DateLimiter(self._catalog)
        self._resolutions: dict[str, Resolution] = {}
        self._bases: dict[str, Base] = {}  # by their folder
        self._build_requirements: dict[str, list[str]] = {}  # by the identity of a pin

    def resolve(self, wanted: Packages, job: Job) -> Resolution:
        """Return the exact files that meet what is wanted, or raise SetupFailed."""
        key = digest(wanted)
        if key not in self._resolutions:
            self._resolutions[key] = self._resolve(wanted, job)
        return self._resolutions[key]

    def releases(self, package: str, wanted: Packages) -> list[Release]:
        """Return a package's releases, oldest first, from the places where a resolution would look for it."""
        return self._catalog.releases(package, wanted, load_settings(wanted.indexes))

    def build_requirements(self, wanted: Packages, job: Job) -> list[str]:
        """
        Return the build requirements of every source distribution that `wanted` would build.

        This works where a build fails too. What such a package depends on cannot be known, and is left out.
        Requirements that a backend only asks for while it runs are left out as well.
        """
        resolution = self._resolve_despite_failed_builds(wanted, job)
        settings = resolution.settings
        places = [*resolution.first, *settings.locations]
        lines = []
        for pin in resolution.pins.values():
            if not pin.is_built:
                continue
            if pin.identity not in self._build_requirements:
                self._build_requirements[pin.identity] = sdist_build_requirements(pin, places, settings, job)
            lines += self._build_requirements[pin.identity]
        return list(dict.fromkeys(lines))

    def _resolve_despite_failed_builds(self, wanted: Packages, job: Job) -> Resolution:
        """Resolve again and again, each time taking one more package whose build failed to have no dependencies."""
        unbuildable: list[str] = []
        while True:
            try:
                if unbuildable:
                    return self._resolve(wanted, job, unbuildable)
                return self.resolve(wanted, job)
            except SetupFailed as failure:
                if failure.kind != "unbuildable" or not failure.package or failure.package in unbuildable:
                    raise
                unbuildable.append(failure.package)

    def _resolve(self, wanted: Packages, job: Job, unbuildable: Sequence[str] = ()) -> Resolution:
        """Resolve, taking the packages in `unbuildable` to have no dependencies."""
        empty = self._empty_resolution(wanted)
        if not wanted.requirements:
            return empty
        job.control.report(Activity("resolving"))
        borrowed = borrow(wanted, empty.base, job)
        question = _first_question(empty, borrowed, job, unbuildable)
        pins = _ask_base_alone(question, borrowed)
        if pins is not None:
            return replace(empty, pins=pins)

        pins = self._ask_indexes(question)
        self._check_overridden_ties(pins, wanted, empty.settings)
        return replace(empty, pins=pins, notes=self._dates.notes(pins, wanted, empty.settings))

    def _empty_resolution(self, wanted: Packages) -> Resolution:
        """Return a resolution that has everything but its pins."""
        python = python_for(wanted)
        settings = load_settings(wanted.indexes)
        base = None
        if wanted.image:
            base = read_base(python)
        elif wanted.base_env:
            base = self._base(wanted.base_env, python)
        first = [*tied_places(wanted).values(), *named_indexes(wanted)]
        return Resolution(python, {}, base, wanted, settings, tuple(dict.fromkeys(first)))

    def _base(self, folder: str, python: Python) -> Base:
        if folder not in self._bases:
            self._bases[folder] = read_base(python)
        return self._bases[folder]

    def _ask_indexes(self, question: Question) -> dict[str, Pin]:
        """Resolve. If today's tools cannot build some package's metadata, try those of `build_as_of`."""
        moment = question.wanted.build_as_of
        try:
            return ask_at_extremes(question, self._catalog, self._dates.ask)
        except SetupFailed as failure:
            if failure.kind != "unbuildable" or not moment or question.unbuildable:
                raise
        uv = replace(question.uv, build_tools=self._build_tools_as_of(moment, question))
        return ask_at_extremes(replace(question, uv=uv), self._catalog, self._dates.ask)

    def _build_tools_as_of(self, moment: str, question: Question) -> BuildTools:
        """
        Return build tools that are held to a date by constraints.

        While uv resolves, its own date would limit the packages as well as their build tools.
        """
        wanted = question.wanted
        uv = question.uv
        needed = self.build_requirements(replace(wanted, build_as_of=None), uv.job)
        # Two packages may need different versions of one tool, so only the names count here.
        names = sorted({name_of(line) for line in needed})
        tools = Packages(wanted.python, tuple(names), indexes=wanted.indexes, as_of=moment, image=wanted.image)

        with_dependencies = self.resolve(tools, uv.job).pins
        unpinned = sorted(name for name in with_dependencies if name not in wanted.build_pins)
        releases = self._catalog.releases_of_each(unpinned, tools, uv.settings)
        constraints = (*uv.build_tools.constraints, *excluding_later(releases, moment))
        return replace(uv.build_tools, constraints=constraints)

    def _check_overridden_ties(self, pins: Mapping[str, Pin], wanted: Packages, settings: InstallerSettings) -> None:
        """Raise SetupFailed if an override, which replaces a requirement with its tie, led to another index."""
        overridden = {name_of(line) for line in wanted.overrides}
        for name, index in wanted.ties.items():
            if name not in overridden or name not in pins or pins[name].url:
                continue
            version = pins[name].version
            on_its_index = [release.version for release in self._catalog.releases(name, wanted, settings)]
            if version not in on_its_index:
                raise SetupFailed("conflict", f"the index {index.name!r} has no {name} {version}")


def _first_question(empty: Resolution, borrowed: Borrowed, job: Job, unbuildable: Sequence[str]) -> Question:
    """Return the question for uv, as it stands before any step has added to it."""
    wanted = empty.wanted
    own_folders = list(borrowed.places)
    if empty.base:
        own_folders.append(empty.base.stand_ins())
    if kept := kept_place(wanted, None):
        own_folders.append(kept)

    question = Question(
        wanted,
        empty.python,
        empty.base,
        uv=replace(uv_for(empty, job), local=own_folders),
        wheels_only=frozenset() if wanted.allow_sdist else frozenset(wanted.subjects),
        pre=wanted.pre,
        unbuildable=tuple(unbuildable),
        preferred=borrowed.versions,
    )
    if wanted.locked and not empty.base:  # a lock is made without a base environment, so over one it only guides
        return question.pinned(wanted.preferred)
    return question


def _ask_base_alone(question: Question, borrowed: Borrowed) -> dict[str, Pin] | None:
    """Resolve from the base environment and local wheels, with no index at all. Return None if they are not enough."""
    wanted = question.wanted
    base = question.base
    if not base:
        return None
    needs_an_index = wanted.ties or wanted.floating or wanted.newest or lowest_to_choose(wanted)
    requirements = [line for line in wanted.requirements if name_of(line) not in borrowed.versions]
    if needs_an_index or not base.may_satisfy(requirements, wanted.overrides):
        return None

    settings = replace(question.uv.settings, others=(), no_index=True)
    uv = Uv(
        settings,
        question.uv.job.without_log(),
        local=[*borrowed.places, base.stand_ins()],
        container=question.uv.container,
    )
    try:
        return replace(question, uv=uv).ask()
    except SetupFailed:
        return None
