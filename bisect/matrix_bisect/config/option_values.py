"""Gives each option its final value, from the caller or from `[tool.bisect]`, with the same checks for both."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.text import read_text, read_toml
from matrix_bisect.support.units import parse_duration

from .folders import folders_up
from .options import Options, long_name
from .parsing import locate, parse_pattern
from .references import Reference
from .table import Table

_OPTIONS = {long_name(option.name): option for option in fields(Options)}
_CONFIGURABLE = [key for key, option in _OPTIONS.items() if option.metadata["configurable"]]
_IMAGES = ("image", "good-image", "bad-image")
_ARGUMENTS = ("command", "good", "bad")  # of `bisect run`, which the table may give too

# These say how probes are run or judged, which is left to the user under --by-hand.
_NOT_BY_HAND = {
    *("match", "any-failure", "slower-than", "metric", "measure", "cold"),
    *("compare", "rtol", "atol", "keep", "repro", "max-probes", "executor"),
}


def project_table(start: Path) -> Table:
    """Return the nearest `[tool.bisect]`, or an empty table."""
    for folder in folders_up(start):
        file = folder / "pyproject.toml"
        # A file that never names us is not parsed, so that a mistake in it does not stop us.
        if not file.is_file() or "bisect" not in read_text(file):
            continue
        tool = Table(read_toml(file), file).table("tool")
        if "bisect" in tool:
            return tool.table("bisect").allow([*_CONFIGURABLE, *_ARGUMENTS])
    return Table({}, start / "pyproject.toml")


def complete_options(kind: str, options: Options, given: Collection[str], table: Table, cwd: Path) -> Options:
    """Fill from the table what the caller of this kind of command left out, and make the paths absolute."""
    values: dict[str, Any] = {}
    for key, option in _OPTIONS.items():
        value = getattr(options, option.name)
        folder = cwd
        left_out = value == option.default and option.name not in given
        if options.by_hand and key in _NOT_BY_HAND:
            if value != option.default:
                raise UsageError(f"--{key} does not go with --by-hand, where you run and judge each probe yourself")
        elif left_out and key in table and _applies(option, kind):
            value = _read_value(table, key, option.metadata)
            folder = table.file.parent
        values[option.name] = _normalise(key, value, option.metadata, folder)
    return Options(**values)


def _applies(option: Field[Any], kind: str) -> bool:
    """Return whether a kind of command takes an option from the table. All of them take the matrix."""
    return kind in option.metadata["commands"].split() or option.name == "matrix"


def _read_value(table: Table, key: str, metadata: Mapping[str, Any]) -> object:
    """Return an option's value from `[tool.bisect]`, read as the kind of value that the option declares."""
    if key == "env" and isinstance(table.data[key], dict):  # `env = { A = "1" }` means `--env A=1`
        return [f"{name}={text}" for name, text in table.variables(key).items()]
    if metadata["kind"] == "text":
        return table.text(key, metadata.get("choices", ()))
    readers: dict[str, Callable[[str], object]] = {
        "list": table.texts,
        "flag": table.flag,
        "count": table.count,
        "number": table.number,
        "duration": table.duration,
    }
    return readers[metadata["kind"]](key)


def _normalise(key: str, value: Any, metadata: Mapping[str, Any], folder: Path) -> object:
    """Check one option's value, and return it in the one form in which it is stored."""
    if value is None:
        return None
    kind = metadata["kind"]
    if kind == "list":
        items = _normalise_list(value, metadata, folder)
        for item in items:
            _check_choice(key, item, metadata)
        return items
    if kind == "duration":
        return str(parse_duration(value))
    if kind == "count" and value < 1:
        raise UsageError(f"--{key} must be 1 or more")
    _check_choice(key, value, metadata)
    if key in _IMAGES:
        return str(Reference.parse(value, folder))
    if metadata["path"]:
        return locate(str(value), folder)
    return value


def _check_choice(key: str, value: Any, metadata: Mapping[str, Any]) -> None:
    choices = metadata.get("choices")
    if choices and value not in choices:
        raise UsageError(f"--{key}: unknown value {value!r}{did_you_mean(value, choices)}")


def _normalise_list(value: Any, metadata: Mapping[str, Any], folder: Path) -> tuple[str, ...]:
    if isinstance(value, str | os.PathLike):  # a caller of the API may give one item without a list
        value = [value]
    if metadata["path"]:
        return tuple(locate(str(item), folder) for item in value)
    return tuple(str(item) for item in value)


def check_options(options: Options) -> None:
    """Refuse numbers that are out of range, malformed patterns, and options that do not go together."""
    if not 0.5 <= options.confidence <= 0.999999:
        raise UsageError("--confidence must lie between 0.5 and 0.999999, such as 0.99")
    if options.slower_than is not None and not 1 < options.slower_than < math.inf:
        raise UsageError("--slower-than must be a factor above 1, such as 2")
    for pattern in (options.match, *options.metrics):
        if pattern:
            parse_pattern(pattern)

    judges_a_number = options.metrics or options.slower_than or options.measure
    ways_to_judge = [way for way in (options.match, options.any_failure, judges_a_number) if way]
    if len(ways_to_judge) > 1:
        raise UsageError("choose one of --match, --any-failure and --slower-than or --metric")
    if options.cold and not judges_a_number:
        raise UsageError("--cold is for measurements; add --measure time, or --metric")
    if options.compare and (judges_a_number or options.any_failure):
        raise UsageError("--compare goes with neither --any-failure nor a measurement; choose one")
    for name, tolerance in (("--rtol", options.rtol), ("--atol", options.atol)):
        if tolerance is not None and not options.compare:
            raise UsageError(f"{name} needs --compare, with the output to compare")
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise UsageError(f"{name} must be 0 or more, such as 1e-5")
    if not all(path.strip("./") for path in (*options.compare, *options.keep)):
        raise UsageError("--compare needs the path of a file, and --keep a glob such as '*.ptx'")
    if options.commit_wheels and "{commit}" not in options.commit_wheels:
        raise UsageError("--commit-wheels needs {commit} where a commit's full hash goes, as in 'wheels/{commit}'")
    if options.commit_wheels and options.install == "none":
        raise UsageError("--commit-wheels installs each commit, so it does not go with --install none")
    if options.flaky and options.deterministic:
        raise UsageError("choose one of --flaky and --deterministic; --no-deterministic undoes that of [tool.bisect]")
    if bool(options.good_lock) != bool(options.bad_lock):
        raise UsageError("--good-lock and --bad-lock go together")
    if bool(options.good_image) != bool(options.bad_image):
        raise UsageError("--good-image and --bad-image go together")
    if options.good_image and (options.image or options.good_lock):
        raise UsageError("--good-image and --bad-image go with neither --image nor --good-lock; choose one")
    for path in options.mount:
        if not os.path.exists(path):
            raise UsageError(f"--mount {path}: there is no such file or folder")
