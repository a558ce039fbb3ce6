"""The conditions under which a locked package is installed."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

Node = TypeVar("Node", bound=Hashable)

# Markers have no words for true and false.
_TRUE = 'os_name != ""'
_FALSE = 'os_name == ""'
# A question about an extra or a group: `extra == "gpu"`, or `"dev" not in dependency_groups`.
_SELECTOR = re.compile(
    r"""extra\s*(?P<operator>[=!]=)\s*["'](?P<extra>[^"']*)["']"""
    r"""|["'](?P<member>[^"']*)["']\s+(?P<negated>not\s+)?in\s+(?:extras|dependency_groups)"""
)
# Those questions that ask whether one is on, as packaging spells them.
_POSITIVE_SELECTOR = re.compile(r'"[^"]*" in (extras|dependency_groups)|extra == "[^"]*"')
_MOST_PATHS = 16  # a package that is reached in more ways than this is taken as always needed


def applies(requirement: Requirement, markers: Mapping[str, str]) -> bool:
    """Return whether a requirement's marker holds, with any extra or group that it names switched on."""
    if requirement.marker is None:
        return True
    return holds(_POSITIVE_SELECTOR.sub(_TRUE, str(requirement.marker)), markers)


def holds(marker: str, markers: Mapping[str, str]) -> bool:
    """
    Return whether a marker holds. What `markers` leaves open is taken from this machine.

    An empty marker holds, and so does one that cannot be evaluated.
    """
    if not marker:
        return True
    try:
        return Marker(marker).evaluate({"extra": "", **markers})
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
    return [_name_in(question) for question in _SELECTOR.finditer(marker)]


def with_selected(marker: str, selected: Collection[str]) -> str:
    """Answer a marker's questions about extras and groups, and leave the rest of it."""

    def answer(question: re.Match[str]) -> str:
        is_on = _name_in(question) in selected
        wants_on = question["operator"] != "!=" and not question["negated"]
        return _TRUE if is_on == wants_on else _FALSE

    return _SELECTOR.sub(answer, marker)


def with_all_selected(marker: str) -> str:
    """Answer a marker as if every extra and group that it names were on."""
    return with_selected(marker, selectors(marker))


def _name_in(question: re.Match[str]) -> str:
    return canonicalize_name(question["extra"] or question["member"] or "")


@dataclass(frozen=True)
class Dependency(Generic[Node]):
    """A package that is needed where a marker holds."""

    package: Node
    marker: str = ""


def markers_from_edges(
    roots: Iterable[Dependency[Node]], edges: Mapping[Node, Sequence[Dependency[Node]]]
) -> dict[Node, str]:
    """
    Find where each package is needed, for locks that put their markers on dependencies and not on packages.

    A path from a root to a package is kept as the set of the markers along it. The package is needed where all the
    markers of any one path hold.
    """
    paths: dict[Node, set[frozenset[str]]] = {}
    queue = deque((root.package, frozenset([root.marker])) for root in roots)
    while queue:
        package, path = queue.popleft()
        path -= {""}
        known = paths.setdefault(package, set())
        if any(other <= path for other in known):  # a path with fewer conditions already leads here
            continue
        if len(known) >= _MOST_PATHS:
            path = frozenset()
        known.add(path)
        for dependency in edges.get(package, ()):
            queue.append((dependency.package, path | {dependency.marker}))

    markers = {}
    for package, known in paths.items():
        alternatives = [all_of(sorted(path)) for path in known]
        markers[package] = any_of(sorted(alternatives))
    return markers
