"""How two outputs differ, place by place."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field, replace

# A path into an output, such as ("out.json", "loss", 3). What lies inside a place has that place as its start.
Place = tuple[str | int, ...]
EVERY_ITEM = "*"  # stands for all the items of a long list, which count as one place
LONG_LIST = 32


class Kind(enum.Enum):
    """What is different at a place."""

    NUMBER = "number"
    NOT_FINITE = "not finite"  # one side has nan or inf
    TEXT = "text"
    FORM = "form"  # the spacing, the type of an array, or how an equal number is written
    ORDER = "order"  # the same lines, in another order
    ADDED = "added"  # a line, a row or a key
    REMOVED = "removed"
    SHAPE = "shape"  # a whole file or array is missing, cannot be read, or has another shape


@dataclass(frozen=True)
class Difference:
    """A difference at one place. In an array, it shows the first element that differs."""

    kind: Kind
    where: str  # for people
    good: str
    bad: str
    # For numbers, |good - bad| / max(|good|, |bad|), which lies between 0 and 2. Anything else has the size 1.
    size: float = 1.0
    amount: str = ""  # by how much, for people
    count: int = 1  # how many items differ there
    is_rounding: bool = False  # only the last digits differ
    is_integer: bool = False
    lead: str = ""  # in text: the words that come before it, or the name of its key or column
    unit: str = ""  # in text: the word that follows it
    lines: tuple[str, str] | None = None  # in text: the two whole lines

    def __str__(self) -> str:
        good, bad = self.lines or (self.good, self.bad)
        text = f"{self.where}: {good or 'nothing'} → {bad or 'nothing'}"
        return f"{text} ({self.amount})" if self.amount else text


@dataclass(frozen=True)
class Rules:
    """What is taken as equal."""

    rtol: float = 0.0
    atol: float = 0.0
    in_any_order: frozenset[str] = frozenset()  # the outputs whose lines come in no fixed order


@dataclass
class Differences:
    """All the differences between two outputs, in the order in which they were met."""

    found: dict[tuple[Place, Kind], Difference] = field(default_factory=dict)

    def add(self, place: Place, difference: Difference) -> None:
        """Add a difference. Where a place has several of one kind, the first stands for all."""
        key = (place, difference.kind)
        if first := self.found.get(key):
            difference = replace(first, count=first.count + difference.count)
        self.found[key] = difference
