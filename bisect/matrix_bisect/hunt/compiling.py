"""Spares a search the compiler: it takes ready wheels first, and knows which candidates share their binaries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from matrix_bisect.search.boundary import Search

from .evidence import Evidence
from .trials import Trial


@dataclass(frozen=True)
class Compiling:
    """What one search's trials show about the need to compile."""

    evidence: Evidence

    def ready(self) -> frozenset[int]:
        """Return the nodes that can take the binaries of one that has run."""
        builds = self.evidence.candidates.builds
        if builds is None or "kept-binaries" in self.evidence.settings.avoided or not builds.binaries:
            return frozenset()
        at_hand = {builds.binaries[trial.node] for trial in self.evidence.trials if trial.outcome.ran}
        return frozenset(node for node, binaries in enumerate(builds.binaries) if binaries in at_hand)

    def wheels_first(self, nodes: Sequence[int], busy: Sequence[int], search: Search) -> list[int]:
        """Replace each new node that has no wheel with the nearest that has, as long as one may be the culprit."""
        evidence, builds = self.evidence, self.evidence.candidates.builds
        if builds is None or not builds.offers_wheels or "commit-wheel" in evidence.settings.avoided:
            return list(nodes)
        known = {*search.tested, *search.untestable, *evidence.problem.ends}
        left = [node for node in search.best_so_far().nodes if node not in known]
        chosen: list[int] = []
        for node in nodes:
            if node in known:
                chosen.append(node)
                continue
            taken = {*busy, *chosen}
            nearest = next(filter(builds.has_wheel, _by_distance(node, {*left, node} - taken)), None)
            # A wheel that is being tried may still rule the node out.
            is_in_the_last_gap = not any(builds.has_wheel(other) for other in taken - known)
            if nearest is not None:
                chosen.append(nearest)
            elif is_in_the_last_gap:
                chosen.append(node)
        return chosen

    def nearest_wheel(self, end: int) -> int | None:
        """Return the node nearest to an end that has a wheel, if the end itself has none."""
        builds, problem = self.evidence.candidates.builds, self.evidence.problem
        if builds is None or not builds.offers_wheels or builds.has_wheel(end):
            return None
        inside = set(range(problem.graph.size)) - {*problem.ends, *problem.before}
        return next(filter(builds.has_wheel, _by_distance(end, inside)), None)

    def failed_rebuilds(self) -> list[Trial]:
        """Return the builds that failed where somebody else's binaries had run. They say nothing about the commit."""
        trials = self.evidence.trials
        ran = {trial.node for trial in trials if "commit-wheel" in trial.shortcuts}
        return [trial for trial in trials if trial.node in ran and trial.outcome.kind == "unbuildable"]


def _by_distance(node: int, others: Iterable[int]) -> list[int]:
    return sorted(others, key=lambda other: (abs(other - node), other))
