"""The simplest rule that tells failing cells from passing ones, and the other rules that do so as well."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

Values = Mapping[str, str]
_WIDEST = 4  # conditions in one term
_MOST_TERMS = 4
_BUDGET = 30_000  # terms tried for each term chosen


@dataclass(frozen=True)
class _Condition:
    axis: str
    text: str
    cells: int  # a bit for each cell that meets it


_Term = tuple[_Condition, ...]


def simplest_rule(failing: Sequence[Values], passing: Sequence[Values]) -> str | None:
    """Return terms joined by "or", each of conditions joined by "and"; or None where no short rule fits."""
    terms = _simplest_terms(failing, passing)
    return _spell(terms) if terms else None


def fitting_rules(failing: Sequence[Values], passing: Sequence[Values]) -> list[str]:
    """
    Return the simplest rule, and after it those that fit as well but blame other axes.

    Where some cells did not run, nothing that was seen speaks for one of these over another.
    """
    terms = _simplest_terms(failing, passing)
    if not terms:
        return []
    rules = [_spell(terms)]
    for at, term in enumerate(terms):
        unexplained = _bits(len(failing))
        for other in (*terms[:at], *terms[at + 1 :]):
            unexplained &= ~_reach(other)
        blamed = [_axes(term)]
        for rival in _terms_without_passes(unexplained, failing, passing):
            # A term that only adds conditions to a shorter one is no rival of it.
            if not unexplained & ~_reach(rival) and not any(axes <= _axes(rival) for axes in blamed):
                blamed.append(_axes(rival))
                rules.append(_spell([*terms[:at], rival, *terms[at + 1 :]]))
    return rules


def _simplest_terms(failing: Sequence[Values], passing: Sequence[Values]) -> list[_Term]:
    """Choose terms one by one, each of which takes in as many of the failing cells that are left as it can."""
    if not passing:
        return []
    unexplained = _bits(len(failing))
    terms: list[_Term] = []
    while unexplained and len(terms) < _MOST_TERMS:
        best: _Term = ()
        explained = 0
        for term in _terms_without_passes(unexplained, failing, passing):
            reached = _reach(term) & unexplained
            if reached.bit_count() > explained.bit_count():
                best, explained = term, reached
            if explained == unexplained:
                break
        if not best:
            return []
        terms.append(best)
        unexplained &= ~explained
    return [] if unexplained else terms


def _terms_without_passes(wanted: int, failing: Sequence[Values], passing: Sequence[Values]) -> Iterator[_Term]:
    """Yield the terms that hold for the first of the `wanted` cells and for no passing cell, the shortest first."""
    if not wanted:
        return
    cells = [*failing, *passing]
    passes = _bits(len(cells)) - _bits(len(failing))
    first = cells[(wanted & -wanted).bit_length() - 1]
    choices = [list(_conditions(axis, value, cells)) for axis, value in first.items()]
    for term in itertools.islice(_terms([some for some in choices if some]), _BUDGET):
        if not _reach(term) & passes:
            yield term


def _terms(choices: Sequence[Sequence[_Condition]]) -> Iterator[_Term]:
    for width in range(1, _WIDEST + 1):
        for axes in itertools.combinations(choices, width):
            yield from itertools.product(*axes)


def _bits(number: int) -> int:
    """Return a bit for each of the first `number` cells."""
    return (1 << number) - 1


def _reach(term: _Term) -> int:
    """Return a bit for each cell that meets every condition."""
    reached = -1
    for condition in term:
        reached &= condition.cells
    return reached


def _axes(term: _Term) -> set[str]:
    return {condition.axis for condition in term}


def _spell(terms: Sequence[_Term]) -> str:
    spelled = []
    for term in terms:
        text = " and ".join(condition.text for condition in term)
        spelled.append(f"({text})" if len(terms) > 1 and len(term) > 1 else text)
    return " or ".join(spelled)


def _conditions(axis: str, value: str, cells: Sequence[Values]) -> Iterator[_Condition]:
    """The conditions on one axis that `value` meets, the most telling first."""
    values = list(dict.fromkeys(cell[axis] for cell in cells))
    if len(values) < 2:
        return

    def condition(text: str, allowed: Sequence[str]) -> _Condition:
        return _Condition(axis, text, sum(1 << at for at, cell in enumerate(cells) if cell[axis] in allowed))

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
