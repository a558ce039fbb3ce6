"""A cell's history as a strip of bars, one for each night, with tonight on the right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from matrix_bisect.store.history import Night
from matrix_bisect.support.units import count

from .outline import tally
from .words import day, look

PITCH = 5  # the style sheet's dashes cut a stretch into bars this far apart
HEIGHT = 16
MOST_NIGHTS = 60


@dataclass(frozen=True)
class Bar:
    """The shape of one night, in pixels from the top of the strip."""

    top: int
    height: int

    @property
    def middle(self) -> float:
        """Where to draw a line that is as thick as the bar is high."""
        return self.top + self.height / 2


# By tone. Failures stand tall and nights that say nothing float, so the strip can be read without colour.
BARS = {
    "bad": Bar(top=0, height=16),
    "warn": Bar(top=6, height=10),
    "good": Bar(top=11, height=5),
    "odd": Bar(top=0, height=4),
    "quiet": Bar(top=7, height=2),
}


@dataclass(frozen=True)
class Stretch:
    """Nights in a row with one status. They are drawn as one dashed line, since 500 cells have 30,000 nights."""

    tone: str
    start: int
    end: int
    bar: Bar
    status: str
    when: str


@dataclass(frozen=True)
class Strip:
    """The recent nights of one cell."""

    width: int
    label: str  # for those who cannot see it
    stretches: list[Stretch]


def draw(nights: Sequence[Night], slots: int) -> Strip:
    """Return a strip with room for `slots` nights. The `nights` come newest first, and the oldest may not fit."""
    shown = nights[:slots]
    width = slots * PITCH
    stretches = []
    end = width
    for status, group in groupby(shown, key=lambda night: night.status):
        in_a_row = list(group)
        start = end - len(in_a_row) * PITCH
        tone = look(status).tone
        began_earlier = start == 0 and len(nights) > slots and nights[slots].status == status
        stretches.append(Stretch(tone, start, end, BARS[tone], status, _when(in_a_row, began_earlier)))
        end = start
    return Strip(width, _label(shown), stretches)


def _when(nights: Sequence[Night], began_earlier: bool) -> str:
    newest = day(nights[0].time)
    if began_earlier:
        return f"more than {count(len(nights), 'night')}, up to {newest}"
    if len(nights) == 1:
        return newest
    oldest = day(nights[-1].time)
    if oldest == newest:
        return f"{len(nights)} times on {newest}"
    return f"{count(len(nights), 'night')}, {oldest} to {newest}"


def _label(nights: Sequence[Night]) -> str:
    counts = tally(night.status for night in nights)
    listed = ", ".join(f"{number} {status}" for status, number in counts.items())
    return f"Last {count(len(nights), 'night')}: {listed}"
