"""Pins: the exact version of each package in an environment."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

from .probe import Point

Pins = Mapping[str, str]  # a version, or `@ URL`


def pins_at(point: Point) -> dict[str, str]:
    """All that would install the same again, apart from what is built from a checkout."""
    return {
        name: f"@ {point.urls[name]}" if name in point.urls else version
        for name, version in point.installed.items()
        if name not in point.built
    }


def same_pin(one: str | None, other: str | None) -> bool:
    try:
        return one == other or Version(one or "") == Version(other or "")
    except InvalidVersion:
        return False


def moves(before: Pins, after: Pins) -> dict[str, tuple[str | None, str | None]]:
    names = sorted(before.keys() | after.keys())
    return {
        name: (before.get(name), after.get(name)) for name in names if not same_pin(before.get(name), after.get(name))
    }
