"""The moment after which the user's installer ignores uploads: uv's exclude-newer, or pip's uploaded-prior-to."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from packaging.utils import canonicalize_name

from matrix_bisect.support.errors import UsageError
from matrix_bisect.support.units import format_moment, parse_moment

from .settings import InstallerSettings, Location

_AMOUNT = r"(\d+(?:\.\d+)?)\s*([wdhms])[a-z]*"
_UNITS = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def cutoff_for(package: str, place: Location, settings: InstallerSettings) -> str | None:
    """Return the cutoff for one package on one index. A package's own wins, then the index's, then the general one."""
    if place.flat:
        return None
    by_package = {str(canonicalize_name(n)): v for n, v in settings.uv.get("exclude-newer-package", {}).items()}
    value = by_package.get(package, place.options.get("exclude-newer", settings.uv.get("exclude-newer", False)))
    return parse_cutoff(str(value), datetime.now(timezone.utc))


def parse_cutoff(text: str, now: datetime) -> str | None:
    """Read a moment, a local date, a duration such as `7 days` or `P7D`, or `false`."""
    lowered = text.strip().lower()
    if lowered == "false":
        return None
    if re.fullmatch(r"\d{4}-\d\d-\d\d", lowered):
        return format_moment(datetime.fromisoformat(lowered) + timedelta(days=1))
    if re.match(r"\d{4}-", lowered):
        return parse_moment(text)
    amounts = re.findall(_AMOUNT, lowered)
    if not amounts:
        raise UsageError(f"exclude-newer is {text!r}; write a date, or a duration such as '7 days'")
    return format_moment(now - sum((timedelta(**{_UNITS[unit]: float(n)}) for n, unit in amounts), timedelta()))
