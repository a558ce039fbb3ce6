"""Writes measured numbers for people. A reading is a number, or a word such as "nan" or "hang"."""

from __future__ import annotations

from .units import format_size


def format_reading(reading: float | str, unit: str = "") -> str:
    """Return a reading as people write it, such as "0.25 s" or "nan"."""
    if isinstance(reading, str):
        return reading
    if unit == "bytes":
        return format_size(reading)
    if unit == "seconds":
        return _seconds(reading)
    if 1e4 <= abs(reading) < 1e12:
        return f"{reading:,.0f}"
    return f"{reading:.4g}"


def _seconds(seconds: float) -> str:
    for name, size in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3)):
        if 0 < seconds < 100 * size:
            return f"{seconds / size:.4g} {name}"
    return f"{seconds:.4g} s"


def format_change(before: float | str, after: float | str, unit: str = "") -> str:
    """Return two readings and their ratio, such as "10 → 12 (+20%)"."""
    text = f"{format_reading(before, unit)} → {format_reading(after, unit)}"
    if isinstance(before, str) or isinstance(after, str) or before <= 0 or after <= 0:
        return text
    ratio = after / before
    if ratio >= 2:
        return f"{text} ({format_reading(float(f'{ratio:.3g}'))}x)"
    if ratio <= 1 / 10:
        return f"{text} (1/{format_reading(float(f'{1 / ratio:.3g}'))})"
    digits = 0 if abs(ratio - 1) >= 0.1 else 1
    return f"{text} ({ratio - 1:+.{digits}%})"
