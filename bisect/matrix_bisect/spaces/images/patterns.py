"""
Finds the tags that lie between two others.

A tag is read as text with fields in it: dates, versions and hashes. The text, and each field that is the same at both
ends, is the pattern. So between `24.01-py3` and `24.09-py3` lies `24.03-py3`, but not `24.03-py3-igpu` or `24.03-py2`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from packaging.version import Version

_FIELD = re.compile(
    r"(?P<date>(?<![\da-f])20\d\d[-._]?(0[1-9]|1[0-2])[-._]?[0-3]\d(?![\da-f]))"
    r"|(?P<hash>(?<![\da-f.])(?=\d*[a-f])(?=[a-f]*\d)(?!dev)[\da-f]{7,}(?![\da-z]))"
    r"|(?P<version>\d+(\.\d+)*((\.?(a|b|rc)\d+)?(\.?post\d+)?(\.?dev\d+)?(?![\da-f]))?)"
)
_SHORTEST_HASH = 7
_PLACEHOLDER = "*"

Order = tuple[Version, ...]


@dataclass(frozen=True)
class _Field:
    text: str
    kind: str  # "date", "hash" or "version"
    is_named: bool  # letters stand right before it, as in `cuda12.4`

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
        fields = []
        for found in _FIELD.finditer(tag):
            fields.append(_Field(found[0], found.lastgroup or "", is_named=tag[: found.start()][-1:].isalpha()))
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
                fits = _is_like_an_end(field, one, other)
                if fits and order and field.is_named:  # a variant, such as the CUDA that it was built for
                    fits = min(one.value, other.value) <= field.value <= max(one.value, other.value)
                if fits:
                    order.append(field.value)
            if not fits:
                return None
        return tuple(order)

    def orders(self, tags: Iterable[str]) -> dict[str, Order]:
        """Return the order of each tag that fits."""
        return {tag: order for tag in tags if (order := self.order(tag)) is not None}

    def neighbours(self, tag: str, tags: Iterable[str]) -> list[str]:
        """Return the tags that come right before and right after one that fits, as far as their names tell."""
        orders = self.orders([tag, *tags])
        line = sorted(orders, key=orders.__getitem__)
        at = line.index(tag)
        return [other for other in line[max(at - 1, 0) : at + 2] if orders[other] != orders[tag]]


def _is_like_an_end(field: _Field, one: _Field, other: _Field) -> bool:
    if not field.is_like(one) and not field.is_like(other):
        return False
    return not field.value.is_prerelease or one.value.is_prerelease or other.value.is_prerelease


def tags_from_end_to_end(
    good: str, bad: str, tags: Iterable[str], times_of: Callable[[Collection[str]], Mapping[str, float]]
) -> list[str]:
    """
    Return the ends and the tags between them, oldest first. Where their order is not known, the good end is first.

    `times_of` tells when images were built, as far as it can. It is asked only where names do not give the order.
    """
    pattern = Pattern.of(good, bad)
    if pattern is None:
        return [good, bad]
    orders = pattern.orders([good, bad, *tags])
    low, high = sorted([orders[good], orders[bad]])
    inside = {tag: order for tag, order in orders.items() if low <= order <= high}

    how_many = Counter(inside.values())
    tied = [tag for tag, order in inside.items() if how_many[order] > 1]
    times = times_of(tied) if tied else {}
    places = {tag: (order, times.get(tag, 0.0)) for tag, order in inside.items() if tag in times or tag not in tied}
    for end in (good, bad):
        if end not in places:  # so nothing is known to come before or after it on its own day
            places = {tag: place for tag, place in places.items() if place[0] != orders[end] or tag in (good, bad)}
            places[end] = (orders[end], 0.0)
    if low == high and not {good, bad} <= times.keys():
        return [good, bad]
    first, last = sorted([good, bad], key=places.__getitem__)
    between = [tag for tag in places if places[first] < places[tag] < places[last]]
    return [first, *sorted(between, key=places.__getitem__), last]
