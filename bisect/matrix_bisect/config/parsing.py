"""Checks single values that users write. Each mistake raises a UsageError that quotes the value."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from matrix_bisect.support.errors import UsageError


def parse_requirement(text: str) -> Requirement:
    """Parse a requirement, such as `numpy>=2`."""
    marker = text.partition(";")[2]
    if "\\" in marker:  # packaging would read it once, and then fail on its own output
        raise UsageError(f"{text!r} is not a requirement: its marker has a backslash")
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        problem = str(error).splitlines()[0]
        raise UsageError(f"{text!r} is not a requirement: {problem}") from None


def parse_pattern(text: str) -> re.Pattern[str]:
    """Compile a regular expression in which `^` and `$` match at each line."""
    try:
        return re.compile(text, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"{text!r} is not a regular expression: {error}") from None


def check_variable_name(name: str) -> None:
    """Refuse a name that an environment variable cannot have."""
    if not re.fullmatch(r"[^\s=\0]+", name):
        raise UsageError(f"{name!r} is not the name of a variable")


def locate(location: str, folder: Path) -> str:
    """Make a path absolute, starting from `folder`. A URL, a placeholder and `-` stay as they are."""
    is_url = "://" in location or location.startswith("git@")
    if is_url or location.startswith("{") or location == "-":
        return location
    try:
        path = Path(location).expanduser()
    except RuntimeError:
        raise UsageError(f"{location!r} names the home of an unknown user") from None
    return str((folder / path).absolute())
