"""Durations, sizes and moments, as people write them."""

from __future__ import annotations

import math
import re
from datetime import datetime, timedelta, timezone

from .errors import UsageError

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"\d+\.?\d*|\.\d+"
_PART = rf"({_NUMBER})\s*(ms|sec|min|[smhd])\s*"  # of a duration, such as the 30m of 1h30m
_LONGEST = 366 * _SECONDS["d"]

_SIZE = re.compile(r"(?P<number>\d{1,15}(?:\.\d*)?)\s*(?:(?P<prefix>[kmgt])i?)?b?")
_POWERS = {None: 0, "k": 1, "m": 2, "g": 3, "t": 4}
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def parse_duration(value: str | float) -> float:
    """Return the seconds in `660`, `660s`, `11m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
        if 0 < seconds <= _LONGEST:
            return seconds
    raise UsageError(f"{value!r} is not a duration above zero and within a year; write 660, 660s, 11m or 1h")


def format_duration(seconds: float) -> str:
    """Return a duration in at most two units, such as `2 min 5 s`."""
    if seconds < 10:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    if whole < 120:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60} s"
    return f"{whole // 3600} h {whole % 3600 // 60} min"


def parse_size(value: str) -> int:
    """Return the bytes in `500M`, `20GB` or `1.5GiB`. Every prefix is a power of 1024."""
    found = _SIZE.fullmatch(value.strip().lower())
    if not found:
        raise UsageError(f"{value!r} is not a size; write 500M or 20G")
    return int(float(found["number"]) * 1024 ** _POWERS[found["prefix"]])


def format_size(size: float) -> str:
    """Return a number of bytes in the largest unit that fits, such as `1.5 GiB`."""
    if size < 1024:
        return f"{size:.0f} B"
    power = min(int(math.log(size, 1024)), len(_SIZE_UNITS) - 1)
    return f"{size / 1024**power:.1f} {_SIZE_UNITS[power]}"


def parse_moment(value: str) -> str:
    """Return a date or a time as a UTC timestamp that sorts as text. A bare date means the end of that day."""
    text = re.sub(r"\.\d+", "", value.strip().upper())  # Python 3.10 reads only some fractions of a second
    try:
        moment = to_datetime(text)
        is_bare_date = len(text) <= len("2026-07-01")
        if is_bare_date:
            moment += timedelta(days=1, seconds=-1)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=timezone.utc)
        return format_moment(moment)
    except (ValueError, OverflowError):
        raise UsageError(f"{value!r} is not a date; write 2026-07-01 or 2026-07-01T06:00Z") from None


def format_moment(moment: datetime) -> str:
    """Return a UTC timestamp that sorts as text, such as `2026-07-01T06:00:00Z`."""
    return moment.astimezone(timezone.utc).isoformat(timespec="seconds").replace("+00:00", "Z")


def to_datetime(moment: str) -> datetime:
    """Return the time that a timestamp names."""
    return datetime.fromisoformat(moment.replace("Z", "+00:00"))  # Python 3.10 does not read the Z


def now() -> str:
    """Return the timestamp of this moment."""
    return format_moment(datetime.now(timezone.utc))


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 run` or `1,200 runs`."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"
