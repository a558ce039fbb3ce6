"""What differs between two results of a cell, or between two cells."""

from __future__ import annotations

from matrix_bisect.config.references import Reference
from matrix_bisect.model.hardware import UNSEEN_HARDWARE
from matrix_bisect.model.pins import moves, pins_at
from matrix_bisect.model.probe import Point
from matrix_bisect.model.results import CellResult

_COMMIT = "(commit)"


def changes_between(before: CellResult, after: CellResult) -> dict[str, tuple[str | None, str | None]]:
    """Return the old and the new value of each pin that differs, and of `$VARIABLE` and `(python)`, or the like."""
    changes = moves(_facts(before), _facts(after))
    if after.point.key:
        return changes
    # It was never installed, so its pins are unknown and not gone.
    return {name: change for name, change in changes.items() if name == _COMMIT}


def hardware_change(before: Point, after: Point) -> str:
    """Return how the hardware has changed. It is empty if it has not, or if either point is unknown."""
    if before.hardware == after.hardware or not before.key or not after.key:
        return ""
    if UNSEEN_HARDWARE in (before.hardware, after.hardware):
        return ""
    # Older releases did not record the driver of an Intel card.
    if list(before.hardware) == [model.partition(", driver ")[0] for model in after.hardware]:
        return ""
    return f"{_hardware(before)} became {_hardware(after)}"


def _facts(cell: CellResult) -> dict[str, str]:
    facts = pins_at(cell.point)
    for name, value in cell.point.env.items():
        facts[f"${name}"] = value
    facts["(python)"] = cell.point.python
    if cell.point.image:
        facts["(image)"] = Reference.parse(cell.point.image).label
    facts[_COMMIT] = cell.commit or ""
    return facts


def _hardware(point: Point) -> str:
    return "; ".join(point.hardware) or "no GPU"
