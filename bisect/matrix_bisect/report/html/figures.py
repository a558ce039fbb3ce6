"""The charts of all the levels of a search. Their probes are numbered through, so that the counts add up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from matrix_bisect.model.results import Level, RunResult
from matrix_bisect.report.plot import Plot, plots

from .chart import Row, rows

# A long chart shows its first and last rows, and folds those between.
_FIRST_ROWS = 16
_LAST_ROWS = 10
_FEWEST_FOLDED = 11


@dataclass(frozen=True)
class Figure:
    """The chart of one level."""

    level: Level
    probes: int  # those that no earlier row has
    repeats: int  # the other rows
    first: Sequence[Row]
    folded: Sequence[Row] = ()
    last: Sequence[Row] = ()

    @property
    def candidates(self) -> int:
        """How many could have been the culprit, which the good end could not."""
        return max(self.level.size - 1, 0)

    @property
    def has_branches(self) -> bool:
        """Whether it lines up commits of several branches, so that a good one may stand after a bad one."""
        return self.level.kind == "commit" and any(row.band_has_gaps for row in (*self.first, *self.folded))

    @property
    def plots(self) -> list[Plot]:
        """The measurements along the candidates. The project, the Python and the pins have no order to plot."""
        return [] if self.level.kind == "side" else plots(self.level)

    @property
    def unplotted(self) -> int:
        """How many of the metrics that moved have no plot."""
        moved = sum(1 for series in self.level.series if series.shifts)
        drawn = len(self.plots)
        return max(moved - drawn, 0) if drawn else 0


@dataclass(frozen=True)
class Figures:
    """Every chart of a search, and how many probes it took."""

    levels: Sequence[Figure]
    probes: int  # in all
    reused: int  # of those
    uncharted: int  # of those


def figures(run: RunResult) -> Figures:
    """Return the charts of a search."""
    numbers: dict[str, int] = {}  # of the probes so far, by their logs
    charted = reused_in_charts = 0
    levels = []
    for level in run.levels:
        numbered = []
        for row in rows(level):
            log = row.trial.log or ""
            if row.trial.reused and log in numbers:
                numbered.append(replace(row, number=numbers[log], is_repeat=True))
                continue
            charted += 1
            reused_in_charts += row.trial.reused
            numbered.append(replace(row, number=charted))
            if log:
                numbers[log] = charted
        levels.append(_figure(level, numbered))
    # An outcome from earlier in the same sweep is in a chart, and not in the result's counts.
    reused = max(run.probes.reused, reused_in_charts)
    probes = max(run.probes.run + reused, charted)
    return Figures(levels, probes, reused, uncharted=probes - charted)


def _figure(level: Level, all_rows: Sequence[Row]) -> Figure:
    repeats = sum(row.is_repeat for row in all_rows)
    figure = Figure(level, len(all_rows) - repeats, repeats, all_rows)
    first, folded, last = all_rows[:_FIRST_ROWS], all_rows[_FIRST_ROWS:-_LAST_ROWS], list(all_rows[-_LAST_ROWS:])
    if len(folded) < _FEWEST_FOLDED:
        return figure
    if any(row.heading for row in folded):  # the fold hides a change of scale
        last[0] = replace(last[0], heading=last[0].scale)
    return replace(figure, first=first, folded=folded, last=last)
