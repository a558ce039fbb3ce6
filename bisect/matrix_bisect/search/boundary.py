"""The search for the candidate at which a failure begins, or ends."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from matrix_bisect.model.probe import Judgement
from matrix_bisect.model.results import RunStatus

from .choice import Choice, Costs, chance_testable
from .graph import Graph, Mask
from .posterior import Posterior, infer, steady

_RAREST = 0.17  # the bad end is retried until a failure this rare would have shown
_PATIENCE = 32  # untestable probes in a row, after which a stretch counts as untestable throughout
_SIGHTINGS = 12  # failures before "as often on both sides" is said: a noisy good side looks like it at first
_SETTLED = 3  # runs on each side that tell "fixed in between" from a lucky pass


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
    return 1 if deterministic else max(2, math.ceil(math.log(1 - confidence) / math.log(1 - _RAREST)))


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
        self.posterior = self._infer()

    def _superseded(self) -> set[int]:
        """
        Broken, fixed and broken again: once a node is steadily back in the old state, what came before
        it no longer explains the new end.
        """
        if not self.problem.deterministic and self.fails.keys() & self.passes.keys():
            return set()
        needed = 1 if self.problem.deterministic else _SETTLED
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
        size = self.graph.size
        fails, passes = np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int64)
        counted = self.tested - self.superseded
        if self.problem.deterministic:
            counted -= set(self.problem.before)  # one that misbehaves shows up as a predecessor
        for node in counted:
            side = self.graph.ancestors(node) != self.problem.fix
            if self.fails[node]:
                fails += side * self.fails[node]
            if self.passes[node]:
                passes += side * self.passes[node]
        failed, passed = (sum(seen[node] for node in counted) for seen in (self.fails, self.passes))
        if self.problem.deterministic:
            return steady((self.possible & (fails == failed) & (passes == 0)).astype(np.float64))
        return infer(self.possible.astype(np.float64), (fails, passes), failed, passed)

    def likely(self) -> list[int]:
        """The fewest nodes that hold the culprit with the confidence asked for."""
        weights = self.posterior.culprit
        if self.problem.deterministic or not weights.any():
            return np.flatnonzero(weights).tolist()
        ranked = np.sort(weights)[::-1]
        last = np.searchsorted(np.cumsum(ranked), self.problem.confidence * weights.sum())
        least = ranked[min(last, len(ranked) - 1)]
        return np.flatnonzero(self.possible & (weights >= least * 0.999)).tolist()

    def _leaders(self) -> Mask:
        """The likeliest culprit, and those that no probe so far tells from it."""
        best = int(np.argmax(self.posterior.culprit))
        same = self.possible.copy()
        for node in self.tested - self.superseded:
            ancestors = self.graph.ancestors(node)
            same &= ancestors == ancestors[best]
        return same

    def _verdict(self) -> Answer | list[int]:
        """The answer, or the probes that must come before one; an empty list leaves the choice free."""
        problem, post = self.problem, self.posterior
        enough = retries_at_bad_end(problem.confidence, problem.deterministic)
        if problem.bad in self.untestable or (not self.fails[problem.bad] and self.passes[problem.bad] >= enough):
            return Answer("not-reproduced")
        if unseen := [end for end in (problem.good, problem.bad) if end not in self.tested | self.untestable]:
            return unseen
        if not self.fails[problem.bad]:
            return [problem.bad]
        if self.fails[problem.good] and not self.passes[problem.good]:
            # A failure that comes four times in five must not pass for one that always does.
            if problem.deterministic or self.fails[problem.good] >= 12:
                return Answer("good-end-fails", confidence=1.0 if problem.deterministic else post.no_culprit)
            if not self.passes and self.fails[problem.good] >= 6 and self.fails[problem.bad] >= 4:
                return Answer("good-end-fails", confidence=post.no_culprit)
            balance = not self.passes and self.fails[problem.bad] < min(4, self.fails[problem.good])
            return [problem.bad if balance else problem.good]
        if post.no_culprit >= problem.confidence and self.passes and self.fails.total() >= _SIGHTINGS:
            return Answer("no-culprit", confidence=post.no_culprit, failure_rate=post.even_rate)
        if not post.culprit.any():
            return Answer("no-culprit")
        if self.doubtful:
            return self.doubtful
        leaders = self._leaders()
        if not self._is_sure(leaders) and self._worth_more(leaders):
            return []
        return self._settle(np.flatnonzero(leaders).tolist(), min(1.0, float(post.culprit[leaders].sum())))

    def _is_sure(self, leaders: Mask) -> bool:
        return float(self.posterior.culprit[leaders].sum()) >= self.problem.confidence - 1e-9

    def _worth_more(self, leaders: Mask) -> bool:
        """With the good end untestable and no pass anywhere, repeating failures teaches nothing."""
        return bool(self.passes) or self.problem.good not in self.untestable or not leaders.any()

    def _settle(self, nodes: list[int], confidence: float) -> Answer | list[int]:
        counted = self.tested - self.superseded
        bad_side = [node for node in counted if self.graph.ancestors(node)[nodes[0]] != self.problem.fix]
        failed = sum(self.fails[node] for node in bad_side)
        rate = failed / max(1, failed + sum(self.passes[node] for node in bad_side))
        if len(nodes) > 1:
            untried = [node for node in nodes if node not in self.tested and node not in self.untestable]
            if untried and not self._stuck():
                return []
            return Answer("range", tuple(nodes), confidence, failure_rate=rate)
        culprit, parents = nodes[0], self.graph.parents[nodes[0]]
        previous = next((parent for parent in parents if self.as_old[parent]), None)
        contrary = [parent for parent in parents if self.as_new[parent] and not self.as_old[parent]]
        untried = [n for n in (culprit, *parents) if n not in self.tested and n not in self.untestable]
        if untried:
            return untried
        if previous is None or contrary or culprit in self.untestable:
            # Only inference puts the change here, and in a history that was fixed once, inference errs.
            unsure = [parent for parent in parents if not self.as_old[parent]]
            return Answer("range", (*unsure, culprit), confidence, failure_rate=rate)
        failing = previous if self.problem.fix else culprit
        # A failure that is seen again at the boundary is far less likely to be one that happens anywhere.
        if self.fails[failing] < (1 if self.problem.deterministic else 3 if self.passes[failing] else 2):
            return [failing]
        return Answer("found", (culprit,), confidence, previous, rate)

    def _stuck(self) -> bool:
        recent = [seen for _, seen in self.observations[-_PATIENCE:]]
        return recent == ["untestable"] * _PATIENCE

    def answer(self) -> Answer | None:
        verdict = self._verdict()
        return verdict if isinstance(verdict, Answer) else None

    def best_so_far(self) -> Answer:
        nodes = self.likely()
        return Answer("inconclusive", tuple(nodes), min(1.0, float(self.posterior.culprit[nodes].sum())))

    def propose(self, number: int = 1, running: Sequence[int] = (), costs: Costs | None = None) -> list[int]:
        """Up to `number` more probes. Empty, with none running, when no probe can tell any more."""
        verdict = self._verdict()
        if isinstance(verdict, Answer):
            return []
        chosen = [node for node in verdict if node not in running][:number]
        starting = not {self.problem.good, self.problem.bad} <= self.tested | self.untestable
        if len(chosen) == number or (verdict and not starting):
            return chosen
        visited = np.zeros(self.graph.size, dtype=np.bool_)
        visited[list(self.tested)] = True
        testable = chance_testable(self.graph.size, list(self.untestable), list(self.tested))
        testable[list(self.problem.before)] = 0.0
        testable[self.behind] = 0.0
        leaders = self._leaders()
        sure = self._is_sure(leaders)
        if self.problem.deterministic or sure:  # then only a candidate that is new can tell more
            testable[visited if self.problem.deterministic else visited | ~leaders] = 0.0
        choice = Choice(self.graph, self.posterior, self.problem.fix, testable, visited, costs or Costs())
        if number > 1 or running:
            inside = [node for node in running if not starting or node not in verdict]
            repeats = not (self.problem.deterministic or starting or sure)
            # Equal parts of the posterior may all miss the one probe that would settle it.
            if repeats and (best := choice.best()) is not None and best not in running:
                chosen.append(best)
                inside.append(best)
            chosen += choice.spread(number - len(chosen), inside, repeats)
        if not chosen and not running:
            best = choice.best()
            untried = np.flatnonzero(leaders & ~visited & (testable > 0)).tolist()
            if best is None or (self.tested == self.fails.keys() - self.passes.keys() and best in self.tested):
                best = untried[len(untried) // 2] if untried else best
            chosen = [] if best is None else [best]
        return chosen

    def still_matters(self, node: int) -> bool:
        """Whether a probe that is running can still change the answer."""
        verdict = self._verdict()
        if isinstance(verdict, Answer):
            return False
        if node in verdict or node in (self.problem.good, self.problem.bad):
            return True
        if not self.problem.deterministic and (verdict or self.fails.keys() & self.passes.keys()):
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
