"""`[tool.bisect]` in pyproject.toml, and the checks that every option gets wherever it was given."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from matrix_bisect.model.recipe import Command
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.text import read_text, read_toml
from matrix_bisect.support.units import parse_duration

from .options import Options, long_name
from .table import Table, check_variable_name, locate, parse_command, parse_pattern

PYTEST_FILES = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_SHOWN_KEYS = ("name", "values", "version", "package", "requirements")  # cells and culprits are named after these
_FIELDS = {long_name(option.name): option for option in fields(Options)}


@dataclass(frozen=True)
class Request:
    """One command, whole: enough to run it again after a crash."""

    kind: str
    folder: str
    options: Options
    command: Command = ()
    good: str | None = None
    bad: str | None = None
    inputs: tuple[str, ...] = ()

    @property
    def cwd(self) -> Path:
        return Path(self.folder)


def folders_up(start: Path) -> Iterator[Path]:
    """`start` and the folders above it, as far as the top of its repository."""
    for folder in (start, *start.parents):
        yield folder
        if (folder / ".git").exists():
            return


def _project_table(start: Path) -> Table:
    for folder in folders_up(start):
        file = folder / "pyproject.toml"
        if file.is_file() and "bisect" in read_text(file):
            tool = Table(read_toml(file), file).table("tool")
            if "bisect" in tool.data:
                return tool.table("bisect").allow([*_FIELDS, "command", "good", "bad"])
    return Table({}, start / "pyproject.toml")


def make_request(
    kind: str, options: Options, *, given: Collection[str] = (), cwd: Path | None = None, **parts: Any
) -> Request:
    """Fill what was left out from `[tool.bisect]`. `given` names options that were set to their default."""
    cwd = (cwd or Path.cwd()).resolve()
    table = _project_table(cwd)
    values: dict[str, Any] = {}
    for key, option in _FIELDS.items():
        value, folder = getattr(options, option.name), cwd
        applies = kind in option.metadata["commands"].split() or key == "matrix"
        if key in table.data and applies and value == option.default and option.name not in given:
            value, folder = _read(table, key, option.metadata), table.file.parent
        values[option.name] = _normalise(key, value, option.metadata, folder)
    request = Request(kind, str(cwd), Options(**values), **parts)
    if kind == "run":
        command = request.command
        if len(command) == 1 and re.search(r"\s", command[0]) and not (cwd / command[0]).exists():
            command = parse_command(command[0])
        good, bad = request.good or table.text("good"), request.bad or table.text("bad")
        request = replace(request, command=command or table.command("command"), good=good, bad=bad)
    _check(request.options)
    learn_secrets(request)
    return request


def learn_secrets(request: Request) -> None:
    """Find the secrets that a request can bring with it, before anything is stored or shown."""
    options = request.options
    secrets.keep_readable(filter(None, (options.match, options.metric, request.good, request.bad)))
    files = []
    # A file that cannot be read is reported by the command that needs it.
    with contextlib.suppress(UsageError, OSError):
        files.append(_project_table(request.cwd).data)
    with contextlib.suppress(UsageError, OSError):
        if (matrix := matrix_path(request)).is_file():  # a pipe can be read only once
            files.append(read_toml(matrix))
    entries = list(_entries(files))
    secrets.keep_readable(value for key, value in entries if key in _SHOWN_KEYS and isinstance(value, str))
    secrets.learn_variables()
    secrets.learn(repr(request))
    secrets.declare(parse_variables(options.env))
    for key, value in entries:
        if key == "env" and isinstance(value, dict):
            secrets.declare({name: str(text) for name, text in value.items()})
        elif key == "env" and isinstance(value, str) and "=" in value:
            secrets.declare(dict([value.split("=", 1)]))


def _entries(data: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yield every key and value of a configuration file, at any depth. A list counts once for each item."""
    if isinstance(data, list):
        for item in data:
            yield from _entries(item, key)
        return
    yield key, data
    if isinstance(data, dict):
        for inner, value in data.items():
            yield from _entries(value, inner)


def _read(table: Table, key: str, about: Mapping[str, Any]) -> object:
    value = table.data[key]
    if key == "env" and isinstance(value, dict):
        return [f"{name}={text}" for name, text in table.variables(key).items()]
    if about["kind"] == "number":
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise table.error(key, f"expected a number, not {value!r}")
        return float(value)
    if about["kind"] == "text":
        return table.text(key, about.get("choices", ()))
    readers: dict[str, Any] = {"list": table.texts, "flag": table.flag, "count": table.count}
    return readers.get(about["kind"], table.duration)(key)


def _normalise(key: str, value: Any, about: Mapping[str, Any], folder: Path) -> object:
    if value is None:
        return None
    if about["kind"] == "list":
        items = [value] if isinstance(value, str | os.PathLike) else value
        return tuple(locate(str(item), folder) if about.get("path") else str(item) for item in items)
    if about["kind"] == "count" and value < 1:
        raise UsageError(f"--{key} must be 1 or more")
    if about["kind"] == "duration":
        return str(parse_duration(value))
    if "choices" in about and value not in about["choices"]:
        raise UsageError(f"--{key}: unknown value {value!r}{did_you_mean(value, about['choices'])}")
    return locate(str(value), folder) if about.get("path") else value


def _check(options: Options) -> None:
    if not 0.5 <= options.confidence <= 0.999999:
        raise UsageError("--confidence must lie between 0.5 and 0.999999, such as 0.99")
    if options.slower_than is not None and not 1 < options.slower_than < float("inf"):
        raise UsageError("--slower-than must be a factor above 1, such as 2")
    for pattern in filter(None, (options.match, options.metric)):
        parse_pattern(pattern)
    measured = options.metric or options.slower_than
    if sum(map(bool, (options.match, options.any_failure, measured))) > 1:
        raise UsageError("choose one of --match, --any-failure and --slower-than or --metric")
    if bool(options.good_lock) != bool(options.bad_lock):
        raise UsageError("--good-lock and --bad-lock go together")


def parse_variables(pairs: Collection[str]) -> dict[str, str]:
    variables = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--env {pair}: write NAME=VALUE")
        check_variable_name(name)
        variables[name] = value
    return variables


def seconds(value: str | float | None) -> float | None:
    return None if value is None else parse_duration(value)


def default_matrix(start: Path) -> Path | None:
    """`matrices/default.toml`, or the only file in that folder."""
    for folder in folders_up(start):
        files = sorted((folder / "matrices").glob("*.toml"))
        if files:
            default = folder / "matrices" / "default.toml"
            return default if default in files else files[0] if len(files) == 1 else None
    return None


def matrix_path(request: Request) -> Path:
    found = Path(request.options.matrix) if request.options.matrix else default_matrix(request.cwd)
    if found is None:
        files = [file.name for top in folders_up(request.cwd) for file in (top / "matrices").glob("*.toml")]
        if files:
            raise UsageError(f"matrices/ has no default.toml; name one of: {', '.join(sorted(files))}")
        raise UsageError("no matrix file: name one, or write matrices/default.toml with `bisect init`")
    return found
