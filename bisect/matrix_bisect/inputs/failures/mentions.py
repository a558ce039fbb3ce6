"""What a reader is, and what it finds: names of tests, not yet held against a real suite."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import IO, Protocol

from matrix_bisect.support.errors import UsageError

# These bounds let a log of any size fit in memory.
MAX_NAMES = 100_000
LONGEST_ORDER = 100_000
_LONGEST_NAME = 1000
_MOST_IN_ALL_ORDERS = 600_000


@dataclass(frozen=True)
class Name:
    """A mention of a test. `text` starts with the name, and may run on into whatever followed it on the line."""

    text: str
    weak: bool = False  # from a stack or a heading: it counts only where nothing better names the test
    near: str = ""  # the first file of its traceback, which decides between tests of one name


@dataclass
class Mentions:
    """All that the inputs say about failed tests."""

    names: dict[Name, None] = field(default_factory=dict)  # a set that keeps its order
    orders: list[list[str]] = field(default_factory=list)  # what each process ran, in order
    unnamed: int = 0  # failures that were counted, but never named
    never_ran: int = 0  # tests that were collected, but have no result
    notes: list[str] = field(default_factory=list)  # for the user
    _in_all_orders: int = 0

    def add(self, text: str, *, weak: bool = False, near: str = "") -> None:
        """Record the name of a test that failed. Raise UsageError if there are too many."""
        self.names[Name(text[:_LONGEST_NAME], weak, near)] = None
        if len(self.names) > MAX_NAMES:
            raise UsageError(f"the inputs name more than {MAX_NAMES:,} tests, which is the limit")

    def keep_order(self, order: list[str]) -> None:
        """Record the tests that one process ran. An order for which there is no room left stays unknown."""
        if order and self._in_all_orders + len(order) <= _MOST_IN_ALL_ORDERS:
            self._in_all_orders += len(order)
            self.orders.append(order)


class Reader(Protocol):
    """Reads one format."""

    def accepts(self, head: str) -> bool:
        """Return whether a text that starts like this has the format."""

    def read(self, text: IO[str], mentions: Mentions, where: str) -> None:
        """Add the failed tests to `mentions`. Read piece by piece, as the text may be huge. Errors name `where`."""
