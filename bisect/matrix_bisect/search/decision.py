"""Decides whether a search has its answer, and which probes it cannot do without."""

from __future__ import annotations

import numpy as np

from .forks import fails_like_culprit, needs_runs_of_its_own, nodes_before
from .knowledge import Knowledge
from .problem import Answer, retries_at_bad_end, runs_to_rule_out

_PATIENCE = 32  # untestable probes in a row, after which a stretch counts as untestable throughout
_FLAKIEST_GOOD_END = 2 / 3  # the good end is retried until one that fails this often would have passed

# The answer, or else the nodes that must be probed before there is one. An empty list leaves the choice free.
Decision = Answer | list[int]


def decide(known: Knowledge) -> Decision:
    """Return the answer, or the probes that must come before one."""
    if about_ends := _check_ends(known):
        return about_ends

    posterior = known.unguided
    if known.is_sure_of_no_culprit():
        return Answer("no-culprit", confidence=posterior.no_culprit, failure_rate=posterior.even_rate)
    if not posterior.culprit.any():
        return Answer("no-culprit")
    if known.to_repeat is not None:
        return [known.to_repeat]
    if not known.is_sure_of_leaders() and _can_become_surer(known):
        return []

    leaders = np.flatnonzero(known.leaders).tolist()
    if len(leaders) > 1:
        return _settle_range(known, leaders)
    return _settle_culprit(known, leaders[0])


def _check_ends(known: Knowledge) -> Decision:
    """Return what is wrong with the ends, or the ends to run. The list is empty once both behave as claimed."""
    problem = known.problem
    good, bad = problem.ends
    retries = retries_at_bad_end(problem.confidence, problem.deterministic)
    bad_end_always_passes = not known.fails[bad] and known.passes[bad] >= retries
    if bad_end_always_passes or bad in known.untestable:
        return Answer("not-reproduced")
    if untried := known.untried(problem.ends):
        return untried
    if not known.fails[bad]:
        return [bad]
    if known.fails[good] and not known.passes[good]:
        return _check_failing_good_end(known)
    return []


def _check_failing_good_end(known: Knowledge) -> Decision:
    """Decide about a good end that has only failed so far, which a flaky one may do for a while."""
    problem = known.problem
    if problem.deterministic:
        return Answer("good-end-fails", confidence=1.0)
    no_culprit = known.unguided.no_culprit
    is_more_than_luck = known.fails[problem.good] >= runs_to_rule_out(_FLAKIEST_GOOD_END, problem.confidence)
    everything_fails = not known.passes and known.is_enough(no_culprit)
    if is_more_than_luck or everything_fails:
        return Answer("good-end-fails", confidence=no_culprit)
    return [problem.good]


def _can_become_surer(known: Knowledge) -> bool:
    """Return whether more runs can help. With no good side to be had, none can show that there is a culprit at all."""
    if known.problem.good not in known.untestable or not known.leaders.any():
        return True
    if not known.passes:
        return False
    posterior = known.unguided
    has_a_good_side = sum(known.runs_on_bad_side(posterior.likeliest)) < known.fails.total() + known.passes.total()
    share_of_leaders = float(posterior.culprit[known.leaders].sum() / posterior.culprit.sum())
    return has_a_good_side or not known.is_enough(share_of_leaders)


def _settle_range(known: Knowledge, leaders: list[int]) -> Decision:
    """Return the likeliest culprits, the `leaders`, as a range, once no probe can tell them apart."""
    if known.untried(leaders) and not _is_stuck(known):
        return []  # no answer yet, and the search may choose any probe
    if untried := known.untried(nodes_before(known, leaders)):
        return untried  # another branch speaks for them, but that one may hold a fix
    return _as_range(known, leaders)


def _as_range(known: Knowledge, leaders: list[int]) -> Answer:
    confidence = known.chance_of(leaders)
    return Answer("range", tuple(leaders), confidence, failure_rate=known.rate_on_bad_side(leaders[0]))


def range_within_edges(known: Knowledge) -> Answer | None:
    """Return the leaders as a range once both its edges are known, although some inside it have not been tried."""
    leaders = np.flatnonzero(known.leaders).tolist()
    if len(leaders) < 2 or not known.is_sure_of_leaders():
        return None
    first, last = leaders[0], leaders[-1]
    edges = [*nodes_before(known, leaders), first, *known.graph.parents[last], last]
    if known.untried(edges):
        return None
    return _as_range(known, leaders)


def _is_stuck(known: Knowledge) -> bool:
    """Return whether so many probes in a row were untestable that it is no use to try more."""
    recent = [judgement for _, judgement in known.observations[-_PATIENCE:]]
    return recent == ["untestable"] * _PATIENCE


def _settle_culprit(known: Knowledge, culprit: int) -> Decision:
    """Return the answer for the only leader, or the probes that the two sides of its boundary still need."""
    parents = known.graph.parents[culprit]
    if untried := known.untried([culprit, *parents]):
        return untried

    # The order of the parents decides which is the predecessor, and never the order or the number of the runs.
    agreeing = [parent for parent in parents if known.as_old[parent] and not fails_like_culprit(known, parent, culprit)]
    unconfirmed = [parent for parent in parents if parent not in agreeing]
    contrary = [parent for parent in unconfirmed if known.as_new[parent]]
    if again := [parent for parent in contrary if not known.as_old[parent] and _may_be_luck(known, parent)]:
        return again
    if again := [parent for parent in agreeing if needs_runs_of_its_own(known, parent, culprit)]:
        return again

    confidence = known.chance_of([culprit])
    rate = known.rate_on_bad_side(culprit)
    if not agreeing or contrary or culprit in known.untestable:
        # Only inference puts the change here, and in a history that was fixed once, inference errs.
        return Answer("range", (*unconfirmed, culprit), confidence, failure_rate=rate)

    previous = agreeing[0]
    failing = previous if known.problem.fix else culprit
    if known.fails[failing] < _failures_needed(known, failing):
        return [failing]
    return Answer("found", (culprit,), confidence, previous, rate)


def _may_be_luck(known: Knowledge, parent: int) -> bool:
    """Return whether a parent that has only been seen in the new state deserves another run."""
    problem = known.problem
    if parent in known.untestable:
        return False
    if known.has_seen_a_flake and not problem.deterministic:
        return known.as_new[parent] < retries_at_bad_end(problem.confidence, deterministic=False)
    return known.as_new[parent] < problem.runs_to_be_steady


def _failures_needed(known: Knowledge, node: int) -> int:
    """Return how often the failing side of the boundary must itself be seen to fail, whatever the model says."""
    if known.problem.deterministic:
        return 1
    if known.passes[node]:
        return 3
    return 2
