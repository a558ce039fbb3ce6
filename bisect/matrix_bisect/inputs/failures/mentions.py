"""What the readers find: names of tests, not yet held against a real suite."""

from __future__ import annotations

from dataclasses import dataclass, field

from matrix_bisect.support.errors import UsageError

MAX_NAMES = 100_000
_MAX_REMEMBERED = 600_000


@dataclass(frozen=True)
class Name:
    """`text` starts with the name, and may run on into whatever followed it on the line."""

    text: str
    weak: bool = False  # from a stack or a heading: it counts only where nothing better names the test


@dataclass
class Mentions:
    names: dict[Name, None] = field(default_factory=dict)
    orders: list[list[str]] = field(default_factory=list)  # what each process ran, in order
    unnamed: int = 0
    never_ran: int = 0
    notes: list[str] = field(default_factory=list)
    _remembered: int = 0

    def add(self, text: str, *, weak: bool = False) -> None:
        self.names[Name(text[:1000], weak)] = None
        if len(self.names) > MAX_NAMES:
            raise UsageError(f"the inputs name more than {MAX_NAMES:,} tests, which is the limit")

    def keep_order(self, order: list[str]) -> None:
        """Within a bound, so that a log of any size fits in memory. Later orders are then unknown."""
        if order and self._remembered + len(order) <= _MAX_REMEMBERED:
            self._remembered += len(order)
            self.orders.append(order)
