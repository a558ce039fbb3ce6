"""The conditions under which a locked package is installed."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

Node = TypeVar("Node", bound=Hashable)

# Markers have no words for true and false.
_TRUE, _FALSE = 'os_name != ""', 'os_name == ""'
_SELECTOR = re.compile(
    r"""extra\s*(?P<operator>[=!]=)\s*["'](?P<extra>[^"']*)["']"""
    r"""|["'](?P<member>[^"']*)["']\s+(?P<negated>not\s+)?in\s+(?:extras|dependency_groups)"""
)
_MOST_PATHS = 16  # a package that is reached in more ways than this is taken as always needed


def applies(requirement: Requirement, markers: Mapping[str, str]) -> bool:
    """Return whether its marker holds, with any extra or group that it names switched on."""
    if requirement.marker is None:
        return True
    text = re.sub(r'"[^"]*" in (extras|dependency_groups)|extra == "[^"]*"', _TRUE, str(requirement.marker))
    return holds(text, markers)


def holds(marker: str, markers: Mapping[str, str]) -> bool:
    """Evaluate a marker. What `markers` leaves open is taken from this machine."""
    try:
        return not marker or Marker(marker).evaluate({"extra": "", **markers})
    except (ValueError, KeyError):
        return True


def all_of(markers: Iterable[str]) -> str:
    """Return a marker that holds where all of these do. An empty marker always holds."""
    return " and ".join(f"({marker})" for marker in markers if marker)


def any_of(markers: Iterable[str]) -> str:
    """Return a marker that holds where one of these does."""
    distinct = list(dict.fromkeys(markers))
    if "" in distinct:
        return ""
    return " or ".join(f"({marker})" for marker in distinct)


def selectors(marker: str) -> list[str]:
    """List the extras and dependency groups that a marker asks about."""
    return [canonicalize_name(found["extra"] or found["member"] or "") for found in _SELECTOR.finditer(marker)]


def with_selected(marker: str, selected: Collection[str]) -> str:
    """Answer a marker's questions about extras and groups, and leave the rest of it."""

    def answer(found: re.Match[str]) -> str:
        is_on = canonicalize_name(found["extra"] or found["member"] or "") in selected
        wants_on = found["operator"] != "!=" and not found["negated"]
        return _TRUE if is_on == wants_on else _FALSE

    return _SELECTOR.sub(answer, marker)


def markers_from_edges(
    roots: Iterable[tuple[Node, str]], edges: Mapping[Node, Sequence[tuple[Node, str]]]
) -> dict[Node, str]:
    """Find where each package is needed, for locks that put their markers on dependencies and not on packages."""
    paths: dict[Node, set[frozenset[str]]] = {}
    todo = [(node, frozenset([marker])) for node, marker in roots]
    while todo:
        node, path = todo.pop(0)
        path -= {""}
        known = paths.setdefault(node, set())
        if any(other <= path for other in known):
            continue
        if len(known) >= _MOST_PATHS:
            path = frozenset()
        known.add(path)
        todo += [(needed, path | {marker}) for needed, marker in edges.get(node, ())]
    return {node: any_of(sorted(all_of(sorted(path)) for path in known)) for node, known in paths.items()}
