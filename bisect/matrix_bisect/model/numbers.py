"""Measured numbers, and what a search says about how they moved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# What a run gave for one metric: a finite number, or else a word for what happened instead.
# The words are "nan", "inf", "-inf", "crash", "hang" and "fail". JSON has no other way to spell the first three.
Reading = float | str
Unit = Literal["", "seconds", "bytes"]


@dataclass(frozen=True, kw_only=True)
class Shift:
    """
    A stretch of candidates over which a metric moved.

    A "step" is one candidate's doing. In a "range", the candidates could not be tested or told apart. In a "creep",
    they were measured, and none of them moved it by much.
    """

    kind: Literal["step", "range", "creep"]
    previous: str  # the candidate before the stretch
    value: str  # the last candidate of the stretch
    positions: tuple[int, int]  # of those two, as in `TrialSummary.position`
    before: Reading
    after: Reading
    share: float | None = None  # of the change between the ends; negative if it went the other way
    blamed: bool = True  # False if it went the other way, was taken back, or is less than --slower-than asks for


@dataclass(frozen=True, kw_only=True)
class Series:
    """One metric along the candidates of a level. Its readings are in the level's samples."""

    metric: str
    unit: Unit = ""
    before: Reading | None = None  # at the older end
    after: Reading | None = None  # at the newer end
    noise: float = 0.0  # the standard deviation of one run, as a share of the value; 0 if it is exact, or not positive
    log_scale: bool = False  # its values span orders of magnitude, so shares count ratios
    shifts: tuple[Shift, ...] = ()
