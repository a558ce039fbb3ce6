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
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.serial import digest

MAX_CELLS = 100_000
Selector = Mapping[str, Sequence[str]]  # for each axis: value names, globs or version specifiers


@dataclass(frozen=True)
class Value:
    name: str
    requirements: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    newest: dict[str, bool] = field(default_factory=dict)
    floats: bool = False
    index: NamedIndex | None = None
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    commands: tuple[Command, ...] = ()
    devices: int | None = None
    requires: tuple[str, ...] = ()
    allow_sdist: bool = False
    lowest: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in Packages

    @property
    def packages(self) -> list[str]:
        named = (*self.requirements, *self.overrides)
        return list(dict.fromkeys(canonicalize_name(Requirement(text).name) for text in named))


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Value, ...]
    package: str | None = None

    def value(self, name: str) -> Value:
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
    values: dict[str, Value]

    @property
    def names(self) -> dict[str, str]:
        return {axis: value.name for axis, value in self.values.items()}

    @property
    def id(self) -> str:
        return ",".join(f"{axis}={name}" for axis, name in self.names.items()) or "default"

    def is_selected(self, selector: Selector, installed: Mapping[str, str] | None = None) -> bool:
        """A specifier tests the installed version where there is one, so that it covers "latest" too."""
        return all(
            any(value_matches(self.values[axis], wanted, installed or {}) for wanted in choices)
            for axis, choices in selector.items()
        )


def is_specifier(text: str) -> bool:
    return text.startswith(("<", ">", "==", "!=", "~="))


def value_matches(value: Value, wanted: str, installed: Mapping[str, str]) -> bool:
    if not is_specifier(wanted):
        return value.name == wanted or fnmatchcase(value.name, wanted)
    spelled = next((installed[name] for name in value.packages[:1] if name in installed), value.name)
    try:
        return SpecifierSet(wanted).contains(Version(spelled), prereleases=True)
    except InvalidVersion:
        return False


def matches_test(pattern: str, test: str) -> bool:
    """Only `*` is special, as ids are full of brackets. A file, class or function covers all within."""
    body = ".*".join(re.escape(part) for part in re.split(r"\*+", pattern.removeprefix("./")))
    return bool(re.fullmatch(rf"(?s)([^\[]*(/|::))?{body}((::|\[|/).*)?", test))


@dataclass(frozen=True)
class Matrix:
    file: Path
    name: str | None
    axes: tuple[Axis, ...]
    base: Recipe  # what every cell shares
    commands: tuple[Command, ...]
    test_command: Command
    root: str
    must_run: tuple[str, ...]
    timeout: float
    test_timeout: float | None
    install: str | None
    build_axes: tuple[str, ...] | None
    excludes: tuple[Selector, ...]
    known: tuple[Known, ...]
    sources: dict[str, str]
    runners: dict[str, tuple[str, ...]]

    @property
    def source_folder(self) -> Path:
        """Its root; or the file's own folder, where the root exists only at a point."""
        return self.file.parent if "{" in self.root else Path(self.root)

    def axis(self, name: str) -> Axis:
        for axis in self.axes:
            if axis.name == name:
                return axis
        raise UsageError(f"{self.file} has no axis {name!r}{did_you_mean(name, [a.name for a in self.axes])}")

    def excluded(self, cell: Cell) -> bool:
        return any(cell.is_selected(selector) for selector in self.excludes)

    def cells(self, only: Iterable[str] = ()) -> list[Cell]:
        """In file order. Several choices on one axis add up; choices on several axes narrow down."""
        chosen: dict[str, set[str]] = {}
        for axis, name in (pair for text in only for pair in self._pairs(text)):
            chosen.setdefault(axis, set()).add(name)
        columns = [[v for v in a.values if v.name in chosen.get(a.name, [v.name])] for a in self.axes]
        if (size := math.prod(map(len, columns))) > MAX_CELLS:
            raise UsageError(f"{self.file} makes {size:,} cells, and the limit is {MAX_CELLS:,}")
        names = [axis.name for axis in self.axes]
        cells = (Cell(dict(zip(names, values, strict=True))) for values in itertools.product(*columns))
        return [cell for cell in cells if not self.excluded(cell)]

    def _pairs(self, text: str) -> list[tuple[str, str]]:
        pairs = []
        for part in [] if text == "default" and not self.axes else text.split(","):
            axis, equals, name = (word.strip() for word in part.partition("="))
            if not equals:
                raise UsageError(f"{text!r} does not name cells; write AXIS=VALUE, joined by commas")
            pairs.append((axis, self.axis(axis).value(name).name))
        return pairs

    def cell(self, id: str) -> Cell:
        """The one cell that `id` names. An axis may be left out where that leaves no choice."""
        cells = self.cells([id])
        if not cells:
            raise UsageError(f"{self.file} excludes the cell {id}")
        if len(cells) > 1:
            missing = [a.name for a in self.axes if len({cell.names[a.name] for cell in cells}) > 1]
            raise UsageError(f"{id} fits {len(cells)} cells; add {', '.join(missing)}, as in {cells[0].id}")
        return cells[0]

    def lock_path(self, cell: Cell) -> Path:
        name = re.sub(r"[^\w.+,=-]", "_", cell.id).replace(",", "_").replace("=", "-")
        if len(name) > 150 or not re.fullmatch(r"[a-z\d.+,=_-]+", cell.id):
            name = f"{name[:150]}-{digest(cell.id)[:8]}"
        return self.file.parent / "locks" / f"{self.file.stem}.{name}.txt"

    def commands_of(self, cell: Cell) -> tuple[Command, ...]:
        return next((v.commands for v in reversed(cell.values.values()) if v.commands), self.commands)

    def recipe(self, cell: Cell) -> Recipe:
        """The shared settings with each of the cell's values laid over them, in file order."""
        recipe, values = self.base, cell.values.values()
        base = recipe.wanted
        subjects = tuple(dict.fromkeys(name for value in values for name in value.packages))
        recipe = replace(
            recipe,
            env={**recipe.env, **{k: v for value in values for k, v in value.env.items()}},
            requires=tuple(dict.fromkeys([*recipe.requires, *(r for v in values for r in v.requires)])),
            devices=max(filter(None, [recipe.devices, *(value.devices for value in values)]), default=None),
        )
        if recipe.project and recipe.project.build and self.build_axes is not None:
            inputs = {axis: cell.values[axis] for axis in self.build_axes}
            packages = tuple(name for value in inputs.values() for name in value.packages)
            marks = {axis: digest(value) for axis, value in inputs.items()}
            build = replace(recipe.project.build, inputs=marks, input_packages=packages)
            recipe = replace(recipe, project=replace(recipe.project, build=build))
        return recipe.with_packages(
            python=next((value.python for value in reversed(values) if value.python), base.python),
            requirements=(*base.requirements, *(r for value in values for r in value.requirements)),
            overrides=(*base.overrides, *(r for value in values for r in value.overrides)),
            newest={name: pre for value in values for name, pre in value.newest.items()},
            lowest={name: lines for value in values for name, lines in value.lowest.items()},
            floating=tuple(name for value in values if value.floats for name in value.packages),
            ties={name: value.index for value in values if value.index for name in value.packages},
            allow_sdist=any(value.allow_sdist for value in values),
            subjects=subjects,
        )
