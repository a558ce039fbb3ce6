"""
The keys under which outcomes and built wheels are reused.

Each starts from the whole probe, so a new field is part of the keys until it is listed here with a reason.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from matrix_bisect.support.serial import digest, to_data

from .probe import Probe
from .recipe import Source

NOT_IN_AN_OUTCOME = {
    "timeout": "a stored outcome is held against the cap when it is taken",
    "stage": "only outcomes that ran are stored",
    "candidate": "it is only a name",
    "known_points": "it only says where to stop",
    "avoid": "an outcome lists the shortcuts that it took",
    "footprint": "an outcome lists it among its shortcuts",
    "timed": "it only says what may run beside it, and a timed probe takes no stored outcome",
    "undo": "the point's key has the files that came of it",
    "recipe.packages": "the point's key has what they resolved to",
    "recipe.project.commit": "the point's key has its files",
    "recipe.dependency.commit": "the point's key has its files",
    "recipe.project.edits": "the point's key has the files that came of them",
    "recipe.dependency.edits": "the point's key has the files that came of them",
    "recipe.project.declared": "the point's key has what it resolved to",
}
NOT_IN_A_WHEEL = {
    "path": "the key has the checkout's files, wherever they came from",
    "commit": "the key has the checkout's files",
    "carry": "the key has the checkout's files",
    "tests": "the key has the checkout's files",
    "wheels": "a wheel that is fetched has a key of its own",
    "edits": "the key has the checkout's files",
    "declared": "a build that sees the point's packages has them in its key",
}
# These fields of a probe are in its key only when they are set, so that older outcomes are still found.
_ADDED_LATER = ("measure", "compare", "keep", "server")

_ADDED_TO_RECIPES_LATER = ("unset", "outer_dependencies")


def outcome_key(probe: Probe) -> str:
    """Return a key that is equal for two probes which do the same at the same point."""
    data = to_data(probe)
    for source in filter(None, (data["recipe"]["project"], data["recipe"]["dependency"])):
        if not source["wheels"]:  # it too was added later
            del source["wheels"]
    for name in _ADDED_TO_RECIPES_LATER:
        if not getattr(probe.recipe, name):
            del data["recipe"][name]
    for name in _ADDED_LATER:
        if not getattr(probe, name):
            del data[name]
    return digest(_without(data, NOT_IN_AN_OUTCOME))


def wheel_key(source: Source, *surroundings: object) -> str:
    """Return a key for a build. `surroundings` are its files, and all else that it can see."""
    return digest(_without(to_data(source), NOT_IN_A_WHEEL), surroundings)


def _without(data: Any, left_out: Mapping[str, str], prefix: str = "") -> Any:
    """Return plain data without the fields that have these dotted names."""
    if not isinstance(data, dict):
        return data
    kept = {name: value for name, value in data.items() if prefix + name not in left_out}
    return {name: _without(value, left_out, f"{prefix}{name}.") for name, value in kept.items()}
