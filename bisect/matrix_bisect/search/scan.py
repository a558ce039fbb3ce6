"""Testing every candidate, and listing each place where the result changes."""

from __future__ import annotations

from collections.abc import Iterator

from .boundary import Search

_AT_A_TRANSITION = 3


def transitions(search: Search) -> Iterator[tuple[int, int, list[int]]]:
    """Each node whose result none of its parents has, the tested node before it, and those in between."""
    failing = search.fails.keys()
    for node in sorted(search.tested):
        nearest = []
        for parent in search.graph.parents[node]:
            between = []
            while parent not in search.tested and search.graph.parents[parent]:
                between.append(parent)
                parent = search.graph.parents[parent][0]
            nearest += [(parent, between[::-1])] if parent in search.tested else []
        if nearest and all((parent in failing) != (node in failing) for parent, _ in nearest):
            yield node, *nearest[0]


def scan_next(search: Search, *, repeats: bool) -> list[int]:
    """Every candidate once; then the passing side of each transition again, as a pass may be luck."""
    seen = search.tested | search.untestable | set(search.problem.before)
    unseen = [node for node in range(search.graph.size) if node not in seen]
    if unseen or not repeats:
        return unseen
    beside = {node for one, other, _ in transitions(search) for node in (one, other)}
    needed = _AT_A_TRANSITION * (4 if search.fails.keys() & search.passes.keys() else 1)
    return sorted(node for node in beside if not search.fails[node] and search.passes[node] < needed)
