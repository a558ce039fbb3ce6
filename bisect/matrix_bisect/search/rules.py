"""The simplest rule that tells failing cells from passing ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

Values = Mapping[str, str]
_WIDEST = 4  # conditions in one term
_BUDGET = 30_000  # terms tried for each term chosen


@dataclass(frozen=True)
class _Condition:
    text: str
    cells: int  # a bit for each cell that meets it


def simplest_rule(failing: Sequence[Values], passing: Sequence[Values]) -> str | None:
    """Terms joined by "or", each of conditions joined by "and". None where no short rule fits."""
    cells = [*failing, *passing]
    if not failing or not passing:
        return None
    uncovered, passes = (1 << len(failing)) - 1, (1 << len(cells)) - (1 << len(failing))
    terms: list[str] = []
    while uncovered and len(terms) < 4:
        seed = cells[(uncovered & -uncovered).bit_length() - 1]
        choices = [list(_conditions(axis, value, cells)) for axis, value in seed.items()]
        best: tuple[_Condition, ...] = ()
        covered = 0
        for term in itertools.islice(_terms([some for some in choices if some]), _BUDGET):
            reached = uncovered | passes
            for condition in term:
                reached &= condition.cells
            if not reached & passes and reached.bit_count() > covered.bit_count():
                best, covered = term, reached
                if covered == uncovered:
                    break
        if not best:
            return None
        terms.append(" and ".join(condition.text for condition in best))
        uncovered &= ~covered
    if uncovered:
        return None
    return " or ".join(f"({term})" if len(terms) > 1 and " and " in term else term for term in terms)


def _terms(choices: Sequence[Sequence[_Condition]]) -> Iterator[tuple[_Condition, ...]]:
    for width in range(1, _WIDEST + 1):
        for axes in itertools.combinations(choices, width):
            yield from itertools.product(*axes)


def _conditions(axis: str, value: str, cells: Sequence[Values]) -> Iterator[_Condition]:
    """The conditions on one axis that `value` meets, the most telling first."""
    values = list(dict.fromkeys(cell[axis] for cell in cells))
    if len(values) < 2:
        return

    def condition(text: str, allowed: Sequence[str]) -> _Condition:
        return _Condition(text, sum(1 << at for at, cell in enumerate(cells) if cell[axis] in allowed))

    if ordered := _as_versions(values):
        at = ordered.index(value)
        for cut in range(1, len(ordered)):
            bound = _round_bound(ordered[cut - 1], ordered[cut])
            if at < cut:
                yield condition(f"{axis} < {bound}", ordered[:cut])
            else:
                yield condition(f"{axis} >= {ordered[cut]}", ordered[cut:])
    yield condition(f"{axis} = {value}", [value])
    if len(values) > 2:
        for other in values:
            if other != value:
                yield condition(f"{axis} != {other}", [v for v in values if v != other])


def _as_versions(values: Sequence[str]) -> list[str]:
    try:
        return sorted(values, key=Version) if all("." in value for value in values) else []
    except InvalidVersion:
        return []


def _round_bound(low: str, high: str) -> str:
    """`4.6` between 4.5.0 and 4.6.1."""
    release = Version(high).release
    for length in range(2, len(release)):
        bound = ".".join(map(str, release[:length]))
        if Version(low).release < release[:length] and Version(low) < Version(bound) <= Version(high):
            return bound
    return high
