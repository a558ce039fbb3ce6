"""How every view words a name, and a change from one value to another."""

from __future__ import annotations

import re

# A whole SHA-1 or SHA-256 hash. The group is the part that is shown.
_COMMIT = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{30}(?:[0-9a-f]{24})?\b")

# By the kind of culprit: the word for a side that has no value at all.
_NO_VALUE = {"variable": "unset"}


def short_commits(text: str) -> str:
    """Return the text with each commit in it cut to its first ten digits."""
    return _COMMIT.sub(r"\1", text)


def value_text(value: str | None, kind: str = "", missing: str = "absent") -> str:
    """Return one side of a change. A missing value and an empty one differ, and both can be seen."""
    if value is None:
        return _NO_VALUE.get(kind, missing)
    return value or '""'


def change(name: str, before: str | None, after: str | None, kind: str = "") -> str:
    """Return a change as `name before → after`. The name may be empty."""
    text = f"{value_text(before, kind)} → {value_text(after, kind)}"
    if name:
        text = f"{name} {text}"
    return short_commits(text)
