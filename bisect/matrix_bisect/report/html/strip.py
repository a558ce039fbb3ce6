"""A cell's history as a strip of bars, one for each night, with tonight on the right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from matrix_bisect.store.history import Night
from matrix_bisect.support.units import count

from .outline import tally
from .words import look

PITCH = 5  # the style sheet's dashes cut a stretch into bars this far apart
HEIGHT = 16
# Top and height. Failures stand tall and nights that say nothing float, so the strip reads in grey.
BARS = {"bad": (0, 16), "warn": (6, 10), "good": (11, 5), "odd": (0, 4), "quiet": (7, 2)}


@dataclass(frozen=True)
class Stretch:
    """Nights in a row with one status. Drawn as one dashed line, since 500 cells have 30,000 nights."""

    tone: str
    start: int
    end: int
    middle: float
    height: int
    title: str


@dataclass(frozen=True)
class Strip:
    width: int
    label: str
    stretches: list[Stretch]


def draw(nights: Sequence[Night], slots: int) -> Strip:
    """The newest `slots` of `nights`, which come newest first."""
    shown, end, stretches = nights[:slots], slots * PITCH, []
    for status, group in groupby(shown, key=lambda night: night.status):
        days = [night.time[:10] for night in group]
        when = days[0] if len(days) == 1 else f"{count(len(days), 'night')}, {days[-1]} to {days[0]}"
        tone, start = look(status).tone, end - len(days) * PITCH
        top, height = BARS[tone]
        stretches.append(Stretch(tone, start, end, top + height / 2, height, f"{status}: {when}"))
        end = start
    counts = ", ".join(f"{number} {status}" for status, number in tally(night.status for night in shown))
    return Strip(slots * PITCH, f"Last {count(len(shown), 'night')}: {counts}", stretches)
