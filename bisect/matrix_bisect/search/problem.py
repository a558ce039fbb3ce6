"""What a search is asked, and what it answers. A node is a candidate's number in the graph."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from matrix_bisect.model.results import RunStatus

from .graph import Graph
from .posterior import Floats, Tally

_RAREST_FAILURE = 0.17  # the bad end is retried until a failure this rare would have shown


@dataclass(frozen=True)
class Problem:
    """A range of candidates in which the result changes. The newest node is one end, and `old` is the other."""

    graph: Graph
    old: int = 0
    # Nodes that come before the range, where branches forked. They can be probed, but cannot be the culprit.
    before: Collection[int] = frozenset()
    fix: bool = False  # the old end is the one that fails
    deterministic: bool = False  # one run of a node is proof of what it always does
    confidence: float = 0.99
    # How likely each node is to be the culprit, as positive weights. Without it, all are alike. See `prior.py`.
    prior: Floats | None = field(default=None, compare=False)
    earlier: Tally = Tally()  # runs of the same failure that were made before this search, and are not part of it

    @property
    def new(self) -> int:
        """The newest node."""
        return self.graph.size - 1

    @property
    def good(self) -> int:
        """The end that is said to pass."""
        return self.new if self.fix else self.old

    @property
    def bad(self) -> int:
        """The end that is said to fail."""
        return self.old if self.fix else self.new

    @property
    def ends(self) -> tuple[int, int]:
        """The good end and the bad end."""
        return self.good, self.bad

    @property
    def runs_to_be_steady(self) -> int:
        """How often each of two nodes must repeat its result before their difference is more than luck."""
        if self.deterministic:
            return 1
        # At one rate for both, a failure here and a pass there have a chance of at most 1/2 * 1/2.
        return runs_to_rule_out(1 / 4, self.confidence)


@dataclass(frozen=True)
class Answer:
    """How a search ended, or where it stands."""

    status: RunStatus
    nodes: tuple[int, ...] = ()  # the culprit, or all that could be it
    confidence: float = 0.0
    previous: int | None = None  # the culprit's parent that was seen in the old state
    failure_rate: float | None = None  # on the bad side; everywhere, if there is no culprit


def retries_at_bad_end(confidence: float, deterministic: bool) -> int:
    """Return how often the bad end must pass before the failure counts as not reproduced."""
    if deterministic:
        return 1
    return runs_to_rule_out(1 - _RAREST_FAILURE, confidence)


def runs_to_rule_out(luck: float, confidence: float) -> int:
    """Return how long a streak must be to be more than luck, if each step of it has the chance `luck`."""
    length = math.log(1 - confidence) / math.log(luck)
    return max(2, math.ceil(length))
