"""
Finds the words in tests' names that separate failing tests from their passing siblings.

In `test_mul_xpu[complex128]`, the words `xpu` and `complex128` could be variants. Two words are rivals if two tests
differ in nothing else. A word is a pattern if its tests are in trouble far more often than those of its rivals.

Among many words, some would stand out even if trouble struck tests at random. If t of n tests are in trouble, the
chance that h or more of them are among a word's k tests is the sum, over i >= h, of C(t, i) C(n - t, k - i) / C(n, k).
That is multiplied by the number of words which have enough tests to do as well.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from math import comb
from typing import NamedTuple

from matrix_bisect.model.results import Pattern
from matrix_bisect.model.test_id import TestId

_TROUBLES = ("hang", "crash", "fail")
_NOT_RUN = ("missing", "skipped")
_DTYPE = re.compile(r"(b?float|complex|u?int)\d+|bool|half|double")
_FIRST_VARIANT = 2  # the word after `test` says what is tested, and is no variant
_MOST_RIVALS = 64  # more words than this in one place are data, such as seeds
_MOST_PATTERNS = 3  # for each kind of trouble
_ALTERNATIVES_SHOWN = 4
_LEAST_FIRST_STRENGTH = 0.6
_LEAST_LATER_STRENGTH = 0.3
_MOST_CHANCE = 0.05
_MOST_CHANCE_IF_EXACT = 0.5  # of a word whose tests are exactly those in trouble, as a small suite can show no more


class _Slot(NamedTuple):
    """The place of one word in a test's id, told by all that is around it."""

    scope: tuple[str, ...]  # the file and the classes
    before: tuple[str, ...]
    after: tuple[str, ...]


def siblings(failing: Collection[str], tests: Iterable[str]) -> list[str]:
    """Return the tests that differ from a failing one only in their parameters, or in one word of their names."""
    functions = {TestId(test).function for test in failing}
    slots = {slot for test in failing for slot in _variants(test)}

    def is_sibling(test: str) -> bool:
        return TestId(test).function in functions or not slots.isdisjoint(_variants(test))

    return [test for test in tests if test not in failing and is_sibling(test)]


def find_patterns(verdicts: Mapping[str, str]) -> list[Pattern]:
    """Return, for each kind of trouble, the fewest words that account for it, the strongest first."""
    words = _Words({test for test, verdict in verdicts.items() if verdict not in _NOT_RUN})
    patterns = []
    for trouble in _TROUBLES:
        troubled = {test for test, verdict in verdicts.items() if verdict == trouble}
        patterns += _Trouble(trouble, troubled, words).patterns()
    return patterns


def _variants(test: str) -> dict[_Slot, str]:
    """Return each word of a test's name and parameters that could be a variant, by its place."""
    test = TestId(test)
    *scope, function = test.file, *test.names
    words = function.split("_")
    if test.parameters:
        words += test.parameters.removeprefix("[").removesuffix("]").split("-")
    variants = {}
    for position in range(_FIRST_VARIANT, len(words)):
        slot = _Slot(tuple(scope), tuple(words[:position]), tuple(words[position + 1 :]))
        variants[slot] = words[position]
    return variants


def _family(word: str) -> str | None:
    """Return a name that words of one sort share, such as all dtypes, or `sm90` and `sm100`."""
    if _DTYPE.fullmatch(word):
        return "dtype"
    if re.search(r"\d", word):
        return re.sub(r"\d+", "#", word)
    return None


class _Words:
    """The variants in the names of some tests."""

    def __init__(self, tests: set[str]) -> None:
        self.tests = tests
        self.tests_with: dict[str, set[str]] = defaultdict(set)
        words_in: dict[_Slot, set[str]] = defaultdict(set)
        for test in tests:
            for slot, word in _variants(test).items():
                self.tests_with[word].add(test)
                words_in[slot].add(word)

        self._rivals: dict[str, set[str]] = defaultdict(set)
        for words in words_in.values():
            if len(words) <= _MOST_RIVALS:
                for word in words:
                    self._rivals[word] |= words - {word}

    def has_rivals(self, word: str) -> bool:
        return bool(self._rivals[word])

    def tests_without(self, word: str) -> set[str]:
        return self.tests - self.tests_with[word]

    def alternatives(self, word: str) -> list[str]:
        """Return a word's rivals, or else the rest of its family. The most common comes first."""
        found = self._rivals[word]
        if not found and (family := _family(word)):
            found = {other for other in self.tests_with if other != word and _family(other) == family}
        return sorted(found, key=lambda other: (-len(self.tests_with[other]), other))


class _Trouble:
    """The tests that have one verdict, and the words that may explain it."""

    def __init__(self, verdict: str, troubled: set[str], words: _Words) -> None:
        self.verdict = verdict
        self.troubled = troubled
        self.words = words

    def patterns(self) -> list[Pattern]:
        """Choose words one by one, each for as many of the tests that are left as it explains."""
        patterns: list[Pattern] = []
        unexplained = set(self.troubled)
        hopeful = [word for word in self.words.tests_with if self._hits(word) and self._separates(word)]
        while hopeful and len(patterns) < _MOST_PATTERNS:
            word = max(hopeful, key=lambda word: (self._strength(word, unexplained), self.words.has_rivals(word), word))
            hits = self._hits(word)
            is_mostly_new = len(hits & unexplained) > len(hits) / 2
            least = _LEAST_LATER_STRENGTH if patterns else _LEAST_FIRST_STRENGTH
            if not is_mostly_new or self._strength(word, unexplained) < least:
                break
            hopeful.remove(word)
            if self._is_beyond_chance(word, [pattern.token for pattern in patterns]):
                patterns.append(self._pattern(word))
                unexplained -= hits
        return patterns

    def _is_beyond_chance(self, word: str, chosen: Iterable[str]) -> bool:
        """Return whether a word stands out too far for luck, among the tests that the chosen words leave."""
        tests = self.words.tests.difference(*(self.words.tests_with[other] for other in chosen))
        own, troubled = self.words.tests_with[word] & tests, self.troubled & tests
        hits = len(own & troubled)
        if hits < 2:
            return False
        ways = sum(
            comb(len(troubled), some) * comb(len(tests) - len(troubled), len(own) - some)
            for some in range(hits, min(len(own), len(troubled)) + 1)
        )
        contenders = sum(hits <= len(others) < len(self.words.tests) for others in self.words.tests_with.values())
        chance = contenders * ways / comb(len(tests), len(own))
        return chance < (_MOST_CHANCE_IF_EXACT if own == troubled else _MOST_CHANCE)

    def _hits(self, word: str) -> set[str]:
        return self.words.tests_with[word] & self.troubled

    def _rate(self, word: str) -> float:
        return len(self._hits(word)) / len(self.words.tests_with[word])

    def _strength(self, word: str, unexplained: set[str]) -> float:
        """Return how many more tests a word explains, marked down steeply for its tests that are not in trouble."""
        return len(self._hits(word) & unexplained) * self._rate(word) ** 2

    def _separates(self, word: str) -> bool:
        """Return whether a word's tests stand out. The looser the comparison, the more of them it takes."""
        hits, rate = len(self._hits(word)), self._rate(word)
        if any(self._rate(other) <= rate / 2 for other in self.words.alternatives(word)):
            return self.words.has_rivals(word) or hits >= 2
        rest = self.words.tests_without(word)
        if not rest:
            return False
        rate_of_rest = len(rest & self.troubled) / len(rest)
        return hits >= 3 and rate_of_rest <= rate / 3

    def _pattern(self, word: str) -> Pattern:
        tests = self.words.tests_with[word]
        parts = [f"{word}: {self._share(tests)} {self.verdict}"]
        alternatives = self.words.alternatives(word)[:_ALTERNATIVES_SHOWN]
        for other in alternatives:
            parts.append(f"{other}: {self._share(self.words.tests_with[other])}")
        if not alternatives:
            parts.append(f"the others: {self._share(self.words.tests_without(word))}")
        text = "; ".join(parts)
        return Pattern(verdict=self.verdict, token=word, text=text, matching=len(self._hits(word)), total=len(tests))

    def _share(self, tests: set[str]) -> str:
        return f"{len(tests & self.troubled)} of {len(tests)}"
