"""
Notices a step in a number that is measured once a night.

The nights are split in two wherever that explains the most variance. If they are n nights of noise around one level,
the chance that a given split leaves only the share r of the variance is at most

    r ** ((n - 2) / 2)

which is a bound on the tail of Student's t. It is multiplied by the number of splits and of series that were looked at.
A step is only a suspicion. A search measures both sides again before anything is blamed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from matrix_bisect.model.numbers import Reading

_FALSE_ALARMS = 0.01  # the chance of one in a night, over all series together
_SMALLEST_STEP = 0.01  # as a share of the value
# Until a series has this many nights, its noise is hardly known. Then a large step is enough.
_FEW_NIGHTS = 8
_LARGE_STEP = 0.1
_TIMES_THE_SPREAD = 3  # how far a large step, or an outlier, lies outside the other nights


@dataclass(frozen=True)
class NightlyStep:
    """A change of level that has lasted until the latest night."""

    start: int  # the first night at the new level
    before: Reading
    after: Reading

    @property
    def size(self) -> float:
        """How much the number moved, as a share of the smaller level. It is infinite for nan and the like."""
        if isinstance(self.before, str) or isinstance(self.after, str):
            return math.inf
        smaller = min(abs(self.before), abs(self.after))
        return abs(self.after - self.before) / smaller if smaller else math.inf


def find_step(readings: Sequence[Reading], series: int = 1) -> NightlyStep | None:
    """Return the step in some readings, oldest first, if they have one. `series` is how many such are looked at."""
    nights = [(night, reading) for night, reading in enumerate(readings) if not isinstance(reading, str)]
    if not nights:
        return None
    if isinstance(readings[-1], str):
        last_night, last_number = nights[-1]
        return NightlyStep(last_night + 1, last_number, readings[-1])

    nights = _without_outliers(nights)
    numbers = [number for _, number in nights]
    scaled = [math.log(number) for number in numbers] if min(numbers) > 0 else numbers
    if len(set(scaled)) == 1:
        return None
    split = min(range(1, len(scaled)), key=lambda at: _variation(scaled[:at]) + _variation(scaled[at:]))
    step = NightlyStep(nights[split][0], median(numbers[:split]), median(numbers[split:]))

    before, after = scaled[:split], scaled[split:]
    has_lasted = abs(scaled[-1] - fmean(after)) < abs(scaled[-1] - fmean(before))
    if not has_lasted or step.size < _SMALLEST_STEP:
        return None
    share_left = (_variation(before) + _variation(after)) / _variation(scaled)
    chance = share_left ** ((len(scaled) - 2) / 2) * (len(scaled) - 1) * series
    is_large = step.size >= _LARGE_STEP and _stands_out(fmean(after), before)
    if chance <= _FALSE_ALARMS or (len(scaled) < _FEW_NIGHTS and is_large):
        return step
    return None


def _variation(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((value - mean) ** 2 for value in values)


def _stands_out(value: float, others: Sequence[float]) -> bool:
    return abs(value - median(others)) > _TIMES_THE_SPREAD * (max(others) - min(others))


def _without_outliers(nights: Sequence[tuple[int, float]]) -> list[tuple[int, float]]:
    """Leave out single nights that lie far from both their neighbours, as on a busy machine. They would hide a step."""
    numbers = [number for _, number in nights]
    jumps = [abs(numbers[at] - numbers[at - 1]) for at in range(1, len(numbers))]
    kept = [nights[0]]
    for at in range(1, len(nights) - 1):
        up, down = numbers[at] - numbers[at - 1], numbers[at] - numbers[at + 1]
        is_a_spike = up * down > 0 and min(abs(up), abs(down)) > 2 * _TIMES_THE_SPREAD * median(jumps)
        if not is_a_spike:
            kept.append(nights[at])
    return [*kept, nights[-1]] if len(nights) > 1 else kept
