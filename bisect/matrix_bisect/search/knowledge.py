"""What a list of observations says about where the culprit is."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from matrix_bisect.model.probe import Judgement

from .graph import Mask
from .posterior import Counts, Posterior, infer, steady
from .prior import guided
from .problem import Problem

# The prior is not the truth about anyone's project. So an answer must still reach the confidence that was asked for
# if the prior has underrated all its rivals by this factor.
_MARGIN = 2
# "No culprit" needs a wider margin, which narrows to the usual one at this many runs. A clear culprit can hide behind
# a short streak of luck. Only a faint one hides behind a long one, and ruling those out would outlast any budget.
_LONG_SEARCH = 750
# A node that has been judged still counts as untestable if more than this many tries came to nothing for each result.
_WASTED_TRIES = 3
_NEARLY_EQUAL = 0.999  # rounding must not part two nodes that are equally likely


class Knowledge:
    """The results at each node, and how likely they make each node to be the culprit."""

    def __init__(self, problem: Problem, observations: Iterable[tuple[int, Judgement]]) -> None:
        self.problem = problem
        self.graph = problem.graph
        self.observations = list(observations)

        self.fails = self._count("bad")
        self.passes = self._count("good")
        self.untestable = self._find_untestable()
        for node in self.untestable:  # its rare results cannot be checked, as it will not be run again
            del self.fails[node], self.passes[node]
        self.tested = self.fails.keys() | self.passes.keys()
        # How often each node was seen in the state of the old end, and in that of the new end.
        if problem.fix:
            self.as_old, self.as_new = self.fails, self.passes
        else:
            self.as_old, self.as_new = self.passes, self.fails

        self.possible = ~self.graph.mask([problem.old, *problem.before])  # the nodes that may be the culprit
        self.outdated = self.graph.mask([])  # the nodes that can tell nothing about the cause that is searched for
        self.superseded: set[int] = set()  # tested nodes whose results are another cause's, and do not count
        self.to_repeat: int | None = None  # the node whose next run tells whether there was such a return
        self._set_aside_what_was_undone()

        self._count_sides()
        if self._set_aside_other_branches():
            self._count_sides()
        self.unguided = self._infer()  # as if every candidate had been as likely as any other
        self.posterior = self._guide()

    def _count(self, wanted: Judgement) -> Counter[int]:
        return Counter(node for node, judgement in self.observations if judgement == wanted)

    def _find_untestable(self) -> set[int]:
        untestable = set()
        for node, wasted in self._count("untestable").items():
            results = self.fails[node] + self.passes[node]
            if wasted > _WASTED_TRIES * results:
                untestable.add(node)
        return untestable

    @property
    def has_seen_a_flake(self) -> bool:
        """Whether any node has both passed and failed."""
        return bool(self.fails.keys() & self.passes.keys())

    def untried(self, nodes: Iterable[int]) -> list[int]:
        """Return those of the nodes that have not been probed."""
        return [node for node in nodes if node not in self.tested and node not in self.untestable]

    def _set_aside_what_was_undone(self) -> None:
        """
        Allow for a history that was broken, fixed and broken again.

        Once a node is steadily back in the old state, what came before it no longer explains the new end.
        """
        problem = self.problem
        if self.has_seen_a_flake and not problem.deterministic:
            return  # luck explains such a return as well
        only_seen_as_old = self.as_old.keys() - self.as_new.keys() - {problem.new}
        for later in sorted(only_seen_as_old, reverse=True):
            witness = self._best_witness_before(later)
            if witness is None:
                continue
            is_later_steady = self.as_old[later] >= problem.runs_to_be_steady
            is_witness_steady = self.as_new[witness] >= problem.runs_to_be_steady
            if is_later_steady and is_witness_steady:
                self._set_aside_ancestors(later)
            elif self.to_repeat is None:
                self.to_repeat = witness if is_later_steady else later

    def _best_witness_before(self, later: int) -> int | None:
        """Return the ancestor that was most often seen in the new state, if there is one."""
        ancestors = self.graph.ancestors(later)
        witnesses = [node for node in self.as_new if ancestors[node] and node not in self.superseded]
        if not witnesses or self.problem.old in witnesses:  # an old end in the new state is judged with the ends
            return None
        return max(witnesses, key=lambda node: self.as_new[node])

    def _set_aside_ancestors(self, later: int) -> None:
        ancestors = self.graph.ancestors(later)
        earlier = ancestors & ~self.graph.mask([later])
        self.possible &= ~ancestors
        self.outdated |= earlier
        self.superseded.update(node for node in self.tested if earlier[node])

    def _set_aside_other_branches(self) -> bool:
        """
        Allow for two causes on two branches. Return whether any node was set aside.

        Where two nodes are steadily in the new state and no candidate explains both, the first is searched for.
        """
        problem, ancestors = self.problem, self.graph.ancestors
        if (self.has_seen_a_flake and not problem.deterministic) or self.consistent().any():
            return False
        uncleared = self.possible.copy()
        for node in self._counted.intersection(self.as_old):
            uncleared &= ~ancestors(node)
        changed = [node for node in sorted(self._counted - self.as_old.keys()) if (uncleared & ancestors(node)).any()]

        known = len(self.superseded)
        for first, other in itertools.combinations(changed, 2):
            if (
                not self.superseded.isdisjoint((first, other))
                or (uncleared & ancestors(first) & ancestors(other)).any()
            ):
                continue
            unsteady = [node for node in (first, other) if self.as_new[node] < problem.runs_to_be_steady]
            if not unsteady:
                self.superseded.add(other)
                self.possible &= ancestors(first)
                self.outdated |= ~ancestors(first)
            elif self.to_repeat is None:
                self.to_repeat = unsteady[0]
        return len(self.superseded) > known

    def _count_sides(self) -> None:
        # A node before the range says nothing about any candidate. One that misbehaves shows up as a predecessor.
        self._counted = self.tested - self.superseded - set(self.problem.before)
        self._bad_side_fails = self._on_bad_side(self.fails)
        self._bad_side_passes = self._on_bad_side(self.passes)

    def _total(self, runs: Counter[int]) -> int:
        return sum(runs[node] for node in self._counted)

    def _on_bad_side(self, runs: Counter[int]) -> Counts:
        """Return, for each node, how many of these runs were on the bad side if that node is the culprit."""
        counted = {node: times for node, times in runs.items() if node in self._counted}
        after = self.graph.descendant_totals(counted)
        if self.problem.fix:
            return self._total(runs) - after
        return after

    def _infer(self) -> Posterior:
        if self.problem.deterministic:
            return steady(self.consistent().astype(np.float64))
        prior = self.possible.astype(np.float64)
        bad_side = (self._bad_side_fails, self._bad_side_passes)
        return infer(prior, bad_side, self._total(self.fails), self._total(self.passes), self.problem.earlier)

    def _guide(self) -> Posterior:
        if self.problem.prior is None or not self.possible.any():
            return self.unguided
        # Nodes with the same runs on their bad side explain the results equally well.
        stretches = self._bad_side_fails * (self._total(self.passes) + 1) + self._bad_side_passes
        return guided(self.unguided, self.problem.prior, self.possible, stretches)

    def consistent(self) -> Mask:
        """Return the candidates that explain every run with no flake at all."""
        has_every_failure = self._bad_side_fails == self._total(self.fails)
        has_no_pass = self._bad_side_passes == 0
        return np.asarray(self.possible & has_every_failure & has_no_pass)

    def likely(self) -> list[int]:
        """Return the fewest nodes that hold the culprit, if there is one, with the confidence asked for."""
        weights = self.unguided.culprit
        if self.problem.deterministic or not weights.any():
            return np.flatnonzero(weights).tolist()
        ranked = np.sort(weights)[::-1]
        needed = self.problem.confidence * weights.sum()
        last = np.searchsorted(np.cumsum(ranked), needed)
        least = ranked[min(last, len(ranked) - 1)]
        is_likely = weights >= least * _NEARLY_EQUAL
        return np.flatnonzero(self.possible & is_likely).tolist()

    @cached_property
    def leaders(self) -> Mask:
        """The likeliest culprit, and those that no probe so far tells from it."""
        best = self.posterior.likeliest
        # A probe votes for the nodes that it contains if `best` is one of them, and against them if not.
        # Only a node that is on the same side of every probe gets as many votes as `best`.
        ballots = {}
        for node in self.tested - self.superseded:
            contains_best = self.graph.ancestors(node)[best]
            ballots[node] = 1 if contains_best else -1
        votes = self.graph.descendant_totals(ballots)
        return np.asarray(self.possible & (votes == votes[best]))

    def chance_of(self, nodes: Mask | list[int]) -> float:
        """Return the probability that one of these nodes is the culprit."""
        chance = min(1.0, float(self.posterior.culprit[nodes].sum()))
        if self.problem.prior is None or self.consistent().any():
            return chance
        # A flaky test that is run for long enough at one suspect will look guilty there by luck.
        return min(chance, float(self.unguided.culprit[nodes].sum()))

    def runs_on_bad_side(self, culprit: int) -> tuple[int, int]:
        """Return how many runs on the bad side of this culprit failed, and how many passed."""
        return int(self._bad_side_fails[culprit]), int(self._bad_side_passes[culprit])

    def rate_on_bad_side(self, culprit: int) -> float:
        """Return the share of the runs on the bad side of this culprit that failed."""
        failed, passed = self.runs_on_bad_side(culprit)
        return failed / max(1, failed + passed)

    def is_enough(self, chance: float, margin: float = _MARGIN) -> bool:
        """Return whether an answer with this chance is sure enough, even with its rivals multiplied by `margin`."""
        rivals = (1 - chance) * margin
        return chance >= self.problem.confidence * (chance + rivals) - 1e-9

    def is_sure_of_leaders(self) -> bool:
        """Return whether the culprit is among the leaders, with the confidence asked for."""
        return self.is_enough(self.chance_of(self.leaders))

    def is_sure_of_no_culprit(self) -> bool:
        """Return whether the failure is as common everywhere, with the confidence asked for."""
        if not self.passes:
            return False  # a test that always fails is the good end's fault, and is reported so
        runs = self.fails.total() + self.passes.total()
        margin = _MARGIN * max(1.0, _LONG_SEARCH / runs)
        return self.is_enough(self.unguided.no_culprit, margin)
