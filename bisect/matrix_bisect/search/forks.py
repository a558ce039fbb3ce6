"""
Judges by its own runs a parent of the culprit at which the history forks.

The model takes a pass on any branch to speak for the fork too. But that branch may hold a fix. Where the failure is
flaky, the fork's own failures are then put down to luck, and the first commit of another branch looks guilty.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .knowledge import Knowledge
from .problem import retries_at_bad_end


def fails_like_culprit(known: Knowledge, parent: int, culprit: int) -> bool:
    """Return whether a parent that other branches speak for has shown that it is on the bad side."""
    return _is_spoken_for(known, parent, culprit) and _log_odds_of_bad(known, parent, culprit) >= _decisive(known)


def needs_runs_of_its_own(known: Knowledge, parent: int, culprit: int) -> bool:
    """Return whether a parent that other branches speak for has yet to show which side it is on."""
    runs = known.fails[parent] + known.passes[parent]
    if parent in known.untestable or runs >= retries_at_bad_end(known.problem.confidence, deterministic=False):
        return False
    return _is_spoken_for(known, parent, culprit) and abs(_log_odds_of_bad(known, parent, culprit)) < _decisive(known)


def nodes_before(known: Knowledge, stretch: Sequence[int]) -> list[int]:
    """Return the parents of each node with which a stretch of candidates begins."""
    inside = set(stretch)
    parents = known.graph.parents
    beginnings = [node for node in stretch if inside.isdisjoint(parents[node])]
    return list(dict.fromkeys(parent for node in beginnings for parent in parents[node]))


def mended_forks(known: Knowledge, stretch: Sequence[int]) -> dict[int, int]:
    """Return each node at the start of a range that has changed already, with a descendant that has changed back."""
    unchanged = [node for node in known.as_old if not known.as_new[node]]
    forks = {}
    for node in [*nodes_before(known, stretch), stretch[0]]:
        descendants = [other for other in unchanged if known.graph.ancestors(other)[node]]
        if known.as_new[node] > 0 and descendants:
            forks[node] = max(descendants, key=known.as_old.__getitem__)
    return forks


def _is_spoken_for(known: Knowledge, parent: int, culprit: int) -> bool:
    """Return whether the search takes a parent to be good for another reason than its own runs."""
    problem = known.problem
    if problem.fix or problem.deterministic or parent == problem.old:
        return False
    on_other_branches = [node for node in _good_side(known, culprit) if node != parent]
    return parent in problem.before or any(known.graph.ancestors(node)[parent] for node in on_other_branches)


def _good_side(known: Knowledge, culprit: int) -> list[int]:
    return [node for node in known.tested - known.superseded if not known.graph.ancestors(node)[culprit]]


def _log_odds_of_bad(known: Knowledge, parent: int, culprit: int) -> float:
    """Return how much better the rate of the bad side explains a parent's runs than that of the good side does."""
    good_side = _good_side(known, culprit)
    good_rate = _rate(known, [node for node in good_side if node != parent])
    bad_rate = _rate(known, [node for node in known.tested - known.superseded if node not in good_side])
    for_a_failure = math.log(bad_rate / good_rate)
    for_a_pass = math.log((1 - bad_rate) / (1 - good_rate))
    return known.fails[parent] * for_a_failure + known.passes[parent] * for_a_pass


def _rate(known: Knowledge, nodes: list[int]) -> float:
    """Return the failure rate of some nodes by Laplace's rule, which never gives 0 or 1."""
    fails = sum(known.fails[node] for node in nodes)
    passes = sum(known.passes[node] for node in nodes)
    return (fails + 1) / (fails + passes + 2)


def _decisive(known: Knowledge) -> float:
    return -math.log(1 - known.problem.confidence)
