"""
Finds out whether a break was mended, and then made again in the same lines.

Undoing the first break ends the failure either way. But if it was made again, then undoing only that later commit ends
the failure too. This is tried at the bad end, so it does not matter whether the commits in between can be tested.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise, zip_longest
from typing import NamedTuple

from .history import Commits
from .rewrites import MOST_REWRITES, chains_of_rewrites


class Relanding(NamedTuple):
    """Two commits that rewrote a break's lines, one after the other."""

    mended: str  # the one that may have mended it
    broke_again: str
    can_be_undone: bool  # not a merge that brought the first in, as undoing that would undo both


def possible_relandings(commits: Commits, commit: str, tip: str) -> Sequence[Relanding]:
    """Return a few ways in which a break may have been made again. Each file has its turn, with its newest first."""
    repository = commits.repository
    by_file = []
    for steps in chains_of_rewrites(repository, commit, tip, commits.spared.get(commit, ())):
        by_file.append(list(pairwise(step.commit for step in steps))[::-1])
    pairs = list(dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*by_file)))))
    return [
        Relanding(mended, again, repository.is_ancestor(mended, repository.commit(f"{again}^")))
        for mended, again in pairs[:MOST_REWRITES]
    ]
