"""The moment after which the user's installer ignores uploads: uv's exclude-newer, or pip's uploaded-prior-to."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from packaging.utils import canonicalize_name

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import format_moment, parse_moment

from .locations import Location
from .settings import InstallerSettings

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_STARTS_WITH_YEAR = re.compile(r"\d{4}-")
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)\s*([wdhms])[a-z]*")  # a number, and the first letter of its unit
_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def cutoff_for(package: str, place: Location, settings: InstallerSettings) -> str | None:
    """Return the cutoff for one package on one index. A package's own wins, then the index's, then the general one."""
    if place.flat:
        return None
    value = settings.uv.get("exclude-newer", False)
    value = place.options.get("exclude-newer", value)
    for name, own_value in settings.uv.get("exclude-newer-package", {}).items():
        if canonicalize_name(name) == package:
            value = own_value
    return parse_cutoff(str(value), datetime.now(timezone.utc))


def parse_cutoff(text: str, now: datetime) -> str | None:
    """Read a moment, a local date, a duration such as `7 days` or `P7D`, or `false`."""
    lowered = text.strip().lower()
    if lowered == "false":
        return None
    if _DATE.fullmatch(lowered):
        end_of_day = datetime.fromisoformat(lowered) + timedelta(days=1)
        return format_moment(end_of_day)
    if _STARTS_WITH_YEAR.match(lowered):
        return parse_moment(text)

    amounts = _AMOUNT.findall(lowered)
    if not amounts:
        raise UsageError(f"exclude-newer is {text!r}; write a date, or a duration such as '7 days'")
    duration = timedelta()
    for number, unit in amounts:
        duration += timedelta(**{_UNITS[unit]: float(number)})
    return format_moment(now - duration)
