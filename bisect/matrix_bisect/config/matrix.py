"""A matrix: its axes, and the cells that they make."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.model.recipe import Command, NamedIndex, Recipe
from matrix_bisect.model.test_id import TestId
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.serial import digest, to_data

MAX_CELLS = 100_000
Selector = Mapping[str, Sequence[str]]  # for each axis: value names, globs or version specifiers

_ONLY_CELL = "default"  # the id of the one cell of a matrix that has no axes
_LONGEST_LOCK_NAME = 150
_PLAIN_CELL_ID = re.compile(r"[a-z\d.+,=_-]+")


@dataclass(frozen=True)
class Value:
    """One value of an axis, and what it adds to the recipe of each cell that has it."""

    name: str
    requirements: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    newest: dict[str, bool] = field(default_factory=dict)  # as in Packages
    floats: bool = False  # its packages are resolved anew in each run
    index: NamedIndex | None = None
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    commands: tuple[Command, ...] = ()
    devices: int | None = None
    requires: tuple[str, ...] = ()  # hardware
    allow_sdist: bool = False
    lowest: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in Packages
    image: str | None = None  # its reference

    @property
    def key(self) -> str:
        """A name that is equal for two values which add the same."""
        data = to_data(self)
        if not self.image:  # it was added later, and wheels that were built before are still found
            del data["image"]
        return digest(data)

    @property
    def packages(self) -> list[str]:
        """The names of the packages that it asks for, each once."""
        lines = (*self.requirements, *self.overrides)
        return list(dict.fromkeys(canonicalize_name(Requirement(line).name) for line in lines))


@dataclass(frozen=True)
class Axis:
    """One thing that a matrix varies, such as a package's version or a variable."""

    name: str
    values: tuple[Value, ...]
    package: str | None = None

    def value(self, name: str) -> Value:
        """Return the value of this name. Raise UsageError if there is none."""
        for value in self.values:
            if value.name == name:
                return value
        choices = [value.name for value in self.values]
        raise UsageError(f"the axis {self.name} has no value {name!r}{did_you_mean(name, choices)}")


@dataclass(frozen=True)
class Known:
    """A failure that is expected."""

    test: str | None
    match: re.Pattern[str] | None
    cells: Selector
    reason: str


@dataclass(frozen=True)
class Cell:
    """One value of each axis."""

    values: dict[str, Value]

    @property
    def names(self) -> dict[str, str]:
        """The name of its value on each axis."""
        return {axis: value.name for axis, value in self.values.items()}

    @property
    def id(self) -> str:
        """How users name it, such as `torch=2.9,python=3.12`."""
        if not self.values:
            return _ONLY_CELL
        return ",".join(f"{axis}={name}" for axis, name in self.names.items())

    def is_selected(self, selector: Selector, installed: Mapping[str, str] | None = None) -> bool:
        """Return whether, on each axis that the selector names, one of its choices fits this cell."""
        for axis, choices in selector.items():
            value = self.values[axis]
            if not any(value_matches(value, wanted, installed or {}) for wanted in choices):
                return False
        return True


def is_specifier(text: str) -> bool:
    """Return whether a text is meant as a version specifier, such as `>=2`, and not as a name."""
    return text.startswith(("<", ">", "==", "!=", "~="))


def value_matches(value: Value, wanted: str, installed: Mapping[str, str]) -> bool:
    """
    Return whether a value fits a name, a glob or a version specifier.

    A specifier tests the installed version where there is one, so that it covers "latest" too.
    """
    if not is_specifier(wanted):
        return value.name == wanted or fnmatchcase(value.name, wanted)
    version = value.name
    packages = value.packages
    if packages and packages[0] in installed:
        version = installed[packages[0]]
    try:
        return SpecifierSet(wanted).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def matches_test(pattern: str, test: str) -> bool:
    """
    Return whether a user's pattern covers a test.

    Only `*` is special, as ids are full of brackets. A folder, file, class or function covers all within it.
    A pattern may also be a dotted name, as unittest, Django and GoogleTest print them.
    """
    literals = re.split(r"\*+", pattern.removeprefix("./"))
    body = ".*".join(re.escape(literal) for literal in literals)
    outer_steps = r"([^\[]*(/|::))?"
    inner_steps = r"((::|\[|/).*)?"
    if re.fullmatch(outer_steps + body + inner_steps, test, re.DOTALL):
        return True
    as_dotted_name = rf"([^\[]*\.)?{body}([.\[].*)?"
    return "." in pattern and bool(re.fullmatch(as_dotted_name, TestId(test).dotted, re.DOTALL))


@dataclass(frozen=True)
class Matrix:
    """A matrix file, read and checked."""

    file: Path
    name: str | None
    axes: tuple[Axis, ...]
    base: Recipe  # what every cell shares
    commands: tuple[Command, ...]
    test_command: Command  # runs one test, whose id goes in `{test}`
    root: str  # where the commands run; it may hold a placeholder
    must_run: tuple[str, ...]
    timeout: float
    test_timeout: float | None
    install: str | None
    build_axes: tuple[str, ...] | None  # the axes that the build depends on, if the file says so
    excludes: tuple[Selector, ...]
    known: tuple[Known, ...]
    sources: dict[str, str]  # the repository of each package
    runners: dict[str, tuple[str, ...]]  # the labels of the CI machines for each hardware need
    metrics: tuple[str, ...]  # as the option --metric takes them
    measures: tuple[str, ...]  # as --measure does
    better: dict[str, str]  # by metric: "higher" or "lower"

    @property
    def source_folder(self) -> Path:
        """Its root; or the file's own folder, where the root exists only at a point."""
        if "{" in self.root:
            return self.file.parent
        return Path(self.root)

    def axis(self, name: str) -> Axis:
        """Return the axis of this name. Raise UsageError if there is none."""
        for axis in self.axes:
            if axis.name == name:
                return axis
        choices = [axis.name for axis in self.axes]
        raise UsageError(f"{self.file} has no axis {name!r}{did_you_mean(name, choices)}")

    def excluded(self, cell: Cell) -> bool:
        """Return whether an `[[exclude]]` table covers a cell."""
        return any(cell.is_selected(selector) for selector in self.excludes)

    def cells(self, only: Iterable[str] = ()) -> list[Cell]:
        """
        Return the cells that are not excluded, in file order.

        `only` holds choices such as `torch=2.9`. Several on one axis add up, and those on several axes narrow down.
        """
        chosen = self._parse_choices(only)
        columns: dict[str, Sequence[Value]] = {}
        for axis in self.axes:
            if axis.name in chosen:
                columns[axis.name] = [value for value in axis.values if value.name in chosen[axis.name]]
            else:
                columns[axis.name] = axis.values

        size = math.prod(len(column) for column in columns.values())
        if size > MAX_CELLS:
            raise UsageError(f"{self.file} makes {size:,} cells, and the limit is {MAX_CELLS:,}")

        cells = []
        for values in itertools.product(*columns.values()):
            cell = Cell(dict(zip(columns, values, strict=True)))
            if not self.excluded(cell):
                cells.append(cell)
        return cells

    def _parse_choices(self, texts: Iterable[str]) -> dict[str, set[str]]:
        """Return the names of the chosen values, for each axis that the texts name."""
        chosen: dict[str, set[str]] = {}
        for text in texts:
            if text == _ONLY_CELL and not self.axes:
                continue
            for choice in text.split(","):
                axis_name, equals, value_name = choice.partition("=")
                if not equals:
                    raise UsageError(f"{text!r} does not name cells; write AXIS=VALUE, joined by commas")
                axis = self.axis(axis_name.strip())
                value = axis.value(value_name.strip())
                chosen.setdefault(axis.name, set()).add(value.name)
        return chosen

    def cell(self, id: str) -> Cell:
        """Return the one cell that `id` names. An axis may be left out where that leaves no choice."""
        cells = self.cells([id])
        if not cells:
            raise UsageError(f"{self.file} excludes the cell {id}")
        if len(cells) == 1:
            return cells[0]
        open_axes = []
        for axis in self.axes:
            names = {cell.values[axis.name].name for cell in cells}
            if len(names) > 1:
                open_axes.append(axis.name)
        raise UsageError(f"{id} fits {len(cells)} cells; add {', '.join(open_axes)}, as in {cells[0].id}")

    def lock_path(self, cell: Cell) -> Path:
        """Return where a cell's lock is kept."""
        name = re.sub(r"[^\w.+=-]", "_", cell.id).replace("=", "-")
        # Without a digest, two cells could share a name that was cut, or changed, or that differs only in case.
        if len(name) > _LONGEST_LOCK_NAME or not _PLAIN_CELL_ID.fullmatch(cell.id):
            name = f"{name[:_LONGEST_LOCK_NAME]}-{digest(cell.id)[:8]}"
        return self.file.parent / "locks" / f"{self.file.stem}.{name}.txt"

    def commands_of(self, cell: Cell) -> tuple[Command, ...]:
        """Return a cell's commands: those of its last value that has any, or else the matrix's."""
        for value in reversed(cell.values.values()):
            if value.commands:
                return value.commands
        return self.commands

    def recipe(self, cell: Cell) -> Recipe:
        """Return the shared settings with each of the cell's values laid over them, in file order."""
        values = list(cell.values.values())
        recipe = _with_run_settings(self.base, values)
        recipe = self._with_build_inputs(recipe, cell)
        return _with_packages(recipe, values)

    def _with_build_inputs(self, recipe: Recipe, cell: Cell) -> Recipe:
        """Tell the build which values it depends on, so that cells that differ only in others can share it."""
        project = recipe.project
        if not project or not project.build or self.build_axes is None:
            return recipe
        inputs = {}
        packages = []
        for axis in dict.fromkeys(self.build_axes):
            inputs[axis] = cell.values[axis].key
            packages += cell.values[axis].packages
        build = replace(project.build, inputs=inputs, input_packages=tuple(packages))
        return replace(recipe, project=replace(project, build=build))


def _with_run_settings(recipe: Recipe, values: Sequence[Value]) -> Recipe:
    """Add the variables, the image and the hardware that the values ask for."""
    env = dict(recipe.env)
    requires = list(recipe.requires)
    devices = recipe.devices
    for value in values:
        env.update(value.env)
        recipe = recipe.at_image(value.image or "")
        requires += value.requires
        if value.devices:
            devices = max(value.devices, devices or 0)
    return replace(recipe, env=env, requires=tuple(dict.fromkeys(requires)), devices=devices)


def _with_packages(recipe: Recipe, values: Sequence[Value]) -> Recipe:
    """Add the Python and the packages that the values ask for."""
    python = recipe.wanted.python
    requirements = list(recipe.wanted.requirements)
    overrides = list(recipe.wanted.overrides)
    newest: dict[str, bool] = {}
    lowest: dict[str, tuple[str, ...]] = {}
    ties: dict[str, NamedIndex] = {}
    floating: list[str] = []
    subjects: list[str] = []
    for value in values:
        packages = value.packages
        python = value.python or python
        requirements += value.requirements
        overrides += value.overrides
        newest.update(value.newest)
        lowest.update(value.lowest)
        subjects += packages
        if value.floats:
            floating += packages
        if value.index:
            ties.update(dict.fromkeys(packages, value.index))
    return recipe.with_packages(
        python=python,
        requirements=tuple(requirements),
        overrides=tuple(overrides),
        newest=newest,
        lowest=lowest,
        floating=tuple(floating),
        ties=ties,
        allow_sdist=any(value.allow_sdist for value in values),
        subjects=tuple(dict.fromkeys(subjects)),
    )
