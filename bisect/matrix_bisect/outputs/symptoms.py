"""
Chooses the difference between the two ends that a search hunts: its symptom.

Two ends often differ in several places, of which most are harmless. Hunting "any difference" would blame the first
new version string, and hunting "all of them" the last. So one place is chosen, and each candidate is judged there.
"""

from __future__ import annotations

import enum
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.model.probe import Judgement, Point

from .alignment import similarity
from .differences import Difference, Differences, Kind, Place

Key = tuple[Place, Kind]

_CLEAR_OF_NOISE = 4  # times the largest difference between runs of the good end
_FAR_CLEAR_OF_NOISE = 100  # for a difference that only some runs of the bad end show
_WILD_NOISE = 1e-3  # a number that varies by more is a measurement, and not a result with rounding in it
_ALIKE = 0.8
_VALUES_OF_A_COUNTER = 3

_NAMES_A_VERSION = re.compile(r"(?i)(version|revision|commit)[\W_]*$")
_LOOKS_LIKE_A_VERSION = re.compile(r"v\d+(\.\d+)*|\d+\.\d+\.\w.*")
_NAMES_A_TIME_OR_A_BUILD = re.compile(
    r"(?i)(?<![a-z])(elapsed|took|time|duration|seconds|latency|build|release|pid|port)[\W_]*m?s?\W*$"
)
_UNITS_OF_TIME = ("s", "ms", "us", "ns", "sec", "seconds")
_OF_AN_ENVIRONMENT = re.compile(r"/(site-packages|dist-packages|checkouts|envs)/")
_DIGITS_OF_A_COMMIT = 7


class Weight(enum.IntEnum):
    """How likely a difference is to be what the user asks about."""

    NONE = 0  # it only says which point ran
    INCIDENTAL = 1  # a duration, a path, the spacing, a counter
    ROUNDING = 2
    ADDITION = 3
    WORDING = 4
    VALUE = 5
    STRUCTURE = 6


_WEIGHTS = {
    Kind.FORM: Weight.INCIDENTAL,
    Kind.ADDED: Weight.ADDITION,
    Kind.REMOVED: Weight.ADDITION,
    Kind.ORDER: Weight.WORDING,
    Kind.TEXT: Weight.WORDING,
    Kind.NUMBER: Weight.VALUE,
    Kind.NOT_FINITE: Weight.STRUCTURE,
    Kind.SHAPE: Weight.STRUCTURE,
}


@dataclass(frozen=True)
class Symptom:
    """A place where the bad end differs from the good end by more than the good end differs from itself."""

    key: Key
    difference: Difference  # the smallest that the bad end showed
    weight: Weight
    noise: float  # the size of the largest difference there between runs of the good end
    is_steady: bool  # every run of the bad end shows it
    has_one_value: bool  # and in the same words

    def size_in(self, run: Differences) -> float:
        """Return how far a run is from the good end at this place."""
        found = run.found.get(self.key)
        return found.size if found else 0.0

    def judge(self, run: Differences, *, has_tolerance: bool) -> tuple[Judgement, Difference | None]:
        """Judge a run at this place. Return also what it shows there."""
        found = run.found.get(self.key)
        if found and found.kind is Kind.NUMBER:
            # The user's tolerance says what matters. Without one, a change must be on the scale of the bad end's.
            is_large = (has_tolerance and not self.noise) or found.size >= self.difference.size / 2
            if is_large:
                return "bad", found
        elif found:
            return self._judge_text(found), found
        if hiding := self._what_hides_it(run):
            return "untestable", hiding
        return "good", found

    def _judge_text(self, found: Difference) -> Judgement:
        """Judge a text that is not the good end's. One that is like neither end's is some other change."""
        hunted = self.difference
        if found.kind is not Kind.TEXT or found.bad == hunted.bad or not self.has_one_value:
            return "bad"
        to_good, to_bad = similarity(found.bad, found.good), similarity(found.bad, hunted.bad)
        if max(to_good, to_bad) < _ALIKE or to_good == to_bad:
            return "untestable"
        return "bad" if to_bad > to_good else "good"

    def _what_hides_it(self, run: Differences) -> Difference | None:
        """Return a difference that leaves nothing to compare at this place, such as a missing file."""
        place, kind = self.key
        if kind is Kind.NUMBER:
            for other in (Kind.NOT_FINITE, Kind.TEXT):
                if found := run.found.get((place, other)):
                    return found
        for length in range(1, len(place) + 1):
            for other in (Kind.SHAPE, Kind.REMOVED, Kind.ORDER):
                if found := run.found.get((place[:length], other)):
                    return found
        return run.found.get((place[:1], Kind.TEXT))  # it is no text any more


@dataclass(frozen=True)
class Runs:
    """What a search has seen so far. Each run is given as its differences from the first run of the good end."""

    good: Sequence[Differences]
    bad: Sequence[Differences]
    between: Sequence[Differences]  # one run for each other candidate
    points: tuple[Point, Point]  # of the good end and the bad end


def find_symptoms(runs: Runs) -> list[Symptom]:
    """Return the symptoms, the likeliest to matter first."""
    noise: dict[Key, float] = defaultdict(float)
    for run in runs.good:
        for key, difference in run.found.items():
            noise[key] = max(noise[key], difference.size)
    at_bad_end: dict[Key, list[Difference]] = defaultdict(list)
    for run in runs.bad:
        for key, difference in run.found.items():
            if difference.size > _CLEAR_OF_NOISE * noise[key]:
                at_bad_end[key].append(difference)

    symptoms = []
    for key, seen in at_bad_end.items():
        smallest = min(seen, key=lambda difference: difference.size)
        is_steady = len(seen) == len(runs.bad)
        may_be_a_fluke = len(seen) < 2 or smallest.size < _FAR_CLEAR_OF_NOISE * noise[key]
        if is_steady or not may_be_a_fluke:
            weight = _weigh(key, smallest, noise[key], runs)
            has_one_value = len({difference.bad for difference in seen}) == 1
            symptoms.append(Symptom(key, smallest, weight, noise[key], is_steady, has_one_value))
    return sorted(symptoms, key=_rank, reverse=True)


def _rank(symptom: Symptom) -> tuple[bool, bool, Weight, float]:
    return symptom.weight > Weight.ROUNDING, symptom.is_steady, symptom.weight, symptom.difference.size


def _weigh(key: Key, difference: Difference, noise: float, runs: Runs) -> Weight:
    if _names_the_point(difference, *runs.points):
        return Weight.NONE
    follows_a_package = difference.lead.rpartition(" ")[2].lower() in runs.points[0].installed
    if follows_a_package or _is_incidental(difference) or _is_a_counter(key, difference, runs.between):
        return Weight.INCIDENTAL
    if difference.is_rounding:
        return Weight.ROUNDING
    if noise > _WILD_NOISE:
        return Weight.ADDITION
    return _WEIGHTS[difference.kind]


def _names_the_point(difference: Difference, good: Point, bad: Point) -> bool:
    """Return whether a word is the version, the commit, the value or the folder of each end."""
    if difference.kind not in (Kind.TEXT, Kind.NUMBER) or difference.count > 1:
        return False
    if _NAMES_A_VERSION.search(difference.lead):
        return True
    if _OF_AN_ENVIRONMENT.search(difference.good) and _OF_AN_ENVIRONMENT.search(difference.bad):
        return True
    if difference.lines is None:  # an element of an array is a result, whatever it equals
        return False
    ours, theirs = _names_of(good), _names_of(bad)
    return any(
        _holds(difference.good, name) and _holds(difference.bad, theirs[what])
        for what, name in ours.items()
        if theirs.get(what, name) != name
    )


def _names_of(point: Point) -> dict[tuple[str, str], str]:
    names = {("python", ""): point.python}
    names |= {("version", package): version for package, version in point.installed.items()}
    names |= {("commit", package): commit[:_DIGITS_OF_A_COMMIT] for package, commit in point.revisions.items()}
    return names | {("variable", name): value for name, value in point.env.items()}


def _holds(word: str, name: str) -> bool:
    return word.removeprefix("v") == name or (len(name) >= _DIGITS_OF_A_COMMIT and name in word)


def _is_incidental(difference: Difference) -> bool:
    if difference.kind not in (Kind.TEXT, Kind.NUMBER):
        return False
    is_a_time = difference.unit in _UNITS_OF_TIME or _NAMES_A_TIME_OR_A_BUILD.search(difference.lead)
    is_a_path = len(difference.good) > 1 and difference.good.startswith("/")
    return bool(is_a_time or is_a_path or _LOOKS_LIKE_A_VERSION.fullmatch(difference.good))


def _is_a_counter(key: Key, difference: Difference, between: Sequence[Differences]) -> bool:
    """Return whether an integer or a word has been another one at every candidate, as a build's number is."""
    if len(between) < _VALUES_OF_A_COUNTER or not (difference.is_integer or difference.kind is Kind.TEXT):
        return False
    values = [run.found[key].bad if key in run.found else difference.good for run in between]
    return len({difference.good, difference.bad, *values}) == len(values) + 2
