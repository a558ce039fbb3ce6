"""Compares two runs of numbers, a piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .differences import Difference, Kind, Rules

Values = NDArray[Any]
ROUNDING = 1e-5  # relative differences up to this are taken for rounding, unless the type is coarser
_NEARLY_ZERO = 1e-12
_SMALLEST_SIZE = 1e-19  # of two integers that differ, even if they are the same float


@dataclass
class _Tally:
    """The elements that differ in one way."""

    count: int = 0
    first: int = 0
    good: str = ""
    bad: str = ""

    def add(self, differs: Values, good: Values, bad: Values, offset: int) -> None:
        if not self.count and differs.any():
            at = int(differs.argmax())
            self.first, self.good, self.bad = offset + at, str(good[at]), str(bad[at])
        self.count += int(differs.sum())


def compare_numbers(
    pieces: Iterable[tuple[Values, Values]], where: Callable[[int], str], rules: Rules, rounding: float = ROUNDING
) -> Iterator[tuple[int, Difference]]:
    """
    Yield how two runs of numbers differ, each difference with its first position. `where` names a position.

    nan equals nan. An element near zero is measured against the typical element, as its own digits are mostly
    rounding.
    """
    finite, not_finite = _Tally(), _Tally()
    largest = size = 0.0
    total = 0
    is_integer = False
    for good, bad in pieces:
        is_integer = good.dtype.kind in "biu" and bad.dtype.kind in "biu"
        with np.errstate(all="ignore"):
            unequal = (good != bad) & ~((good != good) & (bad != bad))
            if unequal.any():
                wide_good, wide_bad = _widened(good), _widened(bad)
                are_finite = np.isfinite(wide_good) & np.isfinite(wide_bad)
                gap = np.abs(wide_good - wide_bad)
                differs = unequal & are_finite
                if rules.atol or rules.rtol:
                    differs &= gap > rules.atol + rules.rtol * np.abs(wide_good)
                not_finite.add(unequal & ~are_finite, good, bad, total)
                finite.add(differs, good, bad, total)
                if differs.any():
                    scale = np.maximum(np.maximum(np.abs(wide_good), np.abs(wide_bad)), _typical(wide_good))
                    largest = max(largest, float(gap[differs].max()))
                    size = max(size, min(2.0, float((gap[differs] / scale[differs]).max())), _SMALLEST_SIZE)
        total += len(good)

    if not_finite.count:
        amount = _share(not_finite.count, total).removesuffix(", ")
        at = where(not_finite.first)
        yield not_finite.first, Difference(Kind.NOT_FINITE, at, not_finite.good, not_finite.bad, amount=amount)
    if finite.count:
        by = "by up to" if finite.count > 1 else "by"
        difference = Difference(
            Kind.NUMBER,
            where(finite.first),
            finite.good,
            finite.bad,
            size=size,
            amount=f"{_share(finite.count, total)}{by} {largest:.3g}, relative {size:.2g}",
            count=finite.count,
            is_rounding=not is_integer and (size <= rounding or largest <= _NEARLY_ZERO),
            is_integer=is_integer,
        )
        yield finite.first, difference


def _widened(values: Values) -> Values:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def _typical(values: Values) -> float:
    """Return the median size of the elements that are finite and not zero."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} differ, " if total > 1 else ""
