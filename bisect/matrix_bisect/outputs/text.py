"""Compares text word by word, and the numbers in it as numbers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from matrix_bisect.support.text import shorten

from .alignment import align
from .differences import EVERY_ITEM, LONG_LIST, Difference, Differences, Kind, Place, Rules
from .numbers import compare_numbers

_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))")
_WORD = re.compile(
    rf"""
      \d{{4}}-\d\d-\d\d(?:[T ][\d:.,]+)? | \d\d?:\d\d:\d\d(?:[.,]\d+)?    # a date or a time
    | [0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}                 # a UUID
    | (?<![\w.])/[\w.@+-]+(?:/[\w.@+-]+)+                                 # a path
    | v\d+(?:\.\d+)+[\w.+]* | \d+\.\d+(?:\.\d|\.?(?:a|b|rc|dev|post)\d)[\w.+]*  # a version
    | (?<!\w){_NUMBER.pattern}(?=(?:[mun]?s|[kKMG]i?B|j)?(?!\w))          # a number, which a unit may follow
    | \w+ | \S
    """,
    re.VERBOSE,
)
_DIGITS = re.compile(r"[-+]?\w*\d[\w.]*(?:[-+]\d+)?|[-+]?\b(?i:nan|inf)\b")
_LONGEST_EXACT_INTEGER = 15  # digits; a longer one is an id, and is compared as text
_DIGITS_OF_A_MEASUREMENT = 3  # in a shorter number, a step of the last digit is no rounding
_WORDS_OF_A_LEAD = 4
_WIDTH = 160


def outline(text: str) -> str:
    """Return a text without its numbers and spacing, by which it is known again in another run."""
    return " ".join(_DIGITS.sub("#", text).split())


def is_number(word: str) -> bool:
    """Return whether a word is compared as a number."""
    is_an_id = word.lstrip("+-").isdigit() and len(word) > _LONGEST_EXACT_INTEGER
    return bool(_NUMBER.fullmatch(word)) and not is_an_id


@dataclass(frozen=True)
class Spot:
    """Where a text stands in its output."""

    place: Place
    where: str  # for people
    name: str = ""  # of its key or column


class TextComparison:
    """Takes pairs of texts from two outputs. `finish` adds how they differ."""

    def __init__(self, rules: Rules, into: Differences) -> None:
        self._rules = rules
        self._into = into
        self._numbers: dict[Place, list[Difference]] = defaultdict(list)

    def lines(self, output: str, good: str, bad: str) -> None:
        """Compare two whole outputs. Many lines that differ only in their numbers count as one place."""
        good_lines, bad_lines = good.split("\n"), bad.split("\n")
        title = "stdout" if output == "-" else output
        if output in self._rules.in_any_order:
            good_lines, bad_lines, title = sorted(good_lines), sorted(bad_lines), f"sorted {title}"
        elif good_lines != bad_lines and sorted(good_lines) == sorted(bad_lines):
            at = next(at for at, line in enumerate(good_lines) if line != bad_lines[at])
            shown = _shown(good_lines[at], bad_lines[at])
            self._into.add(
                (output,), Difference(Kind.ORDER, f"{title} line {at + 1}", *shown, amount="in another order")
            )
            return

        good_outlines, bad_outlines = list(map(outline, good_lines)), list(map(outline, bad_lines))
        repeats = Counter(good_outlines)
        for ours, theirs in align(good_outlines, bad_outlines):
            if ours is None:
                assert theirs is not None
                self.added(Spot((output,), f"{title} line {theirs + 1}"), bad_lines[theirs])
                continue
            is_one_of_many = repeats[good_outlines[ours]] > LONG_LIST
            place = (output, EVERY_ITEM, good_outlines[ours]) if is_one_of_many else (output, ours)
            spot = Spot(place, f"{title} line {ours + 1}")
            if theirs is None:
                self.removed(spot, good_lines[ours])
            else:
                self.words(spot, good_lines[ours], bad_lines[theirs])

    def added(self, spot: Spot, text: str) -> None:
        """Note an item that only the second output has. The place of `spot` is that of what holds the item."""
        kind = Kind.ADDED if text.strip() else Kind.FORM
        difference = Difference(kind, spot.where, *_shown("", text), lead=spot.name)
        self._into.add((*spot.place, "added", outline(text)), difference)

    def removed(self, spot: Spot, text: str) -> None:
        """Note an item that only the first output has."""
        kind = Kind.REMOVED if text.strip() else Kind.FORM
        # The other items of a long list are still there to be compared.
        place = (*spot.place, "removed") if EVERY_ITEM in spot.place else spot.place
        self._into.add(place, Difference(kind, spot.where, *_shown(text, ""), lead=spot.name))

    def words(self, spot: Spot, good: str, bad: str) -> None:
        """Compare two lines, cells or values."""
        if good == bad:
            return
        good_words, bad_words = _WORD.findall(good), _WORD.findall(bad)
        if good_words == bad_words:
            shown = _shown(repr(good), repr(bad))
            self._into.add(spot.place, Difference(Kind.FORM, spot.where, *shown, amount="only in spacing"))
            return
        lines = _shown(good, bad) if max(len(good), len(bad)) <= _WIDTH else None
        is_long = sum(map(is_number, good_words)) > LONG_LIST
        for ours, theirs in align(_without_numbers(good_words), _without_numbers(bad_words)):
            old = "" if ours is None else good_words[ours]
            new = "" if theirs is None else bad_words[theirs]
            if old == new:
                continue
            difference = Difference(Kind.TEXT, spot.where, old, new, lead=spot.name, lines=lines)
            if ours is None:
                self._into.add((*spot.place, "added"), difference)
                continue
            lead = " ".join([spot.name, *good_words[max(0, ours - _WORDS_OF_A_LEAD) : ours]]).strip()
            difference = replace(difference, lead=lead, unit="".join(good_words[ours + 1 : ours + 2]))
            place = (*spot.place, EVERY_ITEM if is_long else ours)
            if is_number(old) and is_number(new):
                self._numbers[place].append(difference)
            else:
                self._into.add(place, difference)

    def finish(self) -> None:
        """Compare the numbers, which were gathered by their places."""
        for place, pairs in self._numbers.items():
            self._compare_numbers(place, pairs)
        self._numbers.clear()

    def _compare_numbers(self, place: Place, pairs: Sequence[Difference]) -> None:
        good = np.array([float(pair.good) for pair in pairs])
        bad = np.array([float(pair.bad) for pair in pairs])
        if np.array_equal(good, bad, equal_nan=True):
            self._into.add(place, replace(pairs[0], kind=Kind.FORM))
        for at, found in compare_numbers([(good, bad)], lambda at: pairs[at].where, self._rules):
            is_integer = all(_is_integer(pair.good) and _is_integer(pair.bad) for pair in pairs)
            is_rounding = not is_integer and (found.is_rounding or all(map(_is_in_the_last_digit, pairs)))
            difference = replace(pairs[at], kind=found.kind, size=found.size, amount=found.amount, count=found.count)
            self._into.add(place, replace(difference, is_integer=is_integer, is_rounding=is_rounding))


def _without_numbers(words: Sequence[str]) -> list[str]:
    return ["0" if is_number(word) else word for word in words]


def _is_integer(number: str) -> bool:
    return number.lstrip("+-").isdigit()


def _is_in_the_last_digit(pair: Difference) -> bool:
    """Return whether two printed numbers are one step of their last digit apart, as rounding leaves them."""
    digits = re.sub(r"[eE].*|\D", "", pair.good).lstrip("0")
    if len(digits) < _DIGITS_OF_A_MEASUREMENT or len(digits) > _LONGEST_EXACT_INTEGER:
        return False
    step = abs(float(pair.good)) / int(digits)
    return abs(float(pair.good) - float(pair.bad)) < 1.5 * step


def _shown(good: str, bad: str) -> tuple[str, str]:
    return shorten(good.strip(), _WIDTH), shorten(bad.strip(), _WIDTH)
