"""
The search for the candidate at which a failure begins, or ends.

A caller makes a `Search` from a `Problem` and the observations so far. It asks for the `answer`, and while there is
none, it probes the nodes that `propose` returns and makes a new `Search` from the longer list.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from .choice import ROUNDING, Costs
from .decision import Decision, decide, range_within_edges
from .knowledge import Knowledge
from .posterior import TINY
from .problem import Answer, Problem, retries_at_bad_end
from .proposals import propose

__all__ = ["Answer", "Problem", "Search", "retries_at_bad_end"]

_NEGLIGIBLE_SHARE = 0.01  # a first run that would rule out less of the posterior than this is not worth waiting for
_CONFIRMING_RUNS = 3  # about as many as follow the halving, where a result may be luck


class Search(Knowledge):
    """What to conclude from a list of observations, and what to probe next. Make a new one when the list changes."""

    @cached_property
    def _decision(self) -> Decision:
        return decide(self)

    def answer(self) -> Answer | None:
        """Return the answer, or None if it takes more probes."""
        if isinstance(self._decision, Answer):
            return self._decision
        return None

    def early_range(self) -> Answer | None:
        """Return the range that will be left if all between its edges is untestable too, once those are known."""
        is_only_trying_the_rest = self._decision == [] and bool(self.untestable)
        return range_within_edges(self) if is_only_trying_the_rest else None

    def propose(self, number: int = 1, running: Sequence[int] = (), costs: Costs | None = None) -> list[int]:
        """Return up to `number` more probes. The list is empty, with none running, when no probe can tell any more."""
        if isinstance(self._decision, Answer):
            return []
        return propose(self, self._decision, number, running, costs or Costs())

    def best_so_far(self) -> Answer:
        """
        Return the candidates that are left, to show progress.

        While no run contradicts another, these are the ones that plain halving leaves, so their number only falls.
        """
        consistent = np.flatnonzero(self.consistent()).tolist()
        return self._inconclusive(consistent or self.likely())

    def give_up(self) -> Answer:
        """Return the answer of a search that must stop now. It allows for flakes that have not shown yet."""
        return self._inconclusive(self.likely())

    def _inconclusive(self, nodes: list[int]) -> Answer:
        chance = float(self.unguided.culprit[nodes].sum())
        return Answer("inconclusive", tuple(nodes), min(1.0, chance))

    def still_matters(self, node: int) -> bool:
        """Return whether a probe that is running can still change the answer."""
        if isinstance(self._decision, Answer):
            return False
        required = self._decision
        if node in required or node in self.problem.ends:
            return True

        if self.problem.deterministic:
            return ROUNDING < self._share_contained_in(node) < 1 - ROUNDING
        # Where results are in doubt, any run adds to what is known of the rates.
        if required or self.has_seen_a_flake or node in self.tested:
            return True
        return _NEGLIGIBLE_SHARE < self._share_contained_in(node) < 1 - _NEGLIGIBLE_SHARE

    def _share_contained_in(self, node: int) -> float:
        """Return the chance that a node contains the culprit, if there is one."""
        weights = self.posterior.culprit
        contained = float(weights @ self.graph.ancestors(node))
        return contained / max(float(weights.sum()), TINY)

    def probes_left(self) -> float:
        """Return roughly how many more probes it takes, for the estimate of the time."""
        culprit = self.posterior.culprit
        weights = culprit[culprit > 0]
        halvings = float(-(weights * np.log2(weights)).sum())
        if self.problem.deterministic:
            return halvings
        # The rarer the failure is, the more runs each halving takes.
        failure_rate = float(culprit @ self.posterior.bad_rate) or 1.0
        return float((halvings + _CONFIRMING_RUNS) / max(failure_rate, 0.1) ** 1.5)
