"""The request: what a user asked for, completed from the project's `[tool.bisect]`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from matrix_bisect.model.recipe import Command
from matrix_bisect.support import secrets
from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.text import read_toml
from matrix_bisect.support.units import parse_duration

from .command_lines import parse_command
from .folders import require_default_matrix
from .option_values import check_options, complete_options, project_table
from .options import Options
from .parsing import check_variable_name
from .table import Table

_SHOWN_KEYS = ("name", "values", "version", "package", "requirements")  # cells and culprits are named after these


@dataclass(frozen=True)
class Request:
    """One command, whole: enough to run it again after a crash."""

    kind: str  # the command's name, such as "run"
    folder: str
    options: Options
    command: Command = ()
    good: str | None = None
    bad: str | None = None
    inputs: tuple[str, ...] = ()

    @property
    def cwd(self) -> Path:
        """The folder in which the command was started."""
        return Path(self.folder)


def make_request(
    kind: str, options: Options, *, given: Collection[str] = (), cwd: Path | None = None, **arguments: Any
) -> Request:
    """
    Return a checked request, with what was left out filled from `[tool.bisect]`.

    `given` names the options that the user set, as one that was set to its default looks left out. `arguments` are
    the other fields of the request.
    """
    cwd = (cwd or Path.cwd()).resolve()
    table = project_table(cwd)
    options = complete_options(kind, options, given, table, cwd)
    request = Request(kind, str(cwd), options, **arguments)
    if kind == "run":
        request = _complete_arguments(request, table)
    check_options(options)
    learn_secrets(request)
    return request


def _complete_arguments(request: Request, table: Table) -> Request:
    """Fill in the ends and the command of `bisect run`."""
    command = request.command
    if _is_whole_command_in_quotes(command, request.cwd):
        command = parse_command(command[0])
    return replace(
        request,
        good=request.good or table.text("good"),
        bad=request.bad or table.text("bad"),
        command=command or table.command("command"),
    )


def _is_whole_command_in_quotes(command: Command, cwd: Path) -> bool:
    """Return whether the only word is like "pytest -x", and not the path of a program that has a space in it."""
    if len(command) != 1 or not re.search(r"\s", command[0]):
        return False
    return not (cwd / command[0]).exists()


def matrix_path(request: Request) -> Path:
    """Return the matrix file that a request names, or else the default one. Raise UsageError if there is none."""
    if request.options.matrix:
        return Path(request.options.matrix)
    return require_default_matrix(request.cwd)


def parse_variables(pairs: Collection[str]) -> dict[str, str]:
    """Parse the `NAME=VALUE` arguments of `--env`."""
    variables = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--env {pair}: write NAME=VALUE")
        check_variable_name(name)
        variables[name] = value
    return variables


def seconds(duration: str | float | None) -> float | None:
    """Return the seconds of an option that holds a duration, or None if it is not set."""
    if duration is None:
        return None
    return parse_duration(duration)


def learn_secrets(request: Request) -> None:
    """Find the secrets that a request can bring with it, before anything is stored or shown."""
    options = request.options
    entries = list(_entries(_configuration_files(request)))

    typed = (options.match, *options.metrics, request.good, request.bad)
    secrets.keep_readable(text for text in typed if text)
    secrets.keep_readable(value for key, value in entries if key in _SHOWN_KEYS and isinstance(value, str))

    secrets.learn_variables()
    secrets.learn(repr(request))
    secrets.declare(parse_variables(options.env))
    for key, value in entries:
        if key == "env":
            _declare_variables(value)


def _configuration_files(request: Request) -> list[dict[str, Any]]:
    """Return the content of `[tool.bisect]` and of the matrix file, as far as they can be read."""
    contents = []
    # A file that cannot be read is reported by the command that needs it.
    with contextlib.suppress(UsageError, OSError):
        contents.append(project_table(request.cwd).data)
    with contextlib.suppress(UsageError, OSError):
        matrix = matrix_path(request)
        if matrix.is_file():  # a pipe can be read only once
            contents.append(read_toml(matrix))
    return contents


def _entries(data: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yield every key and value of a configuration file, at any depth. A list counts once for each item."""
    if isinstance(data, list):
        for item in data:
            yield from _entries(item, key)
        return
    yield key, data
    if isinstance(data, dict):
        for inner_key, value in data.items():
            yield from _entries(value, inner_key)


def _declare_variables(env: object) -> None:
    """Declare the variables of an `env` key, which holds a table or `NAME=VALUE`."""
    if isinstance(env, dict):
        secrets.declare({name: str(value) for name, value in env.items()})
    elif isinstance(env, str) and "=" in env:
        name, _, value = env.partition("=")
        secrets.declare({name: value})
