"""Sees past commits that broke the command in another way, and so hide the boundary. Each is called a mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from matrix_bisect.hunt.checks import middle_of_widest_gap
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.progress import MOST_CAUSES
from matrix_bisect.model.probe import FAILURES

from .history import Commits, short
from .hunts import CommitHunts, bad_end_of, culprit_of, is_dated, look_at
from .rewrites import MOST_REWRITES, rewrites_of
from .sparing import sparing_harmless_files


@dataclass(frozen=True)
class Unmasked:
    """A culprit that was found once the masks were undone."""

    hunt: Hunt
    commits: Commits  # without the masks, if those can be undone at the bad end
    masks: Sequence[Hunt]  # the range of each begins with a mask


def search_past_masks(hunts: CommitHunts, first: Hunt) -> Unmasked | None:
    """Where a search has left a range that begins with another failure, undo that commit and search again."""
    if first.scan or first.candidates.fix or first.evidence.judge.takes_measurements:
        return None
    bad = bad_end_of(first)
    masks: list[Hunt] = []
    hunt, history = first, hunts.commits
    while hunt.answer.status == "range" and _begins_with_a_failure(hunt) and len(masks) < MOST_CAUSES:
        masks.append(hunt)
        undone = [culprit_of(mask) for mask in masks]
        history = sparing_harmless_files(history, hunt, undone, bad) or history
        commits = history.without(undone)
        # A mask that cannot be undone at the bad end often still can be where its range ends.
        for end in dict.fromkeys([bad, hunt.name_of(hunt.answer.nodes[-1])]):
            seen = look_at(first, commits, end, f"{end} without {short(*undone)}")
            if seen.outcome.ran:
                break
        if seen.judgement != "bad":
            return None
        hunt = hunts.among(commits).forwards(undone[-1], end, dated=is_dated(first))
        if hunt.is_found:
            return Unmasked(hunt, commits if end == bad else hunts.commits, masks)
    return None


def pass_after_range(commits: Commits, hunt: Hunt) -> str | None:
    """Return a later commit that passes, if a few tries find one. The break that a range hides is then mended."""
    if hunt.answer.status != "range" or hunt.scan or hunt.candidates.fix or hunt.evidence.judge.takes_measurements:
        return None
    repository, bad = commits.repository, bad_end_of(hunt)
    first, last = hunt.answer.nodes[0], hunt.answer.nodes[-1]
    if first == hunt.problem.good or first in hunt.candidates.before:
        return None
    gap = middle_of_widest_gap(hunt)
    later = [_merge_of_a_fix(hunt, first, last)]
    for node in dict.fromkeys([last, first]):
        later += islice(rewrites_of(repository, hunt.name_of(node), bad), MOST_REWRITES)
    later.append(None if gap is None else hunt.name_of(gap))
    tried = {hunt.name_of(trial.node) for trial in hunt.evidence.trials}
    for commit in dict.fromkeys(later):
        if not commit or commit in tried or not repository.is_ancestor(hunt.name_of(last), commit):
            continue
        if look_at(hunt, commits, commit).judgement == "good":
            return commit
    return None


def _merge_of_a_fix(hunt: Hunt, first: int, last: int) -> str | None:
    """If a range begins at a failing fork whose other branch passes, return the commit where the branches meet."""
    search, ancestors = hunt.search, hunt.candidates.graph.ancestors
    passing = [node for node in search.passes if not search.fails[node] and ancestors(node)[first]]
    if not search.fails[first] or not passing:
        return None
    mended = max(passing, key=search.passes.__getitem__)
    after_both = range(max(mended, last), hunt.problem.new + 1)
    return next(hunt.name_of(node) for node in after_both if ancestors(node)[mended] and ancestors(node)[last])


def _begins_with_a_failure(hunt: Hunt) -> bool:
    """Return whether the first commit of a range ran and failed, right after one that passed."""
    node = hunt.answer.nodes[0]
    if node in hunt.candidates.before or node not in hunt.search.untestable:
        return False
    follows_a_pass = any(hunt.search.passes[parent] for parent in hunt.candidates.graph.parents[node])
    outcome = hunt.evidence.outcome_at(node)
    return follows_a_pass and outcome is not None and outcome.kind in FAILURES
