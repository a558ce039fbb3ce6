"""Works out which probes are worth the most."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .graph import Graph, Mask
from .posterior import TINY, Floats, Posterior, entropy

ROUNDING = 1e-9  # a share of the posterior that is smaller than this is none

_SHORTLIST = 6  # the probes whose worth is worked out exactly
_LEAST_WORTH = 1e-12
_FIRST_VISIT_PENALTY = 1e-4  # only enough to break a tie in favour of a candidate that is already built

# Timings are noisy, and to believe a small difference would only make the search lopsided.
_CLEAR_RATIO = 3
_CLEAR_SECONDS = 0.5
_SHORTEST_BUILD = 2.0
_SHORTEST_PROBE = 0.02


@dataclass(frozen=True)
class Costs:
    """Seconds for a probe that passes, one that fails, and a first visit to a candidate."""

    good: float = 1.0
    bad: float = 1.0
    build: float = 0.0
    ready: frozenset[int] = frozenset()  # candidates that need no compiler, as their binaries are at hand
    ready_build: float = 0.0  # a first visit to one of those

    def smoothed(self) -> Costs:
        """Return these costs without the differences that may be noise."""
        good, bad = self.good, self.bad
        quicker, slower = sorted((good, bad))
        differ_clearly = slower > _CLEAR_RATIO * quicker and slower > quicker + _CLEAR_SECONDS
        if not differ_clearly:
            good = bad = slower
        build_matters = self.build > max(_SHORTEST_BUILD, min(good, bad))
        runs = Costs(max(good, _SHORTEST_PROBE), max(bad, _SHORTEST_PROBE))
        if not build_matters:
            return runs
        return Costs(runs.good, runs.bad, self.build, self.ready, min(self.ready_build, self.build))


@dataclass(frozen=True)
class _Expectation:
    """The expected value of something at a probe: `base`, and the `steps` of the nodes that the probe contains."""

    base: float
    steps: Floats


@dataclass(frozen=True)
class Choice:
    """The probes that could come next, and all that decides among them."""

    graph: Graph
    posterior: Posterior
    fix: bool  # the old end is the one that fails
    testable: Floats  # the chance, for each node, that probing it tells anything
    visited: Mask
    costs: Costs

    def best(self) -> int | None:
        """Return the probe with the most information about the culprit for each second, if any has some."""
        rate, noise = self._rate_and_noise
        rough = self._worth(
            slice(None), self.graph.ancestor_totals(rate.steps), self.graph.ancestor_totals(noise.steps)
        )
        nodes = self._shortlist(rough)
        if not nodes:
            return None
        exact = self._worth(nodes, self._exact_totals(rate.steps, nodes), self._exact_totals(noise.steps, nodes))
        if exact.max() > _LEAST_WORTH:
            return nodes[int(np.argmax(exact))]
        return None

    @cached_property
    def _rate_and_noise(self) -> tuple[_Expectation, _Expectation]:
        """A probe's chance to fail, and the entropy that its result would have even if the culprit were known."""
        posterior = self.posterior
        if self.fix:
            before, after = posterior.bad_rate, posterior.good_rate
        else:
            before, after = posterior.good_rate, posterior.bad_rate
        rate = self._expect(before, after, np.array(posterior.even_rate))
        noise = self._expect(entropy(before), entropy(after), entropy(np.array(posterior.even_rate)))
        return rate, noise

    def _expect(self, before: Floats, after: Floats, without_culprit: Floats) -> _Expectation:
        """Return the expectation of something with these values before each culprit, after it, and if there is none."""
        posterior = self.posterior
        base = posterior.culprit @ before + posterior.no_culprit * without_culprit
        return _Expectation(float(base), posterior.culprit * (after - before))

    def _exact_totals(self, weights: Floats, nodes: list[int]) -> Floats:
        return np.array([weights @ self.graph.ancestors(node) for node in nodes])

    def _worth(self, nodes: slice | list[int], rate_steps: Floats, noise_steps: Floats) -> Floats:
        """Return the information for each second of a probe at these nodes, given the steps that each contains."""
        rate, noise = self._rate_and_noise
        fails = rate.base + rate_steps
        # A result tells as much as it is uncertain, less the part of that which is only noise.
        information = np.maximum(entropy(fails) - noise.base - noise_steps, 0)
        costs = self.costs.smoothed()
        seconds = fails * costs.bad + (1 - fails) * costs.good + self._build_seconds[nodes]
        return np.asarray(information * self.testable[nodes] / seconds, dtype=np.float64)

    @cached_property
    def _build_seconds(self) -> Floats:
        """The time that each node takes before it can run."""
        costs = self.costs.smoothed()
        first_visit = np.where(self.graph.mask(costs.ready), costs.ready_build, costs.build)
        return np.asarray(first_visit * ~self.visited, dtype=np.float64)

    def _shortlist(self, rough: Floats) -> list[int]:
        """Return the few nodes that may be the best probe, in the order in which ties are broken."""
        length = min(_SHORTLIST, len(rough) - 1)
        nodes = set(np.argpartition(-rough, length)[:_SHORTLIST].tolist())
        # In a very large graph, the rough worth errs off the main line. So the likeliest boundary always joins in.
        likeliest = self.posterior.likeliest
        nodes.update([likeliest, *self.graph.parents[likeliest]])
        testable = [node for node in nodes if self.testable[node] > 0]
        # Among equals, a candidate that is already built comes first.
        return sorted(testable, key=lambda node: (not self.visited[node], node))

    def spread(self, number: int, running: Sequence[int], *, repeats: bool) -> list[int]:
        """Return probes that, with those running, cut the posterior into equal parts."""
        shares = self.posterior.culprit / max(self.posterior.culprit.sum(), TINY)
        contained = self.graph.ancestor_totals(shares)
        parts = number + len(running) + 1

        useful = self.testable > 0
        if not repeats:
            useful &= (contained > ROUNDING) & (contained < 1 - ROUNDING)
            useful[list(running)] = False
        # A probe that is sure to be untestable is as poor as one that misses its cut by a whole part.
        penalty = (1 - self.testable) / parts + _FIRST_VISIT_PENALTY * ~self.visited
        costs = self.costs.smoothed()
        if costs.ready:  # to spare a long compile, a probe may miss its cut by up to half a part
            penalty += self._build_seconds / (costs.build + costs.good) / parts / 2

        chosen = []
        for cut in self._open_cuts(shares, parts, running):
            if not useful.any():
                break
            distance = np.abs(contained - cut) + penalty
            node = int(np.argmin(np.where(useful, distance, np.inf)))
            chosen.append(node)
            useful[node] = repeats and self.visited[node]  # two first visits at once would both wait for one build
        return chosen

    def _open_cuts(self, shares: Floats, parts: int, running: Sequence[int]) -> list[float]:
        """Return the cuts between equal parts that no running probe makes, from the middle outwards."""
        cuts = [part / parts for part in range(1, parts)]
        for made in self._exact_totals(shares, list(running)):
            nearest = min(cuts, key=lambda cut: abs(cut - made))
            cuts.remove(nearest)
        return sorted(cuts, key=lambda cut: abs(cut - 0.5))


def chance_testable(size: int, untestable: Collection[int], tested: Collection[int]) -> Floats:
    """
    Return the chance, for each node, that it can be tested.

    Breakage comes in stretches. So next to an untestable node, or between two, more of it is expected.
    """
    chance = np.ones(size)
    if not untestable:
        return chance
    probed = sorted({*untestable, *tested})
    for low, high in itertools.pairwise([-1, *probed, size]):
        gap = high - low
        is_low_broken, is_high_broken = low in untestable, high in untestable
        if gap > 1 and (is_low_broken or is_high_broken):
            along = np.arange(1, gap) / gap  # from 0 at `low` to 1 at `high`
            broken = is_low_broken * (1 - along) + is_high_broken * along
            # No node is written off, and the middle of a wide gap may well be a working stretch of its own.
            width = min(1.0, gap / size * 4)
            hope = 0.02 + 0.4 * along * (1 - along) * width
            chance[low + 1 : high] = np.minimum(1.0, 1 - broken + hope)
    chance[list(untestable)] = 0.0
    return chance
