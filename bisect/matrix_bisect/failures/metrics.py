"""
Reads named numbers from an outcome. A metric is specified in one of these ways:

    latency: ([\\d.]+)                    The number in the last match. The words before it are its name.
    (?P<p50>\\S+) / (?P<p99>\\S+)          One metric for each named group.
    (?P<name>\\w+): (?P<value>\\S+) ms     One metric for each name that is printed.
    benchmark-json:FILE                  Each benchmark in the JSON of pytest-benchmark or Google Benchmark.
"""

from __future__ import annotations

import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from matrix_bisect.config.parsing import parse_pattern
from matrix_bisect.model.numbers import Reading, Unit
from matrix_bisect.model.probe import STDOUT, Outcome, Probe
from matrix_bisect.support.files import saved_files

from .output import command_output

BENCHMARK_JSON = "benchmark-json:"
_MEASURE_UNITS: dict[str, Unit] = {"time": "seconds", "memory": "bytes", "gpu-memory": "bytes"}
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}

# Such as 12, 1,200.5, .5, -3e-4, nan and -inf.
_NUMBER = re.compile(
    r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d+)?|[-+]?\b(?:nan|inf(?:inity)?)\b", re.IGNORECASE
)
_NOT_FINITE = re.compile(r"(?<![\w.])[-+]?(?:nan|inf(?:inity)?)\b", re.IGNORECASE)
_LEADING_WORDS = re.compile(r"\^?([\w /-]*)")
_START_OF_JSON = re.compile(r'\{\s*"(?:context|machine_info|benchmarks)"')
# Digits that no program prints. They stand in for nan and inf under a pattern that only matches digits.
_STAND_INS = {"nan": "90817263541", "inf": "90817263542", "-inf": "90817263543"}
_FORMS_OF_A_NUMBER = ("{}", "{}.0", "{}.0e+00")


@dataclass(frozen=True)
class Printed:
    """Where a metric is in a command's output."""

    pattern: str
    group: str  # its name or number
    subject: str = ""  # what the group `name` must match, if the pattern has one


@dataclass(frozen=True)
class Metrics:
    """The numbers that a user has asked for."""

    patterns: tuple[re.Pattern[str], ...] = ()
    files: tuple[str, ...] = ()  # with a benchmark's JSON, each a path or STDOUT
    measures: tuple[str, ...] = ()  # what is measured from outside: "time", "memory" and "gpu-memory"

    @classmethod
    def parse(cls, specifications: Sequence[str], measures: Sequence[str] = ()) -> Metrics:
        """Parse the values of --metric and --measure. A malformed one raises a UsageError."""
        files = [text.removeprefix(BENCHMARK_JSON) for text in specifications if text.startswith(BENCHMARK_JSON)]
        patterns = [parse_pattern(text) for text in specifications if not text.startswith(BENCHMARK_JSON)]
        return cls(tuple(patterns), tuple(file or STDOUT for file in files), tuple(measures))

    def recorded_by(self, probe: Probe) -> Probe:
        """Return a probe that records what these metrics need."""
        measure = dict.fromkeys([*probe.measure, *self.measures])
        to_save = dict.fromkeys([*probe.compare, *(file for file in self.files if file != STDOUT)])
        return replace(probe, measure=tuple(measure), compare=tuple(to_save))

    def read(self, outcome: Outcome) -> dict[str, Reading]:
        """
        Return each metric that an outcome has, by name.

        A printed number counts at any exit status, as a benchmark may assert on it. The time and the memory of a
        command that did not pass are not those of its work, so they are left out.
        """
        readings: dict[str, Reading] = {}
        if not outcome.ran:
            return readings
        output = command_output(outcome) if self.patterns or self.files else ""
        for pattern in self.patterns:
            readings |= _printed(pattern, output, self._name_of(pattern))
        for file in self.files:
            readings |= _benchmarks(output if file == STDOUT else _saved(outcome, file))
        if outcome.kind == "pass":
            measured = {"time": outcome.seconds, **outcome.measured}
            readings |= {name: measured[name] for name in self.measures if name in measured}
        return readings

    def where_printed(self, metric: str, outcome: Outcome) -> Printed | None:
        """Return the pattern, and the group of it, that gave a metric of an outcome."""
        output = command_output(outcome)
        for pattern in self.patterns:
            has_subjects = "name" in pattern.groupindex and len(pattern.groupindex) > 1
            groups = [group for group in pattern.groupindex if not (has_subjects and group == "name")]
            for match in pattern.finditer(output):
                names = list(_groups(match, self._name_of(pattern)))
                if metric in names:
                    group = groups[names.index(metric)] if groups else str(min(pattern.groups, 1))
                    return Printed(pattern.pattern, group, (match["name"] or "").strip() if has_subjects else "")
        return None

    def unit_of(self, name: str) -> Unit:
        """Return the unit of a metric. That of a printed number is not known."""
        if name in self.measures:
            return _MEASURE_UNITS.get(name, "")
        if self.files and not self.patterns:
            return "seconds"
        return ""

    def _name_of(self, pattern: re.Pattern[str]) -> str:
        """Return the words with which a pattern begins, or the whole pattern if those do not tell it from others."""
        name = _leading_words(pattern)
        taken = [*map(_leading_words, self.patterns), *self.measures]
        return name if name and taken.count(name) == 1 else pattern.pattern


def _leading_words(pattern: re.Pattern[str]) -> str:
    match = _LEADING_WORDS.match(pattern.pattern)
    return match[1].strip() if match else ""


def _printed(pattern: re.Pattern[str], output: str, name: str) -> dict[str, Reading]:
    """Return the last number that a pattern finds for each of its metrics."""
    readings: dict[str, Reading] = {}
    for match in _matches(pattern, output):
        for metric, text in _groups(match, name).items():
            if number := _NUMBER.search(text or ""):
                readings[metric] = _parse(number[0])
    return readings


def _matches(pattern: re.Pattern[str], output: str) -> list[re.Match[str]]:
    """Return a pattern's matches. `error: ([\\d.]+)` must match "error: nan" too, as that is what its author fears."""
    matches = list(pattern.finditer(output))
    names_its_number = _leading_words(pattern) or "name" in pattern.groupindex  # or else any stray "nan" would match
    if not names_its_number or not _NOT_FINITE.search(output):
        return matches
    for form in _FORMS_OF_A_NUMBER:
        with_stand_ins = list(pattern.finditer(_with_stand_ins(output, form)))
        if _count_numbers(with_stand_ins) > _count_numbers(matches):
            return with_stand_ins
    return matches


def _count_numbers(matches: Sequence[re.Match[str]]) -> int:
    return sum(bool(_NUMBER.search(text or "")) for match in matches for text in _groups(match, "").values())


def _with_stand_ins(output: str, form: str) -> str:
    return _NOT_FINITE.sub(lambda word: form.format(_STAND_INS[str(float(word[0]))]), output)


def _groups(match: re.Match[str], name: str) -> dict[str, str | None]:
    """Return the text of each metric in a match."""
    groups = match.groupdict()
    if not groups:
        return {name: match[1 if match.re.groups else 0]}
    if "name" in groups and len(groups) > 1:
        subject = (groups.pop("name") or "").strip()
        return {subject if group == "value" else f"{subject} {group}": text for group, text in groups.items()}
    return {name if group == "value" else group: text for group, text in groups.items()}


def _parse(number: str) -> Reading:
    for word, stand_in in _STAND_INS.items():
        if number.startswith(stand_in):
            return word
    return _as_reading(float(number.replace(",", "")))


def _as_reading(value: float) -> Reading:
    return value if math.isfinite(value) else str(value)


def _saved(outcome: Outcome, file: str) -> str:
    """Return a file that the command wrote, or nothing if it did not, or `bisect gc` has removed the copy."""
    copy = saved_files(outcome.log, outcome.outputs).get(file)
    if copy is None or not copy.exists():
        return ""
    return copy.read_text("utf-8", "replace")


def _benchmarks(text: str) -> dict[str, Reading]:
    """Return the median seconds of each benchmark, from the JSON documents in a text."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for start in _START_OF_JSON.finditer(text):
        try:
            document, _ = json.JSONDecoder().raw_decode(text, start.start())
            for name, value in _timings(document["benchmarks"]):
                seconds[name].append(value)
        except (ValueError, LookupError, TypeError, AttributeError):
            continue  # it was cut off, or only looks like a benchmark's
    return {name: _as_reading(statistics.median(values)) for name, values in seconds.items()}


def _timings(benchmarks: Sequence[dict[str, Any]]) -> Iterator[tuple[str, float]]:
    for benchmark in benchmarks:
        if "stats" in benchmark:  # pytest-benchmark
            yield str(benchmark["fullname"]), float(benchmark["stats"]["median"])
            continue
        is_a_time = benchmark.get("aggregate_name", "median") == "median"
        if is_a_time and not (benchmark.get("error_occurred") or benchmark.get("skipped")):
            name = str(benchmark.get("run_name", benchmark["name"]))
            yield name, float(benchmark["real_time"]) * _SECONDS_IN[benchmark["time_unit"]]
