"""The searches and single runs that a space of commits is made of."""

from __future__ import annotations

from dataclasses import dataclass, replace

from matrix_bisect.envs.checkouts.remotes import commit_page
from matrix_bisect.hunt.checks import Seen, look
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.hunt.fallbacks import FallbackRules
from matrix_bisect.hunt.progress import Progress
from matrix_bisect.model.results import Culprit
from matrix_bisect.search.boundary import Answer
from matrix_bisect.spaces.bumps import space as bump_space  # the module, as it leads back to commits
from matrix_bisect.spaces.dependency_days import moved_at_boundary
from matrix_bisect.support.units import count

from .history import Commits, short
from .pull_requests import pull_request_of


def culprit_of(hunt: Hunt) -> str:
    """Return the commit that a search has found, or the first of the range that it has left."""
    return hunt.name_of(hunt.answer.nodes[0])


def bad_end_of(hunt: Hunt) -> str:
    """Return the commit at a search's bad end."""
    return hunt.name_of(hunt.problem.bad)


def is_dated(hunt: Hunt) -> bool:
    """Return whether a search gave every commit the dependencies of its day."""
    return hunt.evidence.fallbacks.everywhere


def look_at(hunt: Hunt, commits: Commits, commit: str, label: str = "", *, decisive: bool = False) -> Seen:
    """Run one commit in the manner of a finished search, and judge it as that search would."""
    return look(hunt, commits.probe_with(commit, dated=is_dated(hunt)), label or commit, decisive=decisive)


@dataclass(frozen=True)
class CommitHunts:
    """Starts searches among some commits, and records what they find."""

    progress: Progress
    commits: Commits

    def between_ends(self, good: str, bad: str, *, fix: bool | None = None) -> Hunt:
        """
        Search between two commits in any order. `fix` says which is the older, where they have diverged.

        The search may have paused at a range, which is for `search_past_masks` to take up.
        """
        base = self.commits.fork(good, bad)
        if base in (good, bad):
            fix = base == bad
            old, new = (bad, good) if fix else (good, bad)
            hunt = self.forwards(old, new, fix=fix, pauses=True)
        else:
            fix = bool(fix)
            old, new = (bad, good) if fix else (good, bad)
            hunt = self._from_fork(base, old, new, fix=fix)

        forks = hunt.candidates.before
        a_fork_has_it = any(node in forks and hunt.search.as_new[node] for node in hunt.answer.nodes)
        if hunt.answer.status == "range" and a_fork_has_it and not self.commits.first_parent:
            self.progress.session.note(
                "a merged branch began where the failure was already present, so only merges were searched"
            )
            return self.among(replace(self.commits, first_parent=True)).forwards(base, new, fix=fix)
        return hunt

    def forwards(
        self,
        old: str,
        new: str,
        *,
        fix: bool = False,
        also_before: str | None = None,
        dated: bool = False,
        pauses: bool = False,
    ) -> Hunt:
        """Search from a commit to one of its descendants. With `dated`, each has the dependencies of its day."""
        candidates = self.commits.between(old, new, fix=fix, also_before=also_before)
        builds, ends = candidates.builds, (candidates.old, candidates.graph.size - 1)
        if builds and builds.offers_wheels and not any(map(builds.has_wheel, ends)):
            self.progress.session.note(f"--commit-wheels has no wheel of {self.commits.name} for either end")
        size = count(candidates.graph.size - len(candidates.before) - 1, "commit")
        title = f"Searching {size} of {self.commits.name} for the {candidates.goal}"
        return self.progress.hunt(candidates, title, pauses=pauses, fallback_rules=FallbackRules(everywhere=dated))

    def among(self, commits: Commits) -> CommitHunts:
        """Return the same for other commits, such as these with one undone."""
        return replace(self, commits=commits)

    def conclude(self, hunt: Hunt) -> None:
        """End a level with the commit that a search has found, if it has."""
        if not hunt.is_found:
            self.progress.conclude(hunt)
            return
        commit = culprit_of(hunt)
        pull_request = pull_request_of(self.commits.repository, commit, hunt.name_of(hunt.problem.new))
        previous = self.commits.parent(commit, hunt.name_of(hunt.boundary.previous))
        culprit = Culprit(
            kind="commit",
            name=self.commits.name,
            value=commit,
            previous=previous,
            url=commit_page(self.commits.repository.path, commit),
            previous_url=commit_page(self.commits.repository.path, previous),
            detail=self.commits.repository.describe(commit),
            moves=moved_at_boundary(hunt),
            pull_request=pull_request.number,
            pull_request_url=pull_request.url,
        )
        if len(hunt.candidates.graph.parents[hunt.boundary.culprit]) > 1:
            self.progress.session.note(
                f"{short(commit)} is a merge, and no parent behaves like it: "
                "the change comes of joining their work, or of an edit in the merge itself"
            )
        self.progress.conclude(hunt, [culprit])
        self.progress.look_inside_later(commit, bump_space.Bumps.of_culprit(self.commits, hunt))

    def _from_fork(self, base: str, old: str, new: str, *, fix: bool) -> Hunt:
        """Search ends that have diverged. The change is on one of the two branches that leave their fork."""
        hunt = self.forwards(base, new, fix=fix, also_before=old)
        fork_is_like_new = hunt.answer.status == ("not-reproduced" if fix else "good-end-fails")
        if fork_is_like_new:
            hunt = self.forwards(base, old, fix=not fix)
            if hunt.answer.status in ("found", "range"):
                self.progress.session.note(
                    f"the ends fork at {short(base)}, which is like {short(new)}: "
                    f"the change is on the branch of {short(old)}"
                )
            return hunt
        if self.progress.settings.by_hand:
            return hunt
        # The fork stood in for the older end, which must still be what the user claims.
        check = self.progress.hunt(self.commits.pair(old, new, fix=fix), stop=_once_the_older_end_agrees)
        if check.answer.status in ("good-end-fails", "not-reproduced"):
            return check
        return hunt


def _once_the_older_end_agrees(hunt: Hunt) -> Answer | None:
    old = hunt.candidates.old
    if hunt.search.as_old[old] or old in hunt.search.untestable:
        return Answer("no-culprit")
    return None
