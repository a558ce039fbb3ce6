"""Finds out whether a range is the whole story. Its break may have been mended, or may not be the only one."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from matrix_bisect.hunt.checks import middle_of_widest_gap
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.search.forks import mended_forks

from .forcing import can_be_undone_together, confirmed, look_without_stretch
from .history import Commits, short
from .hunts import CommitHunts, bad_end_of, culprit_of, is_dated, look_at
from .rewrites import MOST_REWRITES, rewrites_of


class MendedBreak(NamedTuple):
    """A commit at which the failure began, and a later one that passes."""

    broke: str
    passes: str


def mended_on_another_branch(hunts: CommitHunts, hunt: Hunt) -> MendedBreak | None:
    """If a range begins at a fork that fails although another of its branches passes, find what broke the fork."""
    if not _is_a_range_of_breaks(hunt):
        return None
    for fork, passing in mended_forks(hunt.search, hunt.answer.nodes).items():
        if not hunt.candidates.graph.ancestors(fork)[hunt.problem.good] or fork == hunt.problem.good:
            continue
        earlier = hunts.forwards(hunt.name_of(hunt.problem.good), hunt.name_of(fork), dated=is_dated(hunt))
        if earlier.is_found:
            return MendedBreak(culprit_of(earlier), hunt.name_of(passing))
    return None


def pass_after_range(commits: Commits, hunt: Hunt) -> str | None:
    """Return a later commit that passes, if a few tries find one. The break that a range hides is then mended."""
    if not _is_a_range_of_breaks(hunt):
        return None
    repository, bad = commits.repository, bad_end_of(hunt)
    first, last = hunt.answer.nodes[0], hunt.answer.nodes[-1]
    if first == hunt.problem.good or first in hunt.candidates.before:
        return None
    gap = middle_of_widest_gap(hunt)
    later = [_merge_of_a_fix(hunt, last)]
    later += islice(rewrites_of(repository, hunt.name_of(last), bad, first=hunt.name_of(first)), MOST_REWRITES)
    later.append(None if gap is None else hunt.name_of(gap))
    tried = {hunt.name_of(trial.node) for trial in hunt.evidence.trials}
    for commit in dict.fromkeys(later):
        if not commit or commit in tried or not repository.is_ancestor(hunt.name_of(last), commit):
            continue
        if look_at(hunt, commits, commit, decisive=True).judgement == "good":
            return commit
    return None


def fork_that_is_fixed(hunt: Hunt) -> str | None:
    """If a search for a fix has left a range that begins at a fork which passes, return that. A fix lies before it."""
    if not _is_a_plain_range(hunt) or not hunt.candidates.fix:
        return None
    for fork in mended_forks(hunt.search, hunt.answer.nodes):
        if fork != hunt.problem.bad and hunt.candidates.graph.ancestors(fork)[hunt.problem.bad]:
            return hunt.name_of(fork)
    return None


def cause_after_range(hunts: CommitHunts, hunt: Hunt) -> tuple[Hunt, Commits] | None:
    """Return the search for a later commit that alone makes the bad end fail, and the history in which to undo that."""
    nodes = hunt.answer.nodes
    if not _is_a_range_of_breaks(hunt) or not can_be_undone_together(hunt) or nodes[-1] == hunt.problem.bad:
        return None
    if not hunt.search.passes[hunt.candidates.graph.parents[nodes[0]][0]]:
        return None
    hidden, bad = [hunt.name_of(node) for node in nodes], bad_end_of(hunt)
    if look_without_stretch(hunts.commits, hunt, hidden, bad).judgement != "bad":
        return None
    later = hunts.among(hunts.commits.without_by_force(hidden)).forwards(hidden[-1], bad, dated=is_dated(hunt))
    if not later.is_found:
        return None
    if commits := confirmed(hunts.commits, later, bad):
        return later, commits
    hunt.session.note(
        f"with the whole range undone, it fails again from {short(culprit_of(later))} on, "
        "which may be another cause, or may only build on the range"
    )
    return None


def _merge_of_a_fix(hunt: Hunt, last: int) -> str | None:
    """If a range begins at a failing fork whose other branch passes, return the commit where the branches meet."""
    ancestors = hunt.candidates.graph.ancestors
    mended = next(iter(mended_forks(hunt.search, hunt.answer.nodes).values()), None)
    if mended is None:
        return None
    after_both = range(max(mended, last), hunt.problem.new + 1)
    return next(hunt.name_of(node) for node in after_both if ancestors(node)[mended] and ancestors(node)[last])


def _is_a_plain_range(hunt: Hunt) -> bool:
    return hunt.answer.status == "range" and not hunt.scan and not hunt.evidence.judge.takes_measurements


def _is_a_range_of_breaks(hunt: Hunt) -> bool:
    return _is_a_plain_range(hunt) and not hunt.candidates.fix
