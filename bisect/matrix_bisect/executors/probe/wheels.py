"""Builds the checkouts of one point, and has their wheels stand in for the packages of the same names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from matrix_bisect.envs.builds.builder import Builder, Product
from matrix_bisect.envs.builds.command import installs_itself
from matrix_bisect.envs.builds.wheels import Metadata, read_metadata, requirements_wheel
from matrix_bisect.envs.checkouts.slots import Checkout
from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.requirements import name_of
from matrix_bisect.envs.resolving.pylock import Pin
from matrix_bisect.envs.venv.pythons import Python, python_for
from matrix_bisect.model.probe import Probe, Shortcut
from matrix_bisect.model.recipe import Packages, Source
from matrix_bisect.support.files import file_digest
from matrix_bisect.support.serial import digest

from .memory import Memory

T = TypeVar("T")


@dataclass(frozen=True)
class BuiltWheel:
    """A wheel that was made from a checkout."""

    source: Source
    product: Product
    metadata: Metadata
    extras: set[str]  # those that are asked of it so far

    @property
    def pin(self) -> Pin:
        """The wheel as an entry of a resolution."""
        file = self.product.wheel
        assert file
        hashes = {"sha256": file_digest(file)}
        archive = {"path": str(file), "hashes": hashes}
        return Pin({"name": self.metadata.name, "version": self.metadata.version, "archive": archive}, digest(hashes))


class PointBuilds:
    """The builds of one point. `wanted` is what the point takes from the indexes."""

    def __init__(self, probe: Probe, wanted: Packages, memory: Memory, work: Path, job: Job) -> None:
        self.probe = probe
        self.wanted = wanted
        self.memory = memory
        self.job = job
        self._work = work
        self.wheels: dict[str, BuiltWheel] = {}  # by package
        self.self_installing: Builder | None = None  # a build that must wait for the environment
        self.shortcuts: list[Shortcut] = []

    @property
    def python(self) -> Python:
        """The point's Python."""
        return python_for(self.wanted)

    def build(self, source: Source, checkout: Checkout) -> str | None:
        """Build one folder of a checkout. Return the name of its wheel, if there is one."""
        builder = self._builder(source, checkout)
        # A commit with another one undone, or with any other edit, is no longer what its wheel was built from.
        fetched = None if self.probe.undo or source.edits else builder.fetch()
        if installs_itself(source.build) and not fetched:
            self.self_installing = builder
            if checkout.leftovers:
                self.shortcuts.append("incremental-build")
            return None

        product = fetched or builder.make()
        self.shortcuts += product.shortcuts
        if product.wheel is None:
            return None
        metadata = read_metadata(product.wheel, self.python.markers)
        if source.package and metadata.name != source.package:
            raise SetupFailed("unbuildable", f"this commit builds {metadata.name}, not {source.package}")
        extras = set(source.build.extras if source.build else ())
        self.wheels[metadata.name] = BuiltWheel(source, product, metadata, extras)
        self.note_extras(self.probe.recipe.wanted.requirements)
        return metadata.name

    def note_extras(self, lines: Iterable[str]) -> None:
        """Remember the extras that these requirements ask of the built wheels."""
        for line in lines:
            if wheel := self.wheels.get(name_of(line)):
                wheel.extras.update(Requirement(line).extras)

    def requirements_of(self, name: str | None) -> list[str]:
        """Return what a built wheel requires, with the extras that are asked of it."""
        if name not in self.wheels:
            return []
        wheel = self.wheels[name]
        while True:  # one extra may ask for another
            extras = sorted(wheel.extras)
            optional: list[str] = []
            for extra in extras:
                optional += wheel.metadata.extras.get(canonicalize_name(extra), ())
            self.note_extras(optional)
            if len(wheel.extras) == len(extras):
                return [*wheel.metadata.dependencies, *optional]

    def with_stand_ins(self, wanted: Packages) -> Packages:
        """
        Return the packages with a stand-in for each built wheel, in place of its namesake.

        A stand-in has only the wheel's requirements, so commits that require the same share one resolution.
        """
        if not self.wheels:
            return wanted
        lines = []
        for name, wheel in self.wheels.items():
            wanted = without_package(wanted, name)
            requirements = [line for line in self.requirements_of(name) if name_of(line) not in self.wheels]
            stand_in = requirements_wheel(name, wheel.metadata.requires_python, requirements)
            lines.append(f"{name} @ {stand_in.as_uri()}")
        # They are overrides too, as a commit's own version number may not suit those that depend on it.
        wanted = replace(wanted, requirements=(*wanted.requirements, *lines), overrides=(*wanted.overrides, *lines))
        if wanted.exact:  # a lock need not list what this commit depends on
            return replace(wanted, exact=False, overrides=tuple(dict.fromkeys(wanted.requirements + wanted.overrides)))
        return wanted

    def _builder(self, source: Source, checkout: Checkout) -> Builder:
        seen = self.wanted
        if not source.build:  # an isolated build sees none of the point's packages
            seen = replace(seen, requirements=())
        resolver = self.memory.resolver
        return Builder(
            source=source,
            checkout=checkout,
            resolution=resolver.resolve(seen, self.job),
            resolver=resolver,
            variables=self.probe.recipe.env,
            work=self._work,
            job=self.job,
            built=self.memory.builds,
            avoid=self.probe.avoid,
        )


def without_package(wanted: Packages, name: str) -> Packages:
    """Return the packages without one that a source build stands in for."""

    def other_lines(lines: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(line for line in lines if name_of(line) != name)

    def other_entries(table: Mapping[str, T]) -> dict[str, T]:
        return {key: value for key, value in table.items() if key != name}

    return replace(
        wanted,
        requirements=other_lines(wanted.requirements),
        overrides=other_lines(wanted.overrides),
        constraints=other_lines(wanted.constraints),
        subjects=tuple(other for other in wanted.subjects if other != name),
        preferred=other_entries(wanted.preferred),
        newest=other_entries(wanted.newest),
        ties=other_entries(wanted.ties),
    )
