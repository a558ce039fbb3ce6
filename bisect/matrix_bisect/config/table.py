"""Reads a TOML table so that every mistake names the file, the key and the likely fix."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from matrix_bisect.model.recipe import Command
from matrix_bisect.support.errors import UsageError, did_you_mean
from matrix_bisect.support.units import parse_duration

from .command_lines import parse_command
from .parsing import check_variable_name, locate

T = TypeVar("T")


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one. People leave out the brackets around one item."""
    if isinstance(value, list):
        return value
    return [value]


@dataclass(frozen=True)
class Table:
    """
    A table of a user's TOML file.

    The methods that are named after a type, such as `text`, read a key that may be missing. Those that start with
    `as_` check a value that the caller already has. All raise UsageError for a value of the wrong type.
    """

    data: dict[str, Any]
    file: Path
    where: str = ""  # the keys that lead to it, such as `axes.torch`

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def error(self, key: str, problem: str) -> UsageError:
        """Return the error for a problem with one key. An empty key stands for the whole table."""
        return UsageError(f"{self.file}: {self._path_to(key)}: {problem}")

    def _path_to(self, key: str) -> str:
        if self.where and key:
            return f"{self.where}.{key}"
        return self.where or key

    def allow(self, keys: Collection[str]) -> Table:
        """Refuse every key but these, and return the table."""
        for key in self.data:
            if key not in keys:
                raise self.error(key, f"unknown key{did_you_mean(key, keys)}")
        return self

    def checked(self, key: str, parse: Callable[[Any], T], value: Any) -> T:
        """Return `parse(value)`. If that raises UsageError, add the file and the key to its message."""
        try:
            return parse(value)
        except UsageError as error:
            raise self.error(key, str(error)) from None

    def as_text(self, key: str, value: object) -> str:
        """Return a string, or a whole number as a string."""
        if isinstance(value, float):
            raise self.error(key, f'put {value} in quotes: as a number, "3.10" would read as 3.1')
        if isinstance(value, bool) or not isinstance(value, str | int) or "\0" in str(value):
            raise self.error(key, f"expected a string, not {value!r}")
        return str(value)

    def text(self, key: str, choices: Collection[str] = ()) -> str | None:
        """Return a string. If there are choices, it must be one of them."""
        if key not in self:
            return None
        text = self.as_text(key, self.data[key])
        if choices and text not in choices:
            raise self.error(key, f"unknown value {text!r}{did_you_mean(text, choices)}")
        return text

    def texts(self, key: str, check: Callable[[str], object] = str) -> tuple[str, ...]:
        """Return a list of strings. `check` may refuse each of them with a UsageError."""
        items = as_list(self.data.get(key, []))
        texts = tuple(self.as_text(key, item) for item in items)
        for text in texts:
            self.checked(key, check, text)
        return texts

    def location(self, key: str) -> str | None:
        """Return a URL, or a path made absolute from the folder of the file."""
        text = self.text(key)
        if not text:
            return text
        return locate(text, self.file.parent)

    def locations(self, key: str) -> tuple[str, ...]:
        """Return a list of URLs, or of paths made absolute from the folder of the file."""
        return tuple(locate(text, self.file.parent) for text in self.texts(key))

    def flag(self, key: str) -> bool:
        """Return true or false. A missing key is false."""
        value = self.data.get(key, False)
        if not isinstance(value, bool):
            raise self.error(key, f"expected true or false, not {value!r}")
        return value

    def count(self, key: str) -> int | None:
        """Return a whole number above zero."""
        if key not in self:
            return None
        value = self.data[key]
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            raise self.error(key, f"expected a whole number above zero, not {value!r}")
        return value

    def number(self, key: str) -> float | None:
        """Return any number."""
        if key not in self:
            return None
        value = self.data[key]
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.error(key, f"expected a number, not {value!r}")
        return float(value)

    def duration(self, key: str) -> float | None:
        """Return a duration, such as "10m", in seconds."""
        if key not in self:
            return None
        return self.checked(key, parse_duration, self.data[key])

    def as_command(self, key: str, value: object) -> Command:
        """Return a command that is written as one string, or as a list of words."""
        if isinstance(value, str):
            return self.checked(key, parse_command, self.as_text(key, value))
        if not isinstance(value, list) or not value:
            raise self.error(key, f'expected a command such as ["pytest", "tests"], not {value!r}')
        return tuple(self.as_text(key, word) for word in value)

    def command(self, key: str) -> Command:
        """Return one command. It is empty if the key is missing."""
        if key not in self:
            return ()
        return self.as_command(key, self.data[key])

    def commands(self, key: str, *, words_first: bool = False) -> tuple[Command, ...]:
        """Return a list of commands. With `words_first`, a list such as `["make", "all"]` is one command."""
        items = as_list(self.data.get(key, []))
        if words_first and _is_list_of_words(self.data.get(key)):
            return (self.as_command(key, items),)
        return tuple(self.as_command(key, item) for item in items)

    def variables(self, key: str) -> dict[str, str]:
        """Return a table of environment variables."""
        table = self.table(key)
        for name in table.data:
            table.checked(name, check_variable_name, name)
        return {name: table.as_text(name, value) for name, value in table.data.items()}

    def as_table(self, key: str, value: object) -> Table:
        """Return a table that lies inside this one."""
        if not isinstance(value, dict):
            raise self.error(key, f"expected a table, not {value!r}")
        return Table(value, self.file, self._path_to(key))

    def table(self, key: str) -> Table:
        """Return an inner table. It is empty if the key is missing."""
        return self.as_table(key, self.data.get(key, {}))

    def tables(self, key: str) -> Iterator[Table]:
        """Yield each table of an array of tables. Errors count them from 1."""
        for number, item in enumerate(as_list(self.data.get(key, [])), 1):
            yield self.as_table(f"{key}[{number}]", item)


def _is_list_of_words(value: object) -> bool:
    """Return whether a value is a flat list of strings whose first item is a single word."""
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(item, str) for item in value) and " " not in value[0].strip()
