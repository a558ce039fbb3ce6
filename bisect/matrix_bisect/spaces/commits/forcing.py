"""
Undoes commits by force, and checks what a search has found in such a history.

Force puts old lines among new ones, which can make a failure of its own: the commit that renames a variable then looks
guilty. So like any shortcut it only guides. What it points to must be shown by undoing that commit alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from matrix_bisect.envs.checkouts.undoing import files_to_spare
from matrix_bisect.hunt.checks import Seen, fails_like
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.model.probe import Outcome

from .history import Commits, short
from .hunts import culprit_of, look_at

_MOST_UNDONE = 50  # commits of one range


def confirmed(commits: Commits, hunt: Hunt, end: str, beside: Sequence[Outcome] = ()) -> Commits | None:
    """
    Undo nothing but a search's culprit at the newer `end`. If that takes its change back, return how it was undone.

    `beside` are other failures that the end is known to have, and that may show then.
    """
    culprit = culprit_of(hunt)
    if spared := files_to_spare(commits.repository, culprit, end):
        commits = replace(commits, spared={**commits.spared, culprit: spared})
    seen = look_at(hunt, commits.without([culprit]), end, f"{end} without {short(culprit)}", decisive=True)
    if hunt.candidates.fix:
        return commits if seen.judgement == "bad" else None
    shows_another = seen.ends_the_failure and any(fails_like(seen.outcome, other) for other in beside)
    return commits if seen.judgement == "good" or shows_another else None


def can_be_undone_together(hunt: Hunt) -> bool:
    """Return whether the range that a search has left is short, and has no merge."""
    nodes, parents = hunt.answer.nodes, hunt.candidates.graph.parents
    return len(nodes) <= _MOST_UNDONE and all(len(parents[node]) == 1 for node in nodes)


def look_without_stretch(commits: Commits, hunt: Hunt, stretch: Sequence[str], end: str) -> Seen:
    """Run a commit with a row of earlier ones undone by force."""
    label = f"{end} without {short(stretch[0])} to {short(stretch[-1])}"
    return look_at(hunt, commits.without_by_force(stretch), end, label)
