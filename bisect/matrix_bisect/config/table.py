"""Reads a TOML table so that every mistake names the file, the key and the likely fix."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement

from matrix_bisect.model.recipe import Command
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.units import parse_duration

T = TypeVar("T")
_PLACEHOLDER = re.compile(r"\{(env|site-packages|checkout|work|test)\}")
_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*(\w+=|(cd|exit|source|export|exec|set|\.|!|:)(\s|$))")


def parse_command(text: str) -> Command:
    """Split into words where that is all a shell would do; otherwise leave it to one."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot read the command {text!r}: {str(error).lower()}") from None
    if not words:
        raise UsageError("the command is empty")
    return ("sh", "-c", text) if _NEEDS_SHELL.search(text) else tuple(words)


def path_words(command: Command) -> Iterator[str]:
    """The words that could be paths, also inside a shell script, an option or a test's id."""
    for word in command:
        lexer = shlex.shlex(word, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            pieces = list(lexer) if " " in word else []
        except ValueError:
            pieces = []
        yield from (re.sub(r"^--?[\w-]+=", "", piece).partition("::")[0] for piece in (word, *pieces))


def fill(text: str, values: dict[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def fill_command(command: Command, values: dict[str, str]) -> Command:
    """In a shell script a value must stay one word, whatever quotes stand around its placeholder."""
    if len(command) < 3 or Path(command[0]).name not in ("sh", "bash") or not command[1].endswith("c"):
        return tuple(fill(word, values) for word in command)

    def quoted(found: re.Match[str]) -> str:
        if found[1] not in values or found.string[: found.start()].endswith("$"):
            return found[0]
        value, quote = shlex.quote(values[found[1]]), _open_quote(found.string[: found.start()])
        return value if value == values[found[1]] else f"{quote}{value}{quote}"

    return (*command[:2], _PLACEHOLDER.sub(quoted, command[2]), *(fill(word, values) for word in command[3:]))


def _open_quote(script: str) -> str:
    return re.sub(r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*"|(['"]).*|[^'"]""", lambda m: m[1] or "", script)


def parse_requirement(text: str) -> Requirement:
    if "\\" in text.partition(";")[2]:  # packaging would read it once, and then fail on its own output
        raise UsageError(f"{text!r} is not a requirement: its marker has a backslash")
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        raise UsageError(f"{text!r} is not a requirement: {str(error).splitlines()[0]}") from None


def parse_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"{text!r} is not a regular expression: {error}") from None


@dataclass(frozen=True)
class Table:
    data: dict[str, Any]
    file: Path
    where: str = ""

    def error(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self.file}: {'.'.join(filter(None, (self.where, key)))}: {problem}")

    def allow(self, keys: Collection[str]) -> Table:
        for key in self.data:
            if key not in keys:
                raise self.error(key, f"unknown key{did_you_mean(key, keys)}")
        return self

    def checked(self, key: str, parse: Callable[[Any], T], value: Any) -> T:
        try:
            return parse(value)
        except UsageError as error:
            raise self.error(key, str(error)) from None

    def as_text(self, key: str, value: object) -> str:
        if isinstance(value, float):
            raise self.error(key, f'put {value} in quotes: as a number, "3.10" would read as 3.1')
        if isinstance(value, bool) or not isinstance(value, str | int) or "\0" in str(value):
            raise self.error(key, f"expected a string, not {value!r}")
        return str(value)

    def text(self, key: str, choices: Collection[str] = ()) -> str | None:
        if key not in self.data:
            return None
        text = self.as_text(key, self.data[key])
        if choices and text not in choices:
            raise self.error(key, f"unknown value {text!r}{did_you_mean(text, choices)}")
        return text

    def texts(self, key: str, check: Callable[[str], object] = str) -> tuple[str, ...]:
        value = self.data.get(key, [])
        texts = tuple(self.as_text(key, item) for item in (value if isinstance(value, list) else [value]))
        for text in texts:
            self.checked(key, check, text)
        return texts

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.data.get(key, False), bool):
            raise self.error(key, f"expected true or false, not {value!r}")
        return value

    def count(self, key: str) -> int | None:
        value = self.data.get(key)
        if value is not None and (type(value) is not int or value < 1):
            raise self.error(key, f"expected a whole number above zero, not {value!r}")
        return value

    def duration(self, key: str) -> float | None:
        return self.checked(key, parse_duration, self.data[key]) if key in self.data else None

    def as_command(self, key: str, value: object) -> Command:
        if isinstance(value, str):
            return self.checked(key, parse_command, self.as_text(key, value))
        if not isinstance(value, list) or not value:
            raise self.error(key, f'expected a command such as ["pytest", "tests"], not {value!r}')
        return tuple(self.as_text(key, word) for word in value)

    def command(self, key: str) -> Command:
        return self.as_command(key, self.data[key]) if key in self.data else ()

    def commands(self, key: str, *, words_first: bool = False) -> tuple[Command, ...]:
        """With `words_first`, a flat list whose first item is a single word is one command."""
        value = self.data.get(key, [])
        flat = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
        if not isinstance(value, list) or (words_first and flat and " " not in value[0].strip()):
            return (self.as_command(key, value),)
        return tuple(self.as_command(key, item) for item in value)

    def variables(self, key: str) -> dict[str, str]:
        table = self.table(key)
        for name in table.data:
            table.checked(name, check_variable_name, name)
        return {name: table.as_text(name, value) for name, value in table.data.items()}

    def as_table(self, key: str, value: object) -> Table:
        if not isinstance(value, dict):
            raise self.error(key, f"expected a table, not {value!r}")
        return Table(value, self.file, ".".join(filter(None, (self.where, key))))

    def table(self, key: str) -> Table:
        return self.as_table(key, self.data.get(key, {}))

    def tables(self, key: str) -> Iterator[Table]:
        value = self.data.get(key, [])
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            yield self.as_table(f"{key}[{number}]", item)


def check_variable_name(name: str) -> None:
    if not re.fullmatch(r"[^\s=\0]+", name):
        raise UsageError(f"{name!r} is not the name of a variable")


def locate(location: str, folder: Path) -> str:
    """A URL as it is; a path, made absolute."""
    if "://" in location or location == "-" or location.startswith(("{", "git@")):
        return location
    try:
        return str((folder / Path(location).expanduser()).absolute())
    except RuntimeError:
        raise UsageError(f"{location!r} names the home of an unknown user") from None
