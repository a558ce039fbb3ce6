"""What separates failing tests from their passing siblings."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from matrix_bisect.model.results import Pattern

_TROUBLE = ("hang", "crash", "fail")
Slot = tuple[str, tuple[str, ...], tuple[str, ...]]  # a test's scope, and its words around one word


def words(test: str) -> tuple[str, list[str]]:
    """A test's file and class, and the words of its name and parameters."""
    name, bracket, parameters = test.partition("[")
    scope, _, function = name.rpartition("::")
    return scope, function.split("_") + (parameters.removesuffix("]").split("-") if bracket else [])


def _slots(test: str) -> list[tuple[Slot, str]]:
    """Each word that could be a variant. The first word after `test` is what is tested, not a variant."""
    scope, parts = words(test)
    return [((scope, tuple(parts[:at]), tuple(parts[at + 1 :])), parts[at]) for at in range(2, len(parts))]


def siblings(failing: Collection[str], tests: Iterable[str]) -> list[str]:
    """The other parameters of the same functions, and the tests whose names differ in one word."""
    functions = {test.partition("[")[0] for test in failing}
    slots = {slot for test in failing for slot, _ in _slots(test)}
    return [
        test
        for test in tests
        if test not in failing
        and (test.partition("[")[0] in functions or any(slot in slots for slot, _ in _slots(test)))
    ]


def find_patterns(verdicts: Mapping[str, str]) -> list[Pattern]:
    """For each kind of trouble, the fewest words that account for it, the strongest first."""
    tested = {test: verdict for test, verdict in verdicts.items() if verdict not in ("missing", "skipped")}
    carriers: dict[str, set[str]] = defaultdict(set)
    variants: dict[Slot, set[str]] = defaultdict(set)
    for test in tested:
        for slot, word in _slots(test):
            carriers[word].add(test)
            variants[slot].add(word)
    rivals: dict[str, set[str]] = defaultdict(set)
    for some in variants.values():
        for word in some if len(some) <= 64 else ():
            rivals[word] |= some - {word}
    return [pattern for verdict in _TROUBLE for pattern in _explain(verdict, tested, carriers, rivals)]


def _explain(
    verdict: str, tested: Mapping[str, str], carriers: Mapping[str, set[str]], rivals: Mapping[str, set[str]]
) -> list[Pattern]:
    troubled = {test for test, seen in tested.items() if seen == verdict}

    def rate(word: str) -> float:
        return len(carriers[word] & troubled) / len(carriers[word])

    def others(word: str) -> list[str]:
        """The words that stand in its place elsewhere: in twins of its tests, or else in its family."""
        found = rivals.get(word) or {w for w in carriers if w != word and _family(w) == _family(word) != ""}
        return sorted(found, key=lambda other: (-len(carriers[other]), other))

    def separates(word: str) -> bool:
        rest = tested.keys() - carriers[word]
        if any(rate(other) <= rate(word) / 2 for other in others(word)):
            return bool(rivals.get(word)) or len(carriers[word] & troubled) >= 2
        rest_rate = len(rest & troubled) / len(rest) if rest else 1.0
        return len(carriers[word] & troubled) >= 3 and rest_rate <= rate(word) / 3

    def strength(word: str) -> tuple[float, bool, str]:
        return len(carriers[word] & unexplained) * rate(word) ** 2, bool(rivals.get(word)), word

    patterns: list[Pattern] = []
    unexplained = set(troubled)
    hopeful = [word for word in carriers if rate(word) > 0 and separates(word)]
    while hopeful and len(patterns) < 3:
        word = max(hopeful, key=strength)
        hits = carriers[word] & troubled
        if len(hits & unexplained) * 2 <= len(hits) or strength(word)[0] < (0.3 if patterns else 0.6):
            break
        counts = [f"{w}: {len(carriers[w] & troubled)} of {len(carriers[w])}" for w in others(word)[:4]]
        rest = tested.keys() - carriers[word]
        counts = counts or [f"the others: {len(rest & troubled)} of {len(rest)}"]
        text = "; ".join([f"{word}: {len(hits)} of {len(carriers[word])} {verdict}", *counts])
        patterns.append(Pattern(verdict=verdict, token=word, text=text, matching=len(hits), total=len(carriers[word])))
        unexplained -= hits
        hopeful.remove(word)
    return patterns


def _family(word: str) -> str:
    if re.fullmatch(r"(b?float|complex|u?int)\d+|bool|half|double", word):
        return "dtype"
    return re.sub(r"\d+", "#", word) if re.search(r"\d", word) else ""
