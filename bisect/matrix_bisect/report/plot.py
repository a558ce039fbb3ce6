"""Places the measurements of a search along its candidates, for the terminal and for the page."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from matrix_bisect.model.numbers import Reading, Series, Shift
from matrix_bisect.model.results import Level
from matrix_bisect.support.readings import format_change, format_reading

from .names import short_commits

_MOST_PLOTS = 3  # for one level
_RATIO_FOR_LOG_SCALE = 20


@dataclass(frozen=True)
class Dot:
    """One run. Both coordinates go from 0 to 1; `y` is None for a word such as "nan", which has no height."""

    x: float
    y: float | None
    label: str


@dataclass(frozen=True)
class Span:
    """A stretch over which the metric moved."""

    kind: str
    start: float
    end: float
    label: str
    blamed: bool


@dataclass(frozen=True)
class Plot:
    """One metric along the candidates of one level."""

    title: str
    dots: Sequence[Dot]
    spans: Sequence[Span]
    top: str  # the labels of the highest and the lowest number
    bottom: str
    first: str  # the names of the oldest and the newest candidate
    last: str
    words: str  # the readings that are no numbers

    @property
    def trend(self) -> list[tuple[Dot, Dot]]:
        """The lines that join the median of each candidate with that of the next. None leads to a word."""
        heights: dict[float, list[float]] = {}
        for dot in sorted(self.dots, key=lambda dot: dot.x):
            numbers = heights.setdefault(dot.x, [])
            if dot.y is not None:
                numbers.append(dot.y)
        medians = [Dot(x, median(numbers) if numbers else None, "") for x, numbers in heights.items()]
        return [(start, end) for start, end in pairwise(medians) if start.y is not None and end.y is not None]


def plots(level: Level) -> list[Plot]:
    """Return a plot for each metric that moved in a level. If none did, return one for the first."""
    names = {trial.position: trial.candidate for trial in level.samples}
    has_one_order = all(names[trial.position] == trial.candidate for trial in level.samples)  # mixes have several
    if len(names) < 2 or not has_one_order:
        return []
    moved = [series for series in level.series if series.shifts]
    drawn = [_plot(level, series, names) for series in (moved or level.series[:1])[:_MOST_PLOTS]]
    return [plot for plot in drawn if plot.dots]


def _plot(level: Level, series: Series, names: dict[int, str]) -> Plot:
    trials = [trial for trial in level.samples if series.metric in trial.readings]
    readings = [trial.readings[series.metric] for trial in trials]
    numbers = [reading for reading in readings if not isinstance(reading, str)]
    low, high = min(numbers, default=0.0), max(numbers, default=0.0)
    is_log = low > 0 and high / low >= _RATIO_FOR_LOG_SCALE
    oldest, newest = min(names), max(names)

    def across(position: int) -> float:
        return (position - oldest) / (newest - oldest)

    def height(reading: Reading) -> float | None:
        if isinstance(reading, str):
            return None
        if is_log:
            return math.log(reading / low) / math.log(high / low)
        return (reading - low) / (high - low) if high > low else 0.5

    dots = []
    for trial, reading in zip(trials, readings, strict=True):
        label = f"{short_commits(trial.candidate)}: {format_reading(reading, series.unit)}"
        dots.append(Dot(across(trial.position), height(reading), label))
    spans = [
        Span(shift.kind, across(shift.positions[0]), across(shift.positions[1]), _describe(shift, series), shift.blamed)
        for shift in series.shifts
    ]
    return Plot(
        title=f"{series.metric} (log scale)" if is_log else series.metric,
        dots=dots,
        spans=spans,
        top=format_reading(high, series.unit) if numbers else "",
        bottom=format_reading(low, series.unit) if high > low else "",
        first=short_commits(names[oldest]),
        last=short_commits(names[newest]),
        words="/".join(dict.fromkeys(reading for reading in readings if isinstance(reading, str))),
    )


def _describe(shift: Shift, series: Series) -> str:
    where = short_commits(shift.value)
    if shift.kind != "step":
        where = f"{shift.kind} from {short_commits(shift.previous)} to {where}"
    return f"{where}: {format_change(shift.before, shift.after, series.unit)}"
