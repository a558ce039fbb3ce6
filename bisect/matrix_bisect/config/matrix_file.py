"""Reads and checks a matrix file."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from matrix_bisect.model.hardware import Need
from matrix_bisect.model.recipe import Build, Command, Indexes, NamedIndex, Packages, Recipe, Source
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.text import read_toml

from .dependencies import declared_dependencies
from .matrix import Axis, Known, Matrix, Selector, Value, is_specifier, value_matches
from .table import Table, check_variable_name, locate, parse_pattern, parse_requirement

MAX_SIZE = 4 << 20
_WORDS = ("latest", "lowest", "nightly", "none")  # the values of a package that are no versions
_SHARED = ("python", "requirements", "override", "env", "command", "commands", "devices", "requires")
_VALUE = (*_SHARED, "name", "version", "index", "float", "sdist")
_TOP = (
    *_SHARED,
    *("name", "root", "test-command", "must-run", "timeout", "test-timeout", "install", "setup", "build"),
    *("index-url", "extra-index-url", "find-links", "no-index", "pre", "base-env"),
    *("axes", "indexes", "exclude", "known", "sources", "runners"),
)


def load_matrix(file: Path) -> Matrix:
    file = Path(os.path.abspath(file))
    top = Table(read_toml(file, MAX_SIZE), file).allow(_TOP)
    secrets.learn(repr(top.data))
    folder = file.parent.resolve()
    indexes = {name: _index(name, top.table("indexes").table(name)) for name in top.table("indexes").data}
    axes = tuple(_axis(name, top.table("axes").table(name), indexes) for name in top.table("axes").data)
    root = locate(top.text("root") or ".", folder)
    if "{" not in root and not Path(root).is_dir() and "setup" not in top.data:
        raise top.error("root", f"{root} is not a folder")
    root = root if "{" in root else os.path.realpath(root)
    axes = tuple(_with_declared_floors(axis, folder if "{" in root else Path(root)) for axis in axes)
    test_command = top.command("test-command")
    if test_command and not any("{test}" in word for word in test_command):
        raise top.error("test-command", "it must hold {test}, where the test's id goes")
    build = top.table("build")
    depends_on = build.texts("depends-on", lambda name: _find_axis(axes, name))
    sources, runners = top.table("sources"), top.table("runners")
    return Matrix(
        file=file,
        name=top.text("name"),
        axes=axes,
        base=_base_recipe(top, folder if "{" in root else Path(root)),
        commands=_commands(top) or (("pytest",),),
        test_command=test_command,
        root=root,
        must_run=top.texts("must-run"),
        timeout=top.duration("timeout") or 3600.0,
        test_timeout=top.duration("test-timeout"),
        install=top.text("install", ("auto", "none")),
        build_axes=depends_on if "depends-on" in build.data else None,
        excludes=tuple(_selector(table, axes, needed=True) for table in top.tables("exclude")),
        known=tuple(_known(table, axes) for table in top.tables("known")),
        sources={
            canonicalize_name(name): text if text == "auto" else locate(text, folder)
            for name, value in sources.data.items()
            if (text := sources.as_text(name, value))
        },
        runners={need: runners.texts(need) for need in runners.data},
    )


def _base_recipe(top: Table, project: Path) -> Recipe:
    folder = top.file.parent
    index_url, base_env = top.text("index-url"), top.text("base-env")
    packages = Packages(
        python=_python(top),
        requirements=top.texts("requirements", parse_requirement),
        overrides=top.texts("override", parse_requirement),
        pre=top.flag("pre"),
        base_env=base_env and locate(base_env, folder),
        indexes=Indexes(
            index_url=index_url and locate(index_url, folder),
            extra_index_urls=tuple(locate(url, folder) for url in top.texts("extra-index-url")),
            find_links=tuple(locate(place, folder) for place in top.texts("find-links")),
            no_index=top.flag("no-index"),
        ),
    )
    build = _build(top.table("build")) if "build" in top.data else None
    install = top.text("install", ("auto", "none")) == "auto" or bool(build and not build.command)
    return Recipe(
        packages=packages,
        project=Source(str(project), install=install, build=build) if install or build else None,
        env=top.variables("env"),
        setup=top.commands("setup", words_first=True),
        setup_folder=str(folder.resolve()),
        requires=top.texts("requires", Need.parse),
        devices=top.count("devices"),
    )


def _python(table: Table) -> str | None:
    python = table.text("python")
    return locate(python, table.file.parent) if python and "/" in python else python


def _commands(table: Table) -> tuple[Command, ...]:
    if "command" in table.data and "commands" in table.data:
        raise table.error("commands", "give either command or commands, not both")
    return (table.command("command"),) if "command" in table.data else table.commands("commands")


def _build(table: Table) -> Build:
    table.allow(("command", "extras", "isolation", "env", "timeout", "depends-on"))
    return Build(
        command=table.command("command"),
        extras=table.texts("extras"),
        isolation=table.flag("isolation"),
        env=table.variables("env"),
        timeout=table.duration("timeout") or Build.timeout,
    )


def _index(name: str, table: Table) -> NamedIndex:
    table.allow(("url", "url-env", "find-links"))
    if not table.data or ("find-links" in table.data and len(table.data) > 1):
        raise table.error("", "give url, url-env or find-links")
    url, links = table.text("url"), table.text("find-links")
    folder = table.file.parent
    return NamedIndex(name, url and locate(url, folder), table.text("url-env"), links and locate(links, folder))


def _check_name(table: Table, key: str, name: str) -> str:
    if not name or name != name.strip() or re.search(r"[,\x00-\x1f]", name):
        raise table.error(key, f"{name!r} cannot stand in a cell's id; use a table with a plain name")
    return name


def _axis(name: str, table: Table, indexes: dict[str, NamedIndex]) -> Axis:
    table.allow(("package", "env", "values", "index", "sdist", "override"))
    if not re.fullmatch(r"[\w.+-]+", name):
        raise table.error("", "an axis is named with letters, digits, '.', '-' and '_'")
    items = table.data.get("values")
    if not isinstance(items, list) or not items:
        raise table.error("values", "expected a list of one value or more")
    table.texts("env", check_variable_name)
    package = table.text("package")
    if package and (asked := table.checked("package", parse_requirement, package)).specifier:
        raise table.error("package", f"name the package alone, as {asked.name!r}; versions go in values")
    values = []
    for number, item in enumerate(items, 1):
        key = f"values[{number}]"
        if isinstance(item, dict):
            values.append(_table_value(table, table.as_table(key, item).allow(_VALUE), indexes))
        elif package or table.text("env") or name == "python":
            text = _check_name(table, key, table.as_text(key, item))
            value = _plain_value(table, key, text)
            if table.flag("override"):
                value = replace(value, overrides=value.requirements)
            values.append(_finish(value, table, table, indexes))
        else:
            raise table.error(key, f"{item!r} means nothing here; give the axis a package or an env")
    names = [value.name for value in values]
    if len(set(names)) < len(names):
        raise table.error("values", f"{next(n for n in names if names.count(n) > 1)!r} is listed twice")
    return Axis(name, tuple(values), package and canonicalize_name(parse_requirement(package).name))


def _with_declared_floors(axis: Axis, root: Path) -> Axis:
    """Tell each "lowest" value what the project requires of its package."""
    if not axis.package or not any(value.lowest for value in axis.values):
        return axis
    lines = tuple(str(found) for found in declared_dependencies(root) if canonicalize_name(found.name) == axis.package)
    values = [replace(value, lowest={axis.package: lines}) if value.lowest else value for value in axis.values]
    return replace(axis, values=tuple(values))


def _plain_value(axis: Table, key: str, text: str) -> Value:
    package, variable = axis.text("package"), axis.text("env")
    env = {variable: text} if variable else {}
    if not package:
        return Value(text, env=env, python=None if variable else text)
    if text == "none":
        return Value(text, env=env)
    if text in ("latest", "nightly"):
        newest = {str(canonicalize_name(parse_requirement(package).name)): text == "nightly"}
        return Value(text, (package,), newest=newest, floats=True, env=env)
    if text == "lowest":
        return Value(text, (package,), lowest={canonicalize_name(parse_requirement(package).name): ()}, env=env)
    try:
        SpecifierSet(text) if is_specifier(text) else Version(text.removesuffix(".*"))
    except (InvalidVersion, InvalidSpecifier):
        hint = did_you_mean(text, _WORDS)
        raise axis.error(key, f"{text!r} is not a version{hint}") from None
    return Value(text, (package + (text if is_specifier(text) else f"=={text}"),), env=env)


def _table_value(axis: Table, table: Table, indexes: dict[str, NamedIndex]) -> Value:
    version, requirements = table.text("version"), table.texts("requirements", parse_requirement)
    name = table.text("name") or version or table.text("python")
    if name is None:
        raise table.error("name", "a table value needs a name")
    _check_name(table, "name", name)
    if version and not axis.text("package"):
        raise table.error("version", "the axis names no package")
    value = Value(name)
    if axis.text("package"):
        if version or ("requirements" not in table.data and _reads_as_version(name)):
            value = _plain_value(axis, table.where.rpartition(".")[2], version or name)
        elif "requirements" not in table.data:
            value = Value(name, axis.texts("package"))
    elif variable := axis.text("env"):
        value = Value(name, env={variable: name})
    value = replace(
        value,
        name=name,
        requirements=(*value.requirements, *requirements),
        floats=value.floats or table.flag("float"),
        env={**value.env, **table.variables("env")},
        python=_python(table),
        commands=_commands(table),
        devices=table.count("devices"),
        requires=table.texts("requires", Need.parse),
    )
    if isinstance(table.data.get("override"), bool):
        value = replace(value, overrides=value.requirements if table.flag("override") else ())
    else:
        of_the_axis = value.requirements if axis.flag("override") else ()
        value = replace(value, overrides=(*of_the_axis, *table.texts("override", parse_requirement)))
    return _finish(value, axis, table, indexes)


def _reads_as_version(name: str) -> bool:
    try:
        return name in _WORDS or bool(Version(name))
    except InvalidVersion:
        return False


def _finish(value: Value, axis: Table, table: Table, indexes: dict[str, NamedIndex]) -> Value:
    owner = table if "index" in table.data else axis
    name = owner.text("index")
    if name is not None and name not in indexes:
        raise owner.error("index", f"there is no [indexes.{name}]{did_you_mean(name, indexes)}")
    sdist = table.flag("sdist") or axis.flag("sdist")
    return replace(value, index=indexes[name] if name and value.packages else None, allow_sdist=sdist)


def _find_axis(axes: Sequence[Axis], name: str) -> Axis:
    for axis in axes:
        if axis.name == name:
            return axis
    raise UsageError(f"unknown axis {name!r}{did_you_mean(name, [axis.name for axis in axes])}")


def _selector(table: Table, axes: Sequence[Axis], *, needed: bool = False) -> Selector:
    if needed and not table.data:
        raise table.error("", "it names no axis, so it would exclude every cell")
    for name in table.data:
        axis = table.checked(name, lambda name: _find_axis(axes, name), name)
        for wanted in table.texts(name):
            try:
                if is_specifier(wanted):
                    SpecifierSet(wanted)
                elif not any(value_matches(value, wanted, {}) for value in axis.values):
                    table.checked(name, axis.value, wanted)
            except InvalidSpecifier:
                raise table.error(name, f"{wanted!r} is not a version specifier") from None
    return {name: table.texts(name) for name in table.data}


def _known(table: Table, axes: Sequence[Axis]) -> Known:
    table.allow(("test", "match", "cells", "reason"))
    test, match = table.text("test"), table.text("match")
    if not test and not match and not table.table("cells").data:
        raise table.error("", "give test, match or cells; otherwise every failure would be known")
    pattern = table.checked("match", parse_pattern, match) if match else None
    return Known(test, pattern, _selector(table.table("cells"), axes), table.text("reason") or "known failure")
