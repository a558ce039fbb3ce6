"""Pins: the exact version of each package in an environment."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

from .probe import Point

Pins = Mapping[str, str]  # a version, or `@ URL`


def pins_at(point: Point) -> dict[str, str]:
    """Return the pins that would install a point's packages again, apart from those built from a checkout."""
    pins = {}
    for name, version in point.installed.items():
        if name in point.built:
            continue
        if name in point.urls:
            pins[name] = f"@ {point.urls[name]}"
        else:
            pins[name] = version
    return pins


def same_pin(one: str | None, other: str | None) -> bool:
    """Return whether two pins mean the same, as 1.0 and 1.0.0 do. None stands for a package that is absent."""
    if one == other:
        return True
    if one is None or other is None:
        return False
    try:
        return Version(one) == Version(other)
    except InvalidVersion:
        return False


def moves(before: Pins, after: Pins) -> dict[str, tuple[str | None, str | None]]:
    """Return the old and the new pin of each package that differs, in the order of their names."""
    moved = {}
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        if not same_pin(old, new):
            moved[name] = (old, new)
    return moved
