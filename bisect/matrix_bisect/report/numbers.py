"""The lines of an answer that say how a number moved."""

from __future__ import annotations

from collections.abc import Sequence

from matrix_bisect.model.numbers import Series, Shift
from matrix_bisect.model.results import Culprit, Level, RunResult, TrialSummary
from matrix_bisect.support.readings import format_change, format_reading
from matrix_bisect.support.text import shorten
from matrix_bisect.support.units import count

from .document import Code, Fact
from .names import short_commits

_MOST_OTHER_SHIFTS = 12


def step_fact(culprit: Culprit) -> Fact:
    """Return the numbers on the two sides of a culprit. The fact is empty if no number was judged."""
    if culprit.before is None or culprit.after is None:
        return Fact("Step", "")
    change = format_change(culprit.before, culprit.after, culprit.unit)
    return Fact("Step", [Code(shorten(culprit.metric, 120)), f" {change}{_share(culprit.share)}"])


def spread(trials: Sequence[TrialSummary], culprit: Culprit) -> str:
    """Return a clause on what some runs gave for a culprit's metric. It is empty if they gave nothing."""
    readings = [trial.readings[culprit.metric] for trial in trials if culprit.metric in trial.readings]
    if not readings:
        return ""
    numbers = sorted(reading for reading in readings if not isinstance(reading, str))
    extremes = dict.fromkeys(format_reading(number, culprit.unit) for number in numbers[:1] + numbers[-1:])
    words = dict.fromkeys(reading for reading in readings if isinstance(reading, str))
    parts = filter(None, [" to ".join(extremes), *words])
    return f" gave {' or '.join(parts)} in {count(len(readings), 'run')}"


def other_shifts(result: RunResult) -> list[Fact]:
    """Return each shift that no culprit stands for: creep, ranges, steps for the better, and other metrics."""
    named = {(culprit.metric, culprit.before, culprit.after) for culprit in result.culprits}
    facts = []
    for level in result.levels:
        for series in level.series:
            others = [shift for shift in series.shifts if (series.metric, shift.before, shift.after) not in named]
            facts += [_shift_fact(level, series, shift) for shift in others]
    if len(facts) > _MOST_OTHER_SHIFTS:
        facts[_MOST_OTHER_SHIFTS:] = [Fact("Also", f"{len(facts) - _MOST_OTHER_SHIFTS} more, which --json lists")]
    return facts


def noise(result: RunResult) -> str:
    """Return a clause on how much the runs varied, if they did."""
    judged = {culprit.metric for culprit in result.culprits}
    noises = [one.noise for level in result.levels for one in level.series if one.metric in judged or not judged]
    if not any(noises):
        return ""
    return f", with runs that vary by {100 * max(noises):.2g}%"


def _shift_fact(level: Level, series: Series, shift: Shift) -> Fact:
    change = format_change(shift.before, shift.after, series.unit)
    line: list[str] = [Code(shorten(series.metric, 120)), f" {change}{_share(shift.share)}"]
    previous, value = Code(short_commits(shift.previous)), Code(short_commits(shift.value))
    if shift.kind == "creep":
        return Fact("Gradual", [*line, ", from ", previous, " to ", value])
    if shift.kind == "range":
        return Fact("Also", [*line, ", somewhere after ", previous, " and up to ", value])
    return Fact("Also" if shift.blamed else "Not blamed", [*line, ", at ", value])


def _share(share: float | None) -> str:
    if share is None or share < 0:
        return ""
    if share >= 1:  # it can be more, through noise or an earlier step for the better
        return ", all of the change"
    return f", {share:.0%} of the whole change"
