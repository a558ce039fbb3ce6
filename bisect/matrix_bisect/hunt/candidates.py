"""The two shapes that a space can have."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from matrix_bisect.model.probe import Probe
from matrix_bisect.search.graph import Graph


@dataclass(frozen=True)
class Candidates:
    """Candidates in order. The last is the newer end, and `old` the older."""

    kind: str
    name: str
    names: Sequence[str]
    probe: Callable[[int], Probe]
    graph: Graph
    old: int = 0
    before: Collection[int] = ()  # where branches forked: they can be probed, but not blamed
    fix: bool = False  # the older end is the bad one
    dated: Callable[[int], Probe | None] = lambda node: None  # with the dependencies of its own day
    unusable: Mapping[int, str] = field(default_factory=dict)  # known to be untestable, and why


@dataclass(frozen=True)
class Changes:
    """Differences between a good point and a bad one, any mix of which can be tried."""

    kind: str
    names: Sequence[str]
    probe: Callable[[frozenset[str]], Probe]
    needs: Mapping[str, Iterable[str]] = field(default_factory=dict)
    label: Callable[[frozenset[str]], str] | None = None
    unusable: Callable[[frozenset[str]], str | None] = lambda mix: None
