"""What a space offers to a search: candidates in an order, or changes that can be mixed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from matrix_bisect.failures.rewording import Rewording
from matrix_bisect.model.probe import Probe
from matrix_bisect.search.graph import Graph
from matrix_bisect.search.prior import Circles, Hint

from .clues import Clues

MOST_EXAMINED = 1000  # candidates whose changes are read for hints; a longer range is narrowed first


class Fallback(Protocol):
    """A second way to set up a candidate, for one that does not work in the usual way."""

    @property
    def remark(self) -> str:
        """Words for a report, such as "with the dependencies of its day"."""

    def probe(self, node: int) -> Probe | None:
        """Return the candidate's probe in the second way, or None if it has no second way."""

    def label(self, node: int) -> str:
        """Return a few words that tell this probe from the usual one."""

    def python(self, node: int) -> str | None:
        """Return the version of Python that may suit the candidate better."""

    def note_for_all(self) -> str:
        """Return a note which says that every candidate was set up in this way."""

    def note_for(self, names: Sequence[str]) -> str:
        """Return a note which says that these candidates were."""


class Builds(Protocol):
    """Says which candidates can be tried without a compiler."""

    @property
    def offers_wheels(self) -> bool:
        """Whether any candidate may have a wheel that is built already."""

    def has_wheel(self, node: int) -> bool:
        """Return whether this one has. It may take a request to a server."""

    @property
    def binaries(self) -> Sequence[int]:
        """A number for each node, which is equal where the binaries are. Empty if none can be kept."""


@dataclass(frozen=True)
class Candidates:
    """
    Candidates in order, oldest first. A node is the position of one of them.

    The last is the newer end. Only the first five fields are needed; the others refine the search and its words.
    """

    kind: str  # of the level and of its culprit, such as "commit"
    name: str  # what they are candidates of, such as a package; may be empty
    names: Sequence[str]  # one for each node
    probe: Callable[[int], Probe]
    graph: Graph
    fix: bool = False  # the older end is the bad one
    old: int = 0  # the older end
    before: Collection[int] = ()  # where branches forked: they can be probed, but not blamed
    unusable: Mapping[int, str] = field(default_factory=dict)  # known to be untestable, and why
    fallback: Fallback | None = None
    # Each says itself what its tests need. So an end that cannot start may only have a stale environment.
    declare_their_environment: bool = False
    module: str = ""  # what they are versions of, as it is imported; an ImportError about it is a real failure
    plural: str = ""  # the word for them, if it is not the kind with an "s"
    nameless: Collection[int] = ()  # nodes whose name only says which end they are
    if_ends_disagree: str = ""  # a sentence for ends that do not behave as the level above saw them behave
    hints: Callable[[Clues, Sequence[int]], Circles] | None = None  # which of these nodes the clues point to
    builds: Builds | None = None
    rewordings: Callable[[int, int, str], frozenset[Rewording]] | None = None  # between two nodes, of a message
    # For a search by hand:
    detail: Callable[[int], str] = lambda node: ""  # what a candidate is, where its name does not say
    needs_points: bool = False  # the space reads the points beside the boundary, and resolving those builds nothing

    @classmethod
    def in_line(
        cls, kind: str, name: str, names: Sequence[str], probe: Callable[[int], Probe], *, fix: bool = False
    ) -> Candidates:
        """Return candidates of which each follows the one before."""
        return cls(kind, name, names, probe, Graph.line(len(names)), fix)

    @property
    def subject(self) -> str:
        """Words for all of them, such as "numpy releases"."""
        plural = self.plural or f"{self.kind}s"
        return f"{self.name} {plural}".strip()

    @property
    def goal(self) -> str:
        """The word for what is searched for."""
        return "fix" if self.fix else "culprit"

    def fallback_probe(self, node: int) -> Probe | None:
        """Return the second way to set up a candidate, if it has one."""
        if self.fallback is None:
            return None
        return self.fallback.probe(node)

    def probe_with(self, node: int, *, fallback: bool) -> Probe:
        """Return a candidate's probe: its fallback if that is wanted and there is one, or else the usual one."""
        if fallback:
            return self.fallback_probe(node) or self.probe(node)
        return self.probe(node)

    def are_neighbours(self, one: int, other: int) -> bool:
        """Return whether one of two nodes is a parent of the other."""
        return one in self.graph.parents[other] or other in self.graph.parents[one]


Mix = frozenset[str]  # the names of some changes


@dataclass(frozen=True)
class Changes:
    """Differences between a good point and a bad one, any mix of which can be tried."""

    kind: str
    names: Sequence[str]
    probe: Callable[[Mix], Probe]  # the good point, with the changes of the mix made
    needs: Mapping[str, Iterable[str]] = field(default_factory=dict)  # the changes that each cannot do without
    label: Callable[[Mix], str] | None = None
    unusable: Callable[[Mix], str | None] = lambda mix: None  # why a mix is known to be untestable
    plural: str = ""  # the word for them, if it is not the kind with an "s"
    hints: Callable[[Clues], Mapping[Hint, Collection[str]]] | None = None  # the changes that the clues point to
