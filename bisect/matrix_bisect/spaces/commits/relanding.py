"""
Finds out whether a break was mended, and then made again in the same lines.

Undoing the first break ends the failure either way. So each commit that rewrote its lines is run. As that may be
untestable, or fail for another reason, the bad end is also run with the next such commit undone.
"""

from __future__ import annotations

from itertools import chain, pairwise, zip_longest
from typing import NamedTuple

from matrix_bisect.hunt.checks import Seen, fails_like
from matrix_bisect.model.probe import Judgement

from .breaks import Break, Breaks
from .history import short
from .hunts import look_at
from .rewrites import MOST_REWRITES, chains_of_rewrites


class _Relanding(NamedTuple):
    """Two commits that rewrote a break's lines, one after the other."""

    mended: str
    broke_again: str


def find_one_made_again(breaks: Breaks, without_all: Seen) -> bool:
    """Mark a break as mended if a later commit has made it again. Return whether one was."""
    for one in breaks.open:
        if one.rewrite is None or one.was_traced:
            continue
        one.was_traced = True
        for relanding in _possible_relandings(breaks, one):
            judgement = _judge_before(breaks, one, relanding, without_all)
            if judgement == "good":
                one.mended_by = relanding.mended
                return True
            if judgement == "untestable":
                one.unjudged_rewrites.append(relanding.mended)
    return False


def _possible_relandings(breaks: Breaks, one: Break) -> list[_Relanding]:
    """Return a few ways in which a break may have been made again. Each file has its turn, with its newest first."""
    spared = breaks.commits.spared.get(one.commit, ())
    by_file = []
    for rewrites in chains_of_rewrites(breaks.repository, one.commit, breaks.bad, spared):
        pairs = [_Relanding(*pair) for pair in pairwise(rewrites)]
        by_file.append(pairs[::-1])
    in_turns = filter(None, chain.from_iterable(zip_longest(*by_file)))
    return list(dict.fromkeys(in_turns))[:MOST_REWRITES]


def _judge_before(breaks: Breaks, one: Break, relanding: _Relanding, without_all: Seen) -> Judgement:
    """Judge a break's lines as they were before a commit that may have made it again."""
    mended, broke_again = relanding
    in_its_day = breaks.runs_after(mended, one)[-1].seen.judgement
    # To undo a merge that brought the earlier commit in would undo both.
    if in_its_day == "good" or not breaks.repository.is_ancestor(mended, f"{broke_again}^"):
        return in_its_day
    undone = [*breaks.undone_but(one), broke_again]
    commits = breaks.commits.forcing(broke_again).without(undone)
    seen = look_at(one.hunt, commits, breaks.bad, f"{breaks.bad} without {short(*undone)}", decisive=True)
    gets_as_far = seen.ends_the_failure and fails_like(seen.outcome, without_all.outcome)
    today = "good" if gets_as_far else seen.judgement
    if in_its_day == "untestable":
        return today
    return "untestable" if today == "good" else "bad"  # where the two disagree, the break is in doubt
