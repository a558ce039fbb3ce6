"""The search for the candidate at which a failure begins, or ends."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from matrix_bisect.model.probe import Judgement
from matrix_bisect.model.results import RunStatus

from .choice import Choice, Costs, chance_testable
from .graph import Graph, Mask
from .posterior import Counts, Posterior, infer, steady

_RAREST = 0.17  # the bad end is retried until a failure this rare would have shown
_PATIENCE = 32  # untestable probes in a row, after which a stretch counts as untestable throughout
_FLAKIEST = 2 / 3  # the good end is retried until one that fails this often would have passed

# The prior is not the truth about anyone's project. So an answer must still reach the confidence that was asked for
# if the prior has underrated all its rivals by this factor.
_MARGIN = 2
# "No culprit" needs a wider margin, which narrows to the usual one at this many runs. A clear culprit can hide behind
# a short streak of luck. Only a faint one hides behind a long one, and ruling those out would outlast any budget.
_LONG_SEARCH = 750


@dataclass(frozen=True)
class Answer:
    status: RunStatus
    nodes: tuple[int, ...] = ()  # the culprit, or all that could be it
    confidence: float = 0.0
    previous: int | None = None
    failure_rate: float | None = None


@dataclass(frozen=True)
class Problem:
    """
    The newest node is one end, and `old` the other. `before` are nodes that come before the range
    (where branches forked): they can be probed, but cannot be the culprit.
    """

    graph: Graph
    old: int = 0
    before: Collection[int] = field(default_factory=frozenset)
    fix: bool = False  # the old end is the one that fails
    deterministic: bool = False
    confidence: float = 0.99

    @property
    def new(self) -> int:
        return self.graph.size - 1

    @property
    def good(self) -> int:
        return self.new if self.fix else self.old

    @property
    def bad(self) -> int:
        return self.old if self.fix else self.new


def retries_at_bad_end(confidence: float, deterministic: bool) -> int:
    """Return how often the bad end must pass before the failure counts as not reproduced."""
    if deterministic:
        return 1
    return _runs_to_rule_out(1 - _RAREST, confidence)


def _runs_to_rule_out(luck: float, confidence: float) -> int:
    """Return how long a streak must be to be more than luck, if each step of it has the chance `luck`."""
    return max(2, math.ceil(math.log(1 - confidence) / math.log(luck)))


class Search:
    """What a list of observations implies. Make a new one when the list changes."""

    def __init__(self, problem: Problem, observations: Iterable[tuple[int, Judgement]]) -> None:
        self.problem = problem
        self.graph = problem.graph
        self.observations = list(observations)
        self.fails = Counter(node for node, seen in self.observations if seen == "bad")
        self.passes = Counter(node for node, seen in self.observations if seen == "good")
        # Seen in the state of the old end, and of the new one.
        self.as_old, self.as_new = (self.fails, self.passes) if problem.fix else (self.passes, self.fails)
        self.tested = self.fails.keys() | self.passes.keys()
        tries = Counter(node for node, seen in self.observations if seen == "untestable")
        self.untestable = {node for node, times in tries.items() if times > 3 * (self.fails[node] + self.passes[node])}
        self.possible = np.ones(self.graph.size, dtype=np.bool_)
        self.possible[[problem.old, *problem.before]] = False
        self.doubtful: list[int] = []
        self.behind = np.zeros(self.graph.size, dtype=np.bool_)  # where results no longer count
        self.superseded = self._superseded()
        # A node before the range says nothing about any candidate. One that misbehaves shows up as a predecessor.
        self.counted = self.tested - self.superseded - set(problem.before)
        self._bad_side_fails = self._on_bad_side(self.fails)
        self._bad_side_passes = self._on_bad_side(self.passes)
        self.posterior = self._infer()

    @property
    def _seen_flaky(self) -> bool:
        """Whether any node has both passed and failed."""
        return bool(self.fails.keys() & self.passes.keys())

    @property
    def _runs_to_be_steady(self) -> int:
        """How often each of two nodes must repeat its result before their difference is more than luck."""
        if self.problem.deterministic:
            return 1
        # At one rate for both, a failure here and a pass there have a chance of at most 1/2 * 1/2.
        return _runs_to_rule_out(1 / 4, self.problem.confidence)

    def _superseded(self) -> set[int]:
        """
        Broken, fixed and broken again: once a node is steadily back in the old state, what came before
        it no longer explains the new end.
        """
        if not self.problem.deterministic and self._seen_flaky:
            return set()
        needed = self._runs_to_be_steady
        superseded: set[int] = set()
        for later in sorted(self.as_old.keys() - self.as_new.keys() - {self.problem.new}, reverse=True):
            ancestors = self.graph.ancestors(later)
            earlier = [node for node in self.as_new if ancestors[node] and node not in superseded]
            if not earlier or self.problem.old in earlier:
                continue
            witness = max(earlier, key=self.as_new.__getitem__)
            if min(self.as_new[witness], self.as_old[later]) >= needed:
                superseded.update(node for node in self.tested if ancestors[node] and node != later)
                self.possible &= ~ancestors
                self.behind |= ancestors & (np.arange(self.graph.size) != later)
            elif not self.doubtful:
                self.doubtful = [later if self.as_old[later] < needed else witness]
        return superseded

    def _infer(self) -> Posterior:
        if self.problem.deterministic:
            return steady(self._consistent().astype(np.float64))
        bad_side = (self._bad_side_fails, self._bad_side_passes)
        return infer(self.possible.astype(np.float64), bad_side, self._total(self.fails), self._total(self.passes))

    def _consistent(self) -> Mask:
        """Return the candidates that explain every run with no flake at all."""
        has_every_failure = self._bad_side_fails == self._total(self.fails)
        return np.asarray(self.possible & has_every_failure & (self._bad_side_passes == 0))

    def _total(self, runs: Counter[int]) -> int:
        return sum(times for node, times in runs.items() if node in self.counted)

    def _on_bad_side(self, runs: Counter[int]) -> Counts:
        """Return, for each node, how many of these runs were on the bad side if that node is the culprit."""
        counted = {node: times for node, times in runs.items() if node in self.counted}
        after = self.graph.descendant_totals(counted)
        if self.problem.fix:
            return sum(counted.values()) - after
        return after

    def likely(self) -> list[int]:
        """Return the fewest nodes that hold the culprit, if there is one, with the confidence asked for."""
        weights = self.posterior.culprit
        if self.problem.deterministic or not weights.any():
            return np.flatnonzero(weights).tolist()
        ranked = np.sort(weights)[::-1]
        last = np.searchsorted(np.cumsum(ranked), self.problem.confidence * weights.sum())
        least = ranked[min(last, len(ranked) - 1)]
        return np.flatnonzero(self.possible & (weights >= least * 0.999)).tolist()

    @cached_property
    def _leaders(self) -> Mask:
        """The likeliest culprit, and those that no probe so far tells from it."""
        best = int(np.argmax(self.posterior.culprit))
        # A probe votes for the nodes that it contains if `best` is one of them, and against them if not.
        # Only a node that is on the same side of every probe gets as many votes as `best`.
        ballots = {node: 1 if self.graph.ancestors(node)[best] else -1 for node in self.tested - self.superseded}
        votes = self.graph.descendant_totals(ballots)
        return np.asarray(self.possible & (votes == votes[best]))

    @cached_property
    def _verdict(self) -> Answer | list[int]:
        """The answer, or the probes that must come before one; an empty list leaves the choice free."""
        if about_ends := self._check_ends():
            return about_ends
        post = self.posterior
        if self.passes and self._is_sure_of_no_culprit():
            return Answer("no-culprit", confidence=post.no_culprit, failure_rate=post.even_rate)
        if not post.culprit.any():
            return Answer("no-culprit")
        if self.doubtful:
            return self.doubtful
        if not self._is_sure() and self._worth_more():
            return []
        return self._settle(np.flatnonzero(self._leaders).tolist(), self._chance_of_leaders())

    def _check_ends(self) -> Answer | list[int]:
        """Return what is wrong with the ends, or the ends to run. The list is empty once both behave as claimed."""
        problem = self.problem
        enough = retries_at_bad_end(problem.confidence, problem.deterministic)
        if problem.bad in self.untestable or (not self.fails[problem.bad] and self.passes[problem.bad] >= enough):
            return Answer("not-reproduced")
        if unseen := [end for end in (problem.good, problem.bad) if end not in self.tested | self.untestable]:
            return unseen
        if not self.fails[problem.bad]:
            return [problem.bad]
        if self.fails[problem.good] and not self.passes[problem.good]:
            return self._check_failing_good_end()
        return []

    def _check_failing_good_end(self) -> Answer | list[int]:
        """Decide about a good end that has only failed so far, which a flaky one may do for a while."""
        problem, no_culprit = self.problem, self.posterior.no_culprit
        if problem.deterministic:
            return Answer("good-end-fails", confidence=1.0)
        if self.fails[problem.good] >= _runs_to_rule_out(_FLAKIEST, problem.confidence):
            return Answer("good-end-fails", confidence=no_culprit)
        if not self.passes and self._is_enough(no_culprit, _MARGIN):
            return Answer("good-end-fails", confidence=no_culprit)
        return [problem.good]

    def _is_enough(self, chance: float, margin: float) -> bool:
        """Return whether an answer with this chance is sure enough, even with its rivals multiplied by `margin`."""
        rivals = (1 - chance) * margin
        return chance >= self.problem.confidence * (chance + rivals) - 1e-9

    def _chance_of_leaders(self) -> float:
        return min(1.0, float(self.posterior.culprit[self._leaders].sum()))

    def _is_sure(self) -> bool:
        return self._is_enough(self._chance_of_leaders(), _MARGIN)

    def _is_sure_of_no_culprit(self) -> bool:
        runs = self.fails.total() + self.passes.total()
        margin = _MARGIN * max(1.0, _LONG_SEARCH / runs)
        return self._is_enough(self.posterior.no_culprit, margin)

    def _worth_more(self) -> bool:
        """With the good end untestable and no pass anywhere, repeating failures teaches nothing."""
        return bool(self.passes) or self.problem.good not in self.untestable or not self._leaders.any()

    def _settle(self, nodes: list[int], confidence: float) -> Answer | list[int]:
        """Return the answer for the nodes that hold the culprit, or the probes that its boundary still needs."""
        rate = self._rate_on_bad_side(nodes[0])
        if len(nodes) > 1:
            if self._untried(nodes) and not self._stuck():
                return []
            return Answer("range", tuple(nodes), confidence, failure_rate=rate)
        culprit, parents = nodes[0], self.graph.parents[nodes[0]]
        if untried := self._untried([culprit, *parents]):
            return untried
        contrary = [parent for parent in parents if self.as_new[parent] and not self.as_old[parent]]
        if again := [parent for parent in contrary if self._may_be_luck(parent)]:
            return again
        # The order of the parents decides, and never the order or the number of the runs.
        previous = next((parent for parent in parents if self.as_old[parent]), None)
        if previous is None or contrary or culprit in self.untestable:
            # Only inference puts the change here, and in a history that was fixed once, inference errs.
            unsure = [parent for parent in parents if not self.as_old[parent]]
            return Answer("range", (*unsure, culprit), confidence, failure_rate=rate)
        failing = previous if self.problem.fix else culprit
        if self.fails[failing] < self._failures_needed(failing):
            return [failing]
        return Answer("found", (culprit,), confidence, previous, rate)

    def _rate_on_bad_side(self, culprit: int) -> float:
        """Return the share of the runs on the bad side of this culprit that failed."""
        failed = int(self._bad_side_fails[culprit])
        passed = int(self._bad_side_passes[culprit])
        return failed / max(1, failed + passed)

    def _untried(self, nodes: Iterable[int]) -> list[int]:
        return [node for node in nodes if node not in self.tested and node not in self.untestable]

    def _may_be_luck(self, parent: int) -> bool:
        """Return whether a parent that has only been seen in the new state deserves another run."""
        if parent in self.untestable:
            return False
        if self._seen_flaky and not self.problem.deterministic:
            return self.as_new[parent] < retries_at_bad_end(self.problem.confidence, deterministic=False)
        return self.as_new[parent] < self._runs_to_be_steady

    def _failures_needed(self, node: int) -> int:
        """Return how often the failing side of the boundary must itself be seen to fail, whatever the model says."""
        if self.problem.deterministic:
            return 1
        if self.passes[node]:
            return 3
        return 2

    def _stuck(self) -> bool:
        recent = [seen for _, seen in self.observations[-_PATIENCE:]]
        return recent == ["untestable"] * _PATIENCE

    def answer(self) -> Answer | None:
        """Return the answer, or None if it takes more probes."""
        if isinstance(self._verdict, Answer):
            return self._verdict
        return None

    def best_so_far(self) -> Answer:
        """
        Return the candidates that are left, to show progress.

        While no run contradicts another, these are the ones that plain halving leaves, so their number only falls.
        """
        return self._inconclusive(np.flatnonzero(self._consistent()).tolist() or self.likely())

    def give_up(self) -> Answer:
        """Return the answer of a search that must stop now. It allows for flakes that have not shown yet."""
        return self._inconclusive(self.likely())

    def _inconclusive(self, nodes: list[int]) -> Answer:
        return Answer("inconclusive", tuple(nodes), min(1.0, float(self.posterior.culprit[nodes].sum())))

    def propose(self, number: int = 1, running: Sequence[int] = (), costs: Costs | None = None) -> list[int]:
        """Return up to `number` more probes. The list is empty, with none running, when no probe can tell any more."""
        required = self._verdict
        if isinstance(required, Answer):
            return []
        chosen = [node for node in required if node not in running][:number]
        starting = bool(self._untried([self.problem.good, self.problem.bad]))
        if len(chosen) == number or (required and not starting):
            return chosen
        choice = self._choice(costs or Costs())
        if number > 1 or running:
            inside = [node for node in running if not starting or node not in required]
            repeats = not (self.problem.deterministic or starting or self._is_sure())
            # Equal parts of the posterior may all miss the one probe that would settle it.
            if repeats and (best := choice.best()) is not None and best not in running:
                chosen.append(best)
                inside.append(best)
            chosen += choice.spread(number - len(chosen), inside, repeats)
        if chosen or running:
            return chosen
        return self._single_probe(choice)

    def _choice(self, costs: Costs) -> Choice:
        """Return the choice among the probes that can still tell something."""
        visited = np.zeros(self.graph.size, dtype=np.bool_)
        visited[list(self.tested)] = True
        testable = chance_testable(self.graph.size, list(self.untestable), list(self.tested))
        testable[list(self.problem.before)] = 0.0
        testable[self.behind] = 0.0
        if self.problem.deterministic:
            testable[visited] = 0.0
        elif self._is_sure():  # all that is left is to tell the leaders apart
            testable[visited | ~self._leaders] = 0.0
        return Choice(self.graph, self.posterior, self.problem.fix, testable, visited, costs)

    def _single_probe(self, choice: Choice) -> list[int]:
        """Return the best probe, or a new candidate where the best one would teach nothing."""
        if (node := self._pass_to_repeat()) is not None and choice.testable[node]:
            return [node]
        best = choice.best()
        repeats_a_sure_failure = not self.passes and best in self.tested
        if best is None or repeats_a_sure_failure:
            untried = np.flatnonzero(self._leaders & ~choice.visited & (choice.testable > 0)).tolist()
            if untried:
                return [untried[len(untried) // 2]]
        if best is None:
            return []
        return [best]

    def _pass_to_repeat(self) -> int | None:
        """
        Return the node that has just passed for the second time, unless its two passes came in a row.

        Some failures come on every other run, as when a run leaves a file that the next one trips over. A search that
        takes the two sides of a boundary in turns can fall in step with them, and never see one side fail.
        """
        if len(self.observations) < 2:
            return None
        (earlier, _), (node, seen) = self.observations[-2:]
        if seen == "good" and self.passes[node] == 2 and not self.fails[node] and earlier != node:
            return node
        return None

    def still_matters(self, node: int) -> bool:
        """Whether a probe that is running can still change the answer."""
        verdict = self._verdict
        if isinstance(verdict, Answer):
            return False
        if node in verdict or node in (self.problem.good, self.problem.bad):
            return True
        if not self.problem.deterministic and (verdict or self._seen_flaky):
            return True
        weights = self.posterior.culprit
        share = float(weights @ self.graph.ancestors(node)) / max(float(weights.sum()), 1e-300)
        if self.problem.deterministic:
            return 1e-9 < share < 1 - 1e-9
        return node in self.tested or 0.01 < share < 0.99

    def probes_left(self) -> float:
        """A rough count, for the estimate of the time."""
        weights = self.posterior.culprit[self.posterior.culprit > 0]
        bits = float(-(weights * np.log2(weights)).sum())
        rate = float(self.posterior.culprit @ self.posterior.bad_rate) or 1.0
        return bits if self.problem.deterministic else (bits + 3) / max(rate, 0.1) ** 1.5
