"""Which probes are worth the most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .graph import Graph, Mask
from .posterior import Floats, Posterior, entropy

_SHORTLIST = 6


@dataclass(frozen=True)
class Costs:
    """Seconds for a probe that passes, one that fails, and a first visit to a candidate."""

    good: float = 1.0
    bad: float = 1.0
    build: float = 0.0

    def smoothed(self) -> Costs:
        """Differences within timing noise would only make the search lopsided."""
        low, high = sorted((self.good, self.bad))
        good, bad = (self.good, self.bad) if high > 3 * low and high > low + 0.5 else (high, high)
        build = self.build if self.build > max(2.0, min(good, bad)) else 0.0
        return Costs(max(good, 0.02), max(bad, 0.02), build)


@dataclass(frozen=True)
class Choice:
    graph: Graph
    posterior: Posterior
    fix: bool
    testable: Floats  # the chance, for each node, that probing it tells anything
    visited: Mask
    costs: Costs

    def best(self) -> int | None:
        """The probe with the most information about the culprit for each second."""
        post = self.posterior
        after, before = (post.good_rate, post.bad_rate) if self.fix else (post.bad_rate, post.good_rate)
        doubt_before = entropy(before)
        rate_step = post.culprit * (after - before)
        doubt_step = post.culprit * (entropy(after) - doubt_before)
        rate = post.culprit @ before + post.no_culprit * post.even_rate
        doubt = post.culprit @ doubt_before + post.no_culprit * entropy(np.array(post.even_rate))
        costs = self.costs.smoothed()

        def worth(total: Callable[[Floats], Floats], nodes: slice | list[int]) -> Floats:
            fails = rate + total(rate_step)
            gain = entropy(fails) - doubt - total(doubt_step)
            seconds = fails * costs.bad + (1 - fails) * costs.good + costs.build * ~self.visited[nodes]
            return np.asarray(np.maximum(gain, 0) * self.testable[nodes] / seconds, dtype=np.float64)

        rough = worth(self.graph.run_totals, slice(None))
        nodes = self._shortlist(rough)
        exact = worth(lambda weights: np.array([weights @ self.graph.ancestors(n) for n in nodes]), nodes)
        return nodes[int(np.argmax(exact))] if nodes and exact.max() > 1e-12 else None

    def _shortlist(self, rough: Floats) -> list[int]:
        """Run totals are lower bounds off the main line, so the likeliest culprit's neighbours join in."""
        some = np.argpartition(-rough, min(_SHORTLIST, len(rough) - 1))[:_SHORTLIST]
        likeliest = int(np.argmax(self.posterior.culprit))
        nodes = {*some.tolist(), likeliest, *self.graph.parents[likeliest]}
        # Among equals, a candidate that is already built comes first.
        return sorted((n for n in nodes if self.testable[n] > 0), key=lambda n: (not self.visited[n], n))

    def spread(self, number: int, running: Sequence[int], repeats: bool) -> list[int]:
        """Probes that, with those running, cut the posterior into equal parts."""
        share = self.posterior.culprit / max(self.posterior.culprit.sum(), 1e-300)
        below = self.graph.run_totals(share)
        parts = number + len(running) + 1
        targets = [part / parts for part in range(1, parts)]
        for node in running:
            reached = float(share @ self.graph.ancestors(node))
            targets.remove(min(targets, key=lambda target: abs(target - reached)))
        useful = self.testable > 0
        if not repeats:
            useful &= (below > 1e-9) & (below < 1 - 1e-9)
            useful[list(running)] = False
        penalty = (1 - self.testable) / parts + 1e-4 * ~self.visited
        chosen = []
        for target in sorted(targets, key=lambda target: abs(target - 0.5)):
            if not useful.any():
                break
            node = int(np.argmin(np.where(useful, np.abs(below - target) + penalty, np.inf)))
            chosen.append(node)
            useful[node] = repeats and self.visited[node]
        return chosen


def chance_testable(size: int, untestable: Sequence[int], tested: Sequence[int]) -> Floats:
    """Breakage comes in stretches: next to an untestable candidate, or between two, expect more."""
    chance = np.ones(size)
    if not untestable:
        return chance
    broken = set(untestable)
    known = sorted(broken.union(tested))
    for low, high in zip([-1, *known], [*known, size], strict=True):
        if high - low > 1 and (low in broken or high in broken):
            nearness = np.arange(1, high - low) / (high - low)
            inside = (low in broken) * (1 - nearness) + (high in broken) * nearness
            slack = 0.02 + 0.4 * nearness * (1 - nearness) * min(1.0, (high - low) / size * 4)
            chance[low + 1 : high] = np.minimum(1.0, 1 - inside + slack)
    chance[list(broken)] = 0.0
    return chance
