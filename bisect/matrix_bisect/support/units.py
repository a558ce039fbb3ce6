"""Durations, sizes and moments, as people write them."""

from __future__ import annotations

import math
import re
from datetime import datetime, timedelta, timezone

from .errors import UsageError

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d+\.?\d*|\.\d+)\s*(ms|sec|min|[smhd])\s*"
_LONGEST = 366 * 86400


def parse_duration(value: str | float) -> float:
    """Seconds, from `660`, `660s`, `11m` or `1h30m`."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        text += "s"
    if re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
        if 0 < seconds <= _LONGEST:
            return seconds
    raise UsageError(f"{value!r} is not a duration above zero and within a year; write 660, 660s, 11m or 1h")


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    if whole < 120:
        return f"{whole} s"
    if whole < 3600:
        return f"{whole // 60} min {whole % 60} s"
    return f"{whole // 3600} h {whole % 3600 // 60} min"


def parse_size(value: str) -> int:
    """Bytes, from `500M`, `20GB` or `1.5GiB`. Every prefix is a power of 1024."""
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?)\s*(?:([kmgt])i?)?b?", value.strip().lower())
    if not found:
        raise UsageError(f"{value!r} is not a size; write 500M or 20G")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def format_size(size: float) -> str:
    power = min(4, int(math.log(max(size, 1), 1024)))
    return f"{size / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def parse_moment(value: str) -> str:
    """A UTC timestamp that sorts as text. A bare date means the end of that day."""
    text = re.sub(r"\.\d+", "", value.strip().upper()).replace("Z", "+00:00")
    try:
        moment = datetime.fromisoformat(text)
        if len(text) <= len("2026-07-01"):
            moment += timedelta(days=1, seconds=-1)
        return format_moment(moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc))
    except (ValueError, OverflowError):
        raise UsageError(f"{value!r} is not a date; write 2026-07-01 or 2026-07-01T06:00Z") from None


def format_moment(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).isoformat(timespec="seconds").replace("+00:00", "Z")


def to_datetime(moment: str) -> datetime:
    return datetime.fromisoformat(moment.replace("Z", "+00:00"))


def now() -> str:
    return format_moment(datetime.now(timezone.utc))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
