"""
Finds the tags that lie between two others.

A tag is read as text with fields in it: dates, versions and hashes. The text, and each field that is the same at both
ends, is the pattern. So between `24.01-py3` and `24.09-py3` lies `24.03-py3`, but not `24.03-py3-igpu` or `24.03-py2`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from packaging.version import Version

_FIELD = re.compile(
    r"(?P<date>(?<![\da-f])20\d\d[-._]?(0[1-9]|1[0-2])[-._]?[0-3]\d(?![\da-f]))"
    r"|(?P<hash>(?<![\da-f.])(?=\d*[a-f])(?=[a-f]*\d)(?!dev)[\da-f]{7,}(?![\da-z]))"
    r"|(?P<version>\d+(\.\d+)*(\.?(a|b|rc|post|dev)\d+(?![\da-f]))*)"
)
_SHORTEST_HASH = 7
_PLACEHOLDER = "*"

Order = tuple[Version, ...]


@dataclass(frozen=True)
class _Field:
    text: str
    kind: str  # "date", "hash" or "version"

    @property
    def value(self) -> Version:
        """What it is ordered by. A hash has no order."""
        return Version(re.sub(r"\D", "", self.text) if self.kind == "date" else self.text)

    @property
    def may_be_a_hash(self) -> bool:
        """One hash in some dozens has only digits."""
        return self.kind == "hash" or (self.text.isdigit() and len(self.text) >= _SHORTEST_HASH)

    def is_like(self, other: _Field) -> bool:
        """Return whether two fields count the same thing. `3.12` is an alias, and no release beside `3.12.4`."""
        if self.kind != other.kind:
            return False
        return len(self.value.release) == len(other.value.release)


@dataclass(frozen=True)
class _Tag:
    text: str  # with a placeholder for each field
    fields: tuple[_Field, ...]

    @classmethod
    def read(cls, tag: str) -> _Tag:
        fields = [_Field(found[0], found.lastgroup or "") for found in _FIELD.finditer(tag)]
        return cls(_FIELD.sub(_PLACEHOLDER, tag), tuple(fields))


@dataclass(frozen=True)
class Pattern:
    """What two tags have in common."""

    one: _Tag
    other: _Tag

    @classmethod
    def of(cls, one: str, other: str) -> Pattern | None:
        """Return the pattern of two tags, or None if they have none."""
        pattern = cls(_Tag.read(one), _Tag.read(other))
        if one == other or pattern.order(one) is None or pattern.order(other) is None:
            return None
        return pattern

    def order(self, tag: str) -> Order | None:
        """Return what a tag is ordered by, or None if it does not fit. That is empty where only a hash varies."""
        read = _Tag.read(tag)
        if not read.text == self.one.text == self.other.text:
            return None
        order: list[Version] = []
        for field, one, other in zip(read.fields, self.one.fields, self.other.fields, strict=True):
            if one.text == other.text:
                fits = field.text == one.text
            elif "hash" in (one.kind, other.kind):
                fits = field.may_be_a_hash
            else:
                fits = _fits_between(field, one, other)
                if fits:
                    order.append(field.value)
            if not fits:
                return None
        return tuple(order)


def _fits_between(field: _Field, one: _Field, other: _Field) -> bool:
    if not field.is_like(one) and not field.is_like(other):
        return False
    return not field.value.is_prerelease or one.value.is_prerelease or other.value.is_prerelease


def tags_from_end_to_end(good: str, bad: str, tags: Iterable[str], time_of: Callable[[str], float | None]) -> list[str]:
    """
    Return the ends and the tags between them, oldest first. Where their order is not known, the good end is first.

    `time_of` tells when an image was built. It is asked only where names do not give the order.
    """
    pattern = Pattern.of(good, bad)
    if pattern is None:
        return [good, bad]
    orders = {tag: order for tag in (good, bad, *tags) if (order := pattern.order(tag)) is not None}
    low, high = sorted([orders[good], orders[bad]])
    inside = {tag: order for tag, order in orders.items() if low <= order <= high}

    places: dict[str, tuple[Order, float]] = {}
    all_orders = list(inside.values())
    for tag, order in inside.items():
        built = time_of(tag) if all_orders.count(order) > 1 else 0.0
        if built is not None:
            places[tag] = (order, built)
    for end in (good, bad):
        places.setdefault(end, (orders[end], 0.0))
    first, last = sorted([good, bad], key=places.__getitem__)
    between = [tag for tag in places if places[first] < places[tag] < places[last]]
    return [first, *sorted(between, key=places.__getitem__), last]
