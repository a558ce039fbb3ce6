"""
Finds the simplest rule that tells failing cells from passing ones, and the other rules that do so as well.

A condition is about one axis, as `arch = sm_100f` is. A term joins conditions by "and", and a rule joins terms by "or".
A set of cells is held as a number with one bit for each cell, the failing ones first, as many thousands are compared.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

Values = Mapping[str, str]  # a cell's value on each axis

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
    if not terms:
        return None
    return _spell(terms)


def fitting_rules(failing: Sequence[Values], passing: Sequence[Values]) -> list[str]:
    """
    Return the simplest rule, and after it those that fit as well but blame other axes.

    Where some cells did not run, nothing that was seen speaks for one of these over another.
    """
    terms = _simplest_terms(failing, passing)
    if not terms:
        return []
    rules = [_spell(terms)]
    for position, term in enumerate(terms):
        before, after = terms[:position], terms[position + 1 :]
        unexplained = _bits(len(failing))
        for other in (*before, *after):
            unexplained &= ~_reach(other)
        for rival in _rivals(term, unexplained, failing, passing):
            rules.append(_spell([*before, rival, *after]))
    return rules


def _rivals(term: _Term, wanted: int, failing: Sequence[Values], passing: Sequence[Values]) -> Iterator[_Term]:
    """Yield the terms that explain all the `wanted` cells, as `term` does, but by other axes."""
    blamed = [_axes(term)]
    for rival in _terms_without_passes(wanted, failing, passing):
        explains_all = _reach(rival) & wanted == wanted
        only_adds_conditions = any(axes <= _axes(rival) for axes in blamed)
        if explains_all and not only_adds_conditions:
            blamed.append(_axes(rival))
            yield rival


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
    if unexplained:
        return []
    return terms


def _terms_without_passes(wanted: int, failing: Sequence[Values], passing: Sequence[Values]) -> Iterator[_Term]:
    """Yield the terms that hold for the first of the `wanted` cells and for no passing cell, the shortest first."""
    if not wanted:
        return
    cells = [*failing, *passing]
    passes = _bits(len(cells)) - _bits(len(failing))
    lowest_bit = wanted & -wanted
    first = cells[lowest_bit.bit_length() - 1]
    choices = []
    for axis, value in first.items():
        if conditions := list(_conditions(axis, value, cells)):
            choices.append(conditions)
    for term in itertools.islice(_terms(choices), _BUDGET):
        if not _reach(term) & passes:
            yield term


def _terms(choices: Sequence[Sequence[_Condition]]) -> Iterator[_Term]:
    """Yield every term that takes at most one condition from each axis, the shortest first."""
    for width in range(1, _WIDEST + 1):
        for axes in itertools.combinations(choices, width):
            yield from itertools.product(*axes)


def _bits(number: int) -> int:
    """Return a bit for each of the first `number` cells."""
    return (1 << number) - 1


def _reach(term: _Term) -> int:
    """Return a bit for each cell that meets every condition."""
    reached = -1  # every bit is set
    for condition in term:
        reached &= condition.cells
    return reached


def _axes(term: _Term) -> set[str]:
    return {condition.axis for condition in term}


def _spell(terms: Sequence[_Term]) -> str:
    spelled = []
    for term in terms:
        text = " and ".join(condition.text for condition in term)
        if len(terms) > 1 and len(term) > 1:
            text = f"({text})"
        spelled.append(text)
    return " or ".join(spelled)


def _conditions(axis: str, value: str, cells: Sequence[Values]) -> Iterator[_Condition]:
    """Yield the conditions on one axis that `value` meets, the most telling first."""
    values = list(dict.fromkeys(cell[axis] for cell in cells))
    if len(values) < 2:
        return

    def condition(text: str, allowed: Sequence[str]) -> _Condition:
        positions = [position for position, cell in enumerate(cells) if cell[axis] in allowed]
        return _Condition(axis, text, sum(1 << position for position in positions))

    versions = _sorted_versions(values)
    for cut in range(1, len(versions)):
        older, newer = versions[:cut], versions[cut:]
        if value in older:
            yield condition(f"{axis} < {_round_bound(older[-1], newer[0])}", older)
        else:
            yield condition(f"{axis} >= {newer[0]}", newer)

    yield condition(f"{axis} = {value}", [value])
    if len(values) > 2:  # with two values, `!=` says the same as `=`
        for excluded in values:
            if excluded != value:
                yield condition(f"{axis} != {excluded}", [other for other in values if other != excluded])


def _sorted_versions(values: Sequence[str]) -> list[str]:
    """Return the values, oldest first, if all are versions. A bare number may be a mere label, so it is none."""
    if not all("." in value for value in values):
        return []
    try:
        return sorted(values, key=Version)
    except InvalidVersion:
        return []


def _round_bound(low: str, high: str) -> str:
    """Return the shortest version that is above `low` and not above `high`, such as 4.6 between 4.5.0 and 4.6.1."""
    older, newer = Version(low), Version(high)
    for length in range(2, len(newer.release)):
        numbers = newer.release[:length]
        bound = ".".join(map(str, numbers))
        if older.release < numbers and older < Version(bound) <= newer:
            return bound
    return high
