"""
Finds every commit whose break the bad end still has.

A search finds one commit at which the failure begins. That is not yet the answer, for two reasons:

- A later commit may break it in the same way. So the breaks found so far are undone at the bad end, and while the
  failure remains, the search goes on with them undone.
- The break may have been mended since. So the commit that rewrote its lines is run with all other breaks undone,
  as those would hide a fix. If it passes, the break is nobody's concern today. A break that no longer reverts
  may have been mended in another of its places, so the first rewrite of each of those is run too. And it may have
  been mended and made again, which `relanding.py` is about.
"""

from __future__ import annotations

from dataclasses import dataclass

from matrix_bisect.hunt.checks import Seen, middle_of_widest_gap, passes_like_a_probe
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.progress import MOST_CAUSES

from .breaks import Breaks
from .forcing import confirmed
from .history import Commits, short
from .hunts import culprit_of, is_dated
from .masks import search_past_masks
from .relanding import find_one_made_again

_MOST_BREAKS = 2 * MOST_CAUSES  # with those that were mended


@dataclass(frozen=True)
class PassesAgain:
    """A commit after the first break that passes as it stands. The search must start again from there."""

    commit: str


def follow_causes(breaks: Breaks) -> Seen | PassesAgain:
    """Look for more breaks, and for fixes. Return what the bad end does with all that are left undone."""
    while True:
        if passing := _look_for_fixes(breaks):
            return PassesAgain(passing)
        at_bad_end = breaks.undo_at_bad_end()
        if not at_bad_end.outcome.ran and breaks.try_another_way():
            continue
        stretch = _stretch_with_another_break(breaks, at_bad_end)
        if stretch is None:
            at_bad_end = _with_force(breaks, at_bad_end)
            if _give_way_to_another(breaks, at_bad_end):
                continue
            if at_bad_end.judgement == "bad":  # force may have made that failure, so it is not reported
                at_bad_end = breaks.undo_at_bad_end()
            break
        more = _search(breaks, *stretch, breaks.commits)
        if more is None:
            breaks.has_a_hidden_one = True
            break
        # Undoing a commit that was made good elsewhere brings its failure back, and that is nobody's fault.
        if passing := _side_that_passes(breaks, more):
            return PassesAgain(passing)
        breaks.add(more)

    # Lines that changed many times cannot be followed, so one commit is tried as a sample.
    if not at_bad_end.outcome.ran or breaks.was_forced:
        gap = middle_of_widest_gap(breaks.first)
        if gap is not None and passes_like_a_probe(breaks.first, gap):
            return PassesAgain(breaks.first.name_of(gap))
    return _drop_needless_breaks(breaks, at_bad_end)


def _with_force(breaks: Breaks, exactly: Seen) -> Seen:
    """Return what the bad end does with the breaks undone: by force if they conflict, and it can be judged then."""
    breaks.was_forced = False
    if exactly.outcome.ran or not any(one.rewrite for one in breaks.open):
        return exactly
    by_force = breaks.undo_by_force_at_bad_end()
    breaks.was_forced = by_force.judgement == "good"
    return exactly if by_force.judgement == "untestable" else by_force


def _give_way_to_another(breaks: Breaks, at_bad_end: Seen) -> bool:
    """Return whether a known break turns out to be mended, so that the search goes on with a later one."""
    if at_bad_end.judgement == "bad":
        return _find_the_only_cause(breaks)
    return at_bad_end.ends_the_failure and find_one_made_again(breaks, at_bad_end)


def _find_the_only_cause(breaks: Breaks) -> bool:
    """Search with the breaks undone by force. Return whether that finds one that the bad end has in their place."""
    later = _search(breaks, _last_known_pass(breaks, breaks.bad), breaks.bad, breaks.by_force())
    if later is None:
        breaks.search_for_hidden = None  # a range that force has led to may mean nothing
        return False
    if commits := confirmed(breaks.commits.without(breaks.of_other_failures), later, breaks.bad):
        breaks.replace_all(later, commits)
        return True
    later.session.note(
        f"with {short(*breaks.undone)} undone by force, it fails again from {short(culprit_of(later))} on, "
        "which may be another cause, or may only build on those lines"
    )
    return False


def _look_for_fixes(breaks: Breaks) -> str | None:
    """Mark each break that was mended. Return a commit that passes with nothing undone, if one was met."""
    for one in breaks.open:
        for rewrite in one.rewrites:
            run = breaks.runs_after(rewrite, one)[-1]
            if run.seen.judgement == "good" and not run.undone:
                return run.commit
            if run.seen.judgement == "good":
                one.mended_by = rewrite
                return _look_for_fixes(breaks)  # it may have hidden the fix of an earlier break
    return None


def _side_that_passes(breaks: Breaks, hunt: Hunt) -> str | None:
    """Return a side of a later boundary that comes after the first break, and passes as it stands."""
    for commit in (hunt.name_of(hunt.boundary.previous), culprit_of(hunt)):
        is_later = breaks.repository.is_ancestor(culprit_of(breaks.first), commit)
        if is_later and breaks.look(commit, (), hunt).judgement == "good":
            return commit
    return None


def _stretch_with_another_break(breaks: Breaks, at_bad_end: Seen) -> tuple[str, str] | None:
    """Return a commit that passes with the known breaks undone, and a later one that fails all the same."""
    if at_bad_end.judgement == "bad":
        return _last_known_pass(breaks, breaks.bad), breaks.bad
    if at_bad_end.judgement == "good":
        return None
    # A break that cannot be undone at the bad end still can be just before its lines were rewritten.
    for one in breaks.open:
        before = breaks.before_rewrite(one)
        if before and breaks.look_without_any(before).judgement == "bad":
            return _last_known_pass(breaks, before), before
    return None


def _last_known_pass(breaks: Breaks, tip: str) -> str:
    """Return the latest ancestor of a commit that is known to pass with the breaks undone."""
    known = [one.commit for one in breaks.all]
    for (commit, undone), seen in breaks.seen.items():
        if seen.judgement == "good" and undone == breaks.present_at(commit):
            known.append(commit)
    latest = None
    for commit in known:
        is_later = latest is None or breaks.repository.is_ancestor(latest, commit)
        if is_later and breaks.repository.is_ancestor(commit, tip):
            latest = commit
    return latest or tip


def _search(breaks: Breaks, passing: str, failing: str, commits: Commits) -> Hunt | None:
    """Search a stretch with the known breaks undone. Return the search if it has found one more."""
    if passing == failing or len(breaks.open) >= MOST_CAUSES or len(breaks.all) >= _MOST_BREAKS:
        return None
    known = [one.commit for one in breaks.all]
    hunts = breaks.hunts.among(commits.without(known, breaks.mended_by))
    hunt = hunts.forwards(passing, failing, dated=is_dated(breaks.first), pauses=True)
    if unmasked := search_past_masks(hunts, hunt):
        hunt = unmasked.hunt
    if hunt.is_found and culprit_of(hunt) not in known:
        return hunt
    breaks.search_for_hidden = hunt
    return None


def _drop_needless_breaks(breaks: Breaks, at_bad_end: Seen) -> Seen:
    """Forget each break without whose undoing the bad end passes too. Return what it does without the rest."""
    for one in breaks.open[:-1]:
        seen = breaks.undo_at_bad_end(but=one)
        if seen.judgement == "good":
            breaks.all.remove(one)
            breaks.was_forced = False
            at_bad_end = seen
    return at_bad_end
