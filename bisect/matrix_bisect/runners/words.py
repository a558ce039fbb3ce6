"""Reads the words of a command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from matrix_bisect.model.recipe import Command

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PYTHON_OPTIONS_WITH_A_VALUE = ("-W", "-X")


def words_of(command: Command) -> list[str]:
    """Return a command's words. For `sh -c SCRIPT`, they are the words of the script."""
    is_shell_script = len(command) > 2 and Path(command[0]).name in ("sh", "bash") and command[1].endswith("c")
    if not is_shell_script:
        return list(command)
    lexer = shlex.shlex(command[2], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return []


def without_python(command: Command) -> Command:
    """Return a command from its script or its module on: `python -B -m unittest -v` gives `unittest -v`."""
    if not _PYTHON.fullmatch(Path(command[0]).name):
        return command
    rest = command[1:]
    while rest and rest[0].startswith("-") and rest[0] != "-c":
        skipped = 2 if rest[0] in _PYTHON_OPTIONS_WITH_A_VALUE else 1
        rest = rest[skipped:]
    return rest


def option_values(words: Sequence[str], option: str) -> list[str]:
    """Return the values of an option, written as `--name=VALUE` or `--name VALUE`. `option` is a regular expression."""
    values = []
    for word, following in pairwise([*words, ""]):
        name, equals, value = word.partition("=")
        if re.fullmatch(option, name):
            values.append(value if equals else following)
    return [value for value in values if value]
