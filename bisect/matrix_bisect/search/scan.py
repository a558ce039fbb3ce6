"""Tests every candidate, and lists each place where the result changes."""

from __future__ import annotations

from collections.abc import Iterator

from .knowledge import Knowledge

# The passes that the good side of a transition needs.
_PASSES = 3
_PASSES_AFTER_A_FLAKE = 12


def transitions(known: Knowledge) -> Iterator[tuple[int, int, list[int]]]:
    """Yield each node whose result none of its parents has, the tested node before it, and those in between."""
    for node in sorted(known.tested):
        predecessors = list(_tested_predecessors(known, node))
        results_before = {predecessor in known.fails for predecessor, _ in predecessors}
        has_failed = node in known.fails
        if predecessors and has_failed not in results_before:
            predecessor, between = predecessors[0]
            yield node, predecessor, between


def _tested_predecessors(known: Knowledge, node: int) -> Iterator[tuple[int, list[int]]]:
    """Yield the nearest tested node behind each parent, and the untested ones that follow it, oldest first."""
    parents = known.graph.parents
    for ancestor in parents[node]:
        between = []
        while ancestor not in known.tested and parents[ancestor]:
            between.append(ancestor)
            ancestor = parents[ancestor][0]
        if ancestor in known.tested:
            yield ancestor, between[::-1]


def scan_next(known: Knowledge, *, repeats: bool) -> list[int]:
    """Return the nodes to probe: every candidate once, and then the good side of each transition, which may be luck."""
    candidates = [node for node in range(known.graph.size) if node not in known.problem.before]
    untried = known.untried(candidates)
    if untried or not repeats:
        return untried

    beside_a_transition = set()
    for node, predecessor, _ in transitions(known):
        beside_a_transition.update([node, predecessor])
    needed = _PASSES_AFTER_A_FLAKE if known.has_seen_a_flake else _PASSES
    return [node for node in sorted(beside_a_transition) if not known.fails[node] and known.passes[node] < needed]
