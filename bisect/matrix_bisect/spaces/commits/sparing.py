"""
Finds the files that may be spared when a break is undone.

A break often conflicts only in files that have no part in it, such as its tests or a version number. It is then undone
in its other files, once that was seen to be enough at the break itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.envs.checkouts.undoing import files_to_spare
from matrix_bisect.hunt.driver import Hunt

from .history import Commits
from .hunts import culprit_of, look_at


def sparing_harmless_files(commits: Commits, hunt: Hunt, undone: Sequence[str], tip: str) -> Commits | None:
    """
    Return the history in which a search's break is undone only where it still reverts at `tip`, if that is enough.

    `undone` has that break, and all those before it.
    """
    commit = culprit_of(hunt)
    spared = files_to_spare(commits.repository, commit, tip)
    if not spared:
        return None
    sparing = replace(commits, spared={**commits.spared, commit: spared})
    seen = look_at(hunt, sparing.without(undone), commit, f"{commit} partly undone")
    as_before_it = "bad" if hunt.candidates.fix else "good"
    return sparing if seen.judgement == as_before_it else None
