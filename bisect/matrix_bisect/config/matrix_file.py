"""Reads and checks a matrix file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from matrix_bisect.model.hardware import Need
from matrix_bisect.model.image import Image
from matrix_bisect.model.recipe import Build, Command, Indexes, NamedIndex, Packages, Recipe, Source
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.text import read_toml

from .axes import SHARED_KEYS, read_axis, read_commands, read_image, read_python, with_declared_floors
from .matrix import Axis, Known, Matrix, Selector, is_specifier, value_matches
from .options import MEASURES
from .parsing import locate, parse_pattern, parse_requirement
from .table import Table

MAX_SIZE = 4 << 20
_DEFAULT_COMMANDS = (("pytest",),)
_DEFAULT_TIMEOUT = 3600.0
_INSTALL_CHOICES = ("auto", "none")
_RUN_KEYS = ("name", "root", "test-command", "must-run", "timeout", "test-timeout", "install", "setup", "build")
_PACKAGE_KEYS = ("index-url", "extra-index-url", "find-links", "no-index", "pre", "base-env")
_NUMBER_KEYS = ("metric", "measure", "better")
_TABLE_KEYS = ("axes", "indexes", "exclude", "known", "sources", "runners")


def load_matrix(file: Path) -> Matrix:
    """Read a matrix file. Any mistake in it raises a UsageError that names the file and the key."""
    file = Path(os.path.abspath(file))
    top = Table(read_toml(file, MAX_SIZE), file)
    top.allow((*SHARED_KEYS, *_RUN_KEYS, *_PACKAGE_KEYS, *_NUMBER_KEYS, *_TABLE_KEYS))
    secrets.learn(repr(top.data))

    folder = file.parent.resolve()
    axes = _read_axes(top)
    root = _read_root(top, folder)
    project = folder if _has_placeholder(root) else Path(root)
    axes = tuple(with_declared_floors(axis, project) for axis in axes)
    test_command = _read_test_command(top)
    build_axes = _read_build_axes(top.table("build"), axes)
    runners = top.table("runners")
    better = top.table("better")
    return Matrix(
        file=file,
        name=top.text("name"),
        axes=axes,
        base=_read_base_recipe(top, project),
        commands=read_commands(top) or _DEFAULT_COMMANDS,
        test_command=test_command,
        root=root,
        must_run=top.texts("must-run"),
        timeout=top.duration("timeout") or _DEFAULT_TIMEOUT,
        test_timeout=top.duration("test-timeout"),
        install=top.text("install", _INSTALL_CHOICES),
        build_axes=build_axes,
        excludes=tuple(_read_exclude(table, axes) for table in top.tables("exclude")),
        known=tuple(_read_known(table, axes) for table in top.tables("known")),
        sources=_read_sources(top.table("sources"), folder),
        runners={need: runners.texts(need) for need in runners.data},
        metrics=top.texts("metric", parse_pattern),
        measures=top.texts("measure", _check_measure),
        better={name: better.text(name, ("higher", "lower")) or "" for name in better.data},
    )


def _read_axes(top: Table) -> tuple[Axis, ...]:
    index_tables = top.table("indexes")
    indexes = {name: _read_index(name, index_tables.table(name)) for name in index_tables.data}
    axis_tables = top.table("axes")
    return tuple(read_axis(name, axis_tables.table(name), indexes) for name in axis_tables.data)


def _read_index(name: str, table: Table) -> NamedIndex:
    table.allow(("url", "url-env", "find-links"))
    mixes_kinds = "find-links" in table and len(table.data) > 1
    if not table.data or mixes_kinds:
        raise table.error("", "give url, url-env or find-links")
    return NamedIndex(name, table.location("url"), table.text("url-env"), table.location("find-links"))


def _read_root(top: Table, folder: Path) -> str:
    root = locate(top.text("root") or ".", folder)
    if _has_placeholder(root):
        return root
    if not Path(root).is_dir() and "setup" not in top:  # a setup step may make the folder
        raise top.error("root", f"{root} is not a folder")
    return os.path.realpath(root)


def _has_placeholder(root: str) -> bool:
    """Return whether the root, like `{checkout}/tests`, exists only at a point."""
    return "{" in root


def _check_measure(name: str) -> None:
    if name not in MEASURES:
        raise UsageError(f"{name!r} is not one of {', '.join(MEASURES)}")


def _read_test_command(top: Table) -> Command:
    command = top.command("test-command")
    if command and not any("{test}" in word for word in command):
        raise top.error("test-command", "it must hold {test}, where the test's id goes")
    return command


def _read_base_recipe(top: Table, project: Path) -> Recipe:
    """Read the settings that every cell shares."""
    return Recipe(
        packages=_read_packages(top),
        project=_read_project(top, project),
        env=top.variables("env"),
        setup=top.commands("setup", words_first=True),
        setup_folder=str(top.file.parent.resolve()),
        requires=top.texts("requires", Need.parse),
        devices=top.count("devices"),
    )


def _read_packages(top: Table) -> Packages:
    image = read_image(top)
    return Packages(
        python=read_python(top),
        requirements=top.texts("requirements", parse_requirement),
        overrides=top.texts("override", parse_requirement),
        image=Image(image) if image else None,
        pre=top.flag("pre"),
        base_env=top.location("base-env"),
        indexes=Indexes(
            index_url=top.location("index-url"),
            extra_index_urls=top.locations("extra-index-url"),
            find_links=top.locations("find-links"),
            no_index=top.flag("no-index"),
        ),
    )


def _read_project(top: Table, project: Path) -> Source | None:
    """Return how the project itself is built and installed, or None if the file asks for neither."""
    build = None
    if "build" in top:
        build = _read_build(top.table("build"))
    install = top.text("install", _INSTALL_CHOICES) == "auto"
    if build and not build.command:  # then the table describes the usual build, which makes a wheel to install
        install = True
    if not install and not build:
        return None
    return Source(str(project), install=install, build=build)


def _read_build(table: Table) -> Build:
    table.allow(("command", "extras", "isolation", "env", "timeout", "depends-on"))
    return Build(
        command=table.command("command"),
        extras=table.texts("extras"),
        isolation=table.flag("isolation"),
        env=table.variables("env"),
        timeout=table.duration("timeout") or Build.timeout,
    )


def _read_build_axes(build: Table, axes: Sequence[Axis]) -> tuple[str, ...] | None:
    if "depends-on" not in build:
        return None
    return build.texts("depends-on", partial(_find_axis, axes))


def _read_sources(table: Table, folder: Path) -> dict[str, str]:
    """Return the repository of each package, or "auto" where it is to be looked up."""
    sources: dict[str, str] = {}
    for package in table.data:
        place = table.text(package)
        if place == "auto":
            sources[canonicalize_name(package)] = place
        elif place:
            sources[canonicalize_name(package)] = locate(place, folder)
    return sources


def _read_exclude(table: Table, axes: Sequence[Axis]) -> Selector:
    if not table.data:
        raise table.error("", "it names no axis, so it would exclude every cell")
    return _read_selector(table, axes)


def _read_known(table: Table, axes: Sequence[Axis]) -> Known:
    table.allow(("test", "match", "cells", "reason"))
    test = table.text("test")
    match = table.text("match")
    cells = table.table("cells")
    if not test and not match and not cells.data:
        raise table.error("", "give test, match or cells; otherwise every failure would be known")
    pattern = None
    if match:
        pattern = table.checked("match", parse_pattern, match)
    return Known(test, pattern, _read_selector(cells, axes), table.text("reason") or "known failure")


def _read_selector(table: Table, axes: Sequence[Axis]) -> Selector:
    selector = {}
    for name in table.data:
        axis = table.checked(name, partial(_find_axis, axes), name)
        selector[name] = table.texts(name, partial(_check_choice, axis))
    return selector


def _check_choice(axis: Axis, wanted: str) -> None:
    """Refuse a malformed specifier, and a name or a glob that fits no value."""
    if is_specifier(wanted):
        try:
            SpecifierSet(wanted)
        except InvalidSpecifier:
            raise UsageError(f"{wanted!r} is not a version specifier") from None
    elif not any(value_matches(value, wanted, {}) for value in axis.values):
        axis.value(wanted)  # raises the error, with the nearest name


def _find_axis(axes: Sequence[Axis], name: str) -> Axis:
    for axis in axes:
        if axis.name == name:
            return axis
    choices = [axis.name for axis in axes]
    raise UsageError(f"unknown axis {name!r}{did_you_mean(name, choices)}")
