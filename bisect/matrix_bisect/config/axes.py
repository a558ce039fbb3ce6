"""Reads the `[axes.NAME]` tables of a matrix file."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.model.hardware import Need
from matrix_bisect.model.recipe import Command, NamedIndex
from matrix_bisect.support.errors import did_you_mean

from .dependencies import declared_dependencies
from .matrix import Axis, Value, is_specifier
from .parsing import check_variable_name, parse_requirement
from .references import Reference
from .table import Table

# The keys that can stand at the top of the file, and in a value.
SHARED_KEYS = ("python", "image", "requirements", "override", "env", "command", "commands", "devices", "requires")
_VALUE_KEYS = (*SHARED_KEYS, "name", "version", "index", "float", "sdist")
_AXIS_KEYS = ("package", "image", "env", "values", "index", "sdist", "override")
_VERSION_WORDS = ("latest", "lowest", "nightly", "none")  # the values of a package that are no versions
_AXIS_NAME = re.compile(r"[\w.+-]+")
_COMMA_OR_CONTROL = re.compile(r"[,\x00-\x1f]")


def read_axis(name: str, table: Table, indexes: Mapping[str, NamedIndex]) -> Axis:
    """Read one axis. Its values may name the `indexes` of the file."""
    table.allow(_AXIS_KEYS)
    if not _AXIS_NAME.fullmatch(name):
        raise table.error("", "an axis is named with letters, digits, '.', '-' and '_'")
    items = table.data.get("values")
    if not isinstance(items, list) or not items:
        raise table.error("values", "expected a list of one value or more")
    table.texts("env", check_variable_name)
    package = _read_package_name(table)
    if "image" in table and (package or "env" in table):
        raise table.error("image", "an axis varies an image, or a package or a variable, and not both")

    reader = _ValueReader(name, table, package, indexes)
    values = [reader.read(f"values[{number}]", item) for number, item in enumerate(items, 1)]
    names = [value.name for value in values]
    if len(set(names)) < len(names):
        repeated = [value_name for value_name in names if names.count(value_name) > 1]
        raise table.error("values", f"{repeated[0]!r} is listed twice")
    return Axis(name, tuple(values), package)


def with_declared_floors(axis: Axis, project: Path) -> Axis:
    """Tell each "lowest" value what the project requires of its package."""
    if not axis.package or not any(value.lowest for value in axis.values):
        return axis
    floors = []
    for requirement in declared_dependencies(project):
        if canonicalize_name(requirement.name) == axis.package:
            floors.append(str(requirement))
    values = []
    for value in axis.values:
        if value.lowest:
            value = replace(value, lowest={axis.package: tuple(floors)})
        values.append(value)
    return replace(axis, values=tuple(values))


def read_python(table: Table) -> str | None:
    """Read the key `python`, which is a version or the path of an interpreter."""
    python = table.text("python")
    if python and "/" in python:
        return table.location("python")
    return python


def read_image(table: Table) -> str | None:
    """Read the key `image`."""
    text = table.text("image")
    return _checked_image(table, "image", text) if text else None


def _checked_image(table: Table, key: str, text: str) -> str:
    return str(table.checked(key, lambda given: Reference.parse(given, table.file.parent), text))


def read_commands(table: Table) -> tuple[Command, ...]:
    """Read the key `command` or the key `commands`."""
    if "command" in table and "commands" in table:
        raise table.error("commands", "give either command or commands, not both")
    if "command" in table:
        return (table.command("command"),)
    return table.commands("commands")


def _read_package_name(axis: Table) -> str | None:
    """Return the canonical name of the package that an axis varies, without its extras."""
    text = axis.text("package")
    if not text:
        return text
    requirement = axis.checked("package", parse_requirement, text)
    if requirement.specifier:
        raise axis.error("package", f"name the package alone, as {requirement.name!r}; versions go in values")
    return canonicalize_name(requirement.name)


@dataclass(frozen=True)
class _ValueReader:
    """Reads the values of one axis. Each is a plain string, or a table."""

    axis_name: str
    axis: Table
    package: str | None  # its canonical name
    indexes: Mapping[str, NamedIndex]

    def read(self, key: str, item: object) -> Value:
        """Read one item of `values`. Errors call it by `key`."""
        if isinstance(item, dict):
            table = self.axis.as_table(key, item).allow(_VALUE_KEYS)
            return self._with_source(self._from_table(key, table), table)

        says_what_it_varies = self.package or self.axis.text("env") or self.axis_name == "python"
        if not says_what_it_varies and not self._is_of_images:
            raise self.axis.error(key, f"{item!r} means nothing here; give the axis a package or an env")
        text = self.axis.as_text(key, item)
        _check_value_name(self.axis, key, text)
        value = self._from_text(key, text)
        if self.axis.flag("override"):
            value = replace(value, overrides=value.requirements)
        return self._with_source(value, self.axis)

    def _from_text(self, key: str, text: str) -> Value:
        """Read a string: a version of the package, the variable's value, both at once, or else a Python."""
        variable = self.axis.text("env")
        if self._is_of_images:
            return Value(text, image=self._image_named(key, text))
        if not self.package and not variable:
            return Value(text, python=text)
        value = Value(text)
        if variable:
            value = replace(value, env={variable: text})
        if not self.package or text == "none":
            return value

        (written,) = self.axis.texts("package")  # with its extras
        if text in ("latest", "nightly"):
            return replace(value, requirements=(written,), newest={self.package: text == "nightly"}, floats=True)
        if text == "lowest":
            return replace(value, requirements=(written,), lowest={self.package: ()})
        return replace(value, requirements=(written + self._specifier(key, text),))

    @property
    def _is_of_images(self) -> bool:
        is_named_so = self.axis_name == "image" and not self.package and "env" not in self.axis
        return "image" in self.axis or is_named_so

    def _image_named(self, key: str, text: str) -> str:
        """Return the image that a value stands for: a tag of the axis's repository, or else a whole reference."""
        repository = self.axis.text("image")
        return _checked_image(self.axis, key, f"{repository}:{text}" if repository else text)

    def _specifier(self, key: str, text: str) -> str:
        """Return a specifier as it is, and a version as `==VERSION`."""
        try:
            if is_specifier(text):
                SpecifierSet(text)
                return text
            Version(text.removesuffix(".*"))
        except (InvalidVersion, InvalidSpecifier):
            raise self.axis.error(key, f"{text!r} is not a version{did_you_mean(text, _VERSION_WORDS)}") from None
        return f"=={text}"

    def _from_table(self, key: str, table: Table) -> Value:
        """Read a table, whose keys add to what its version or its name implies."""
        version = table.text("version")
        requirements = table.texts("requirements", parse_requirement)
        name = table.text("name") or version or table.text("python")
        if name is None:
            raise table.error("name", "a table value needs a name")
        _check_value_name(table, "name", name)
        if version and not self.package:
            raise table.error("version", "the axis names no package")

        implied = self._implied_by(key, name, table)
        value = replace(
            implied,
            name=name,
            requirements=(*implied.requirements, *requirements),
            floats=implied.floats or table.flag("float"),
            env={**implied.env, **table.variables("env")},
            python=read_python(table),
            image=read_image(table) or implied.image,
            commands=read_commands(table),
            devices=table.count("devices"),
            requires=table.texts("requires", Need.parse),
        )
        return replace(value, overrides=self._overrides(value, table))

    def _implied_by(self, key: str, name: str, table: Table) -> Value:
        """Return what a table's version or name means on this axis."""
        if "image" in self.axis and "image" not in table:
            return Value(name, image=self._image_named(key, name))
        if not self.package:
            if variable := self.axis.text("env"):
                return Value(name, env={variable: name})
            return Value(name)
        if version := table.text("version"):
            return self._from_text(key, version)
        if "requirements" in table:
            return Value(name)
        if _reads_as_version(name):
            return self._from_text(key, name)
        return Value(name, self.axis.texts("package"))

    def _overrides(self, value: Value, table: Table) -> tuple[str, ...]:
        """Read a table's `override`. It is a flag that wins over that of the axis, or a list of requirements."""
        if isinstance(table.data.get("override"), bool):
            return value.requirements if table.flag("override") else ()
        from_axis = value.requirements if self.axis.flag("override") else ()
        return (*from_axis, *table.texts("override", parse_requirement))

    def _with_source(self, value: Value, table: Table) -> Value:
        """Add where the value's packages come from. Its own table wins over that of the axis."""
        owner = table if "index" in table else self.axis
        index_name = owner.text("index")
        if index_name is not None and index_name not in self.indexes:
            hint = did_you_mean(index_name, self.indexes)
            raise owner.error("index", f"there is no [indexes.{index_name}]{hint}")
        if index_name and value.packages:
            value = replace(value, index=self.indexes[index_name])
        return replace(value, allow_sdist=table.flag("sdist") or self.axis.flag("sdist"))


def _check_value_name(table: Table, key: str, name: str) -> None:
    if not name or name != name.strip() or _COMMA_OR_CONTROL.search(name):
        raise table.error(key, f"{name!r} cannot stand in a cell's id; use a table with a plain name")


def _reads_as_version(name: str) -> bool:
    if name in _VERSION_WORDS:
        return True
    try:
        Version(name)
    except InvalidVersion:
        return False
    return True
