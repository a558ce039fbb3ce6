"""
The breaks that are known, and what the commits do with some of them undone.

A break is undone exactly where that is possible, or else but for files that have no part in it. Force, which takes
back later changes to its lines too, is only tried at the bad end.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from matrix_bisect.hunt.checks import Seen
from matrix_bisect.hunt.driver import Hunt
from matrix_bisect.model.events import Event
from matrix_bisect.model.probe import FAILURES

from .history import Commits, short
from .hunts import CommitHunts, culprit_of, look_at
from .rewrites import MOST_REWRITES, first_to_rewrite, rewrites_of
from .sparing import sparing_harmless_files


@dataclass(eq=False)
class Break:
    """A commit at which the failure begins, once all earlier breaks are undone."""

    hunt: Hunt
    commit: str
    rewrite: str | None  # the first later commit that changes its lines
    later_rewrites: list[str] | None = None  # of its other lines, once they have been looked for
    mended_by: str | None = None
    unjudged_rewrites: list[str] = field(default_factory=list)  # each may have mended it, before it was made again
    # What has been tried:
    was_split: bool = False  # to undo only a part of it
    was_traced: bool = False  # to find a commit that made it again

    @property
    def rewrites(self) -> list[str]:
        """All known rewrites, oldest first."""
        return [self.rewrite, *(self.later_rewrites or ())] if self.rewrite else []


@dataclass(frozen=True)
class Run:
    """What a commit showed with some others undone."""

    commit: str
    undone: tuple[str, ...]
    seen: Seen


class Breaks:
    """The breaks before the commit `bad`, starting from the one that the `first` search has found."""

    def __init__(self, hunts: CommitHunts, first: Hunt, bad: str, of_other_failures: Sequence[str] = ()) -> None:
        self.hunts = hunts
        self.commits = hunts.commits  # says in what manner each break is undone
        self.repository = hunts.commits.repository
        self.first = first
        self.bad = bad
        self.all: list[Break] = []  # oldest first
        self.seen: dict[tuple[str, tuple[str, ...]], Seen] = {}  # by commit, and what was undone there
        self.search_for_hidden: Hunt | None = None  # for a break that is known to exist, and could not be found
        self.has_a_hidden_one = False
        self.was_forced = False  # whether the bad end has passed only with the breaks undone by force
        self.of_other_failures = of_other_failures

        steady = first.search.fails.keys() - first.search.passes.keys()
        for node in steady | {first.problem.bad}:
            self.seen[first.name_of(node), ()] = Seen("bad", first.outcome_at(node))
        self._seen_by_first = set(self.seen)
        self.add(first)

    # What is known

    @property
    def open(self) -> list[Break]:
        """The breaks that are not known to be mended, oldest first."""
        return [one for one in self.all if not one.mended_by]

    @property
    def mended_by(self) -> dict[str, str]:
        """The commit that mended each of the others."""
        return {one.commit: one.mended_by for one in self.all if one.mended_by}

    @property
    def undone(self) -> list[str]:
        """The commits that are undone at the bad end."""
        return self.undone_but(None)

    @property
    def rest_on_later_failures(self) -> bool:
        """Whether what is known goes beyond the first search, by failures that were seen after it."""
        return any(seen.outcome.kind in FAILURES for key, seen in self.seen.items() if key not in self._seen_by_first)

    @property
    def name_of_bad_end(self) -> str:
        """Words for the commit `bad`. Inside a release or a bump, it is not the end that the user gave."""
        progress = self.hunts.progress
        if progress.bump_followed or any(culprit.kind == "version" for culprit in progress.culprits):
            return f"{self.commits.name} commit {short(self.bad)}"
        return "the bad end"

    def add(self, hunt: Hunt) -> None:
        """Add the break that a search has found."""
        commit = culprit_of(hunt)
        position = sum(not self.repository.is_ancestor(commit, one.commit) for one in self.all)
        self.all.insert(position, Break(hunt, commit, first_to_rewrite(self.repository, commit, self.bad)))

    def undone_but(self, kept: Break | None) -> list[str]:
        """Return the commits to undo at the bad end, so that only one break is left there."""
        others = [one.commit for one in self.open if one is not kept]
        return list(dict.fromkeys([*self.of_other_failures, *others]))

    def present_at(self, commit: str, but: Break | None = None) -> tuple[str, ...]:
        """Return the breaks that a commit suffers from."""
        return self.commits.open_at(commit, [one.commit for one in self.all if one is not but], self.mended_by)

    def before_rewrite(self, one: Break) -> str | None:
        """Return the last commit that has a break's lines as it left them, unless that is the break itself."""
        if one.rewrite is None:
            return None
        parent = self.repository.commit(f"{one.rewrite}^")
        return None if parent == one.commit else parent

    # Runs

    def look(self, commit: str, undone: Sequence[str], hunt: Hunt | None = None) -> Seen:
        """Run a commit with some others undone, unless that was done before."""
        key = (commit, tuple(undone))
        if key not in self.seen:
            may_clear_a_break = commit != self.bad
            commits = self.commits.without(undone)
            all_undone = commits.undone_at(commit)  # with any masks
            label = f"{commit} without {short(*all_undone)}" if all_undone else commit
            self.seen[key] = look_at(hunt or self.first, commits, commit, label, decisive=may_clear_a_break)
        return self.seen[key]

    def look_without_any(self, commit: str) -> Seen:
        """Run a commit with all the breaks undone that it suffers from."""
        return self.look(commit, self.present_at(commit))

    def undo_at_bad_end(self, but: Break | None = None) -> Seen:
        """Run the bad end with the open breaks undone."""
        undone, first = self.undone_but(but), self.first
        first_parent = first.candidates.graph.parents[first.problem.bad][0]
        if undone == [self.bad] and first_parent == first.boundary.previous:
            return Seen("good", first.outcome_at(first_parent))  # the bad end without its last commit has run already
        if (self.bad, tuple(undone)) not in self.seen:
            first.session.emit(Event("step", f"Undoing {short(*undone)} at {self.name_of_bad_end}"))
        return self.look(self.bad, undone)

    def runs_after(self, rewrite: str, one: Break) -> list[Run]:
        """Run the commits from a break's rewrite on, with all other breaks undone, until one can be judged."""
        runs = []
        for commit in self._commits_from(rewrite):
            undone = self.present_at(commit, but=one)
            runs.append(Run(commit, undone, self.look(commit, undone, one.hunt)))
            if runs[-1].seen.judgement != "untestable":
                break
        return runs

    def _commits_from(self, rewrite: str) -> Iterator[str]:
        """Yield a commit that rewrote a break. For the case that it cannot be tested, yield later ones too."""
        yield rewrite
        next_rewrite = first_to_rewrite(self.repository, rewrite, self.bad)
        if next_rewrite:
            yield self.repository.commit(f"{next_rewrite}^")
            return
        later = self.repository.run("rev-list", "--reverse", "--ancestry-path", f"{rewrite}..{self.bad}").split()
        distance = 1
        while distance < len(later):
            yield later[distance - 1]
            distance *= 2
        yield self.bad

    # Where a break no longer reverts

    def try_another_way(self) -> bool:
        """Take the next step for breaks that cannot be undone at the bad end. Return whether there was one."""
        return self._spare_harmless_files() or self._find_later_rewrites()

    def _spare_harmless_files(self) -> bool:
        """From now on undo a break only where it still reverts, if that ends its failure. Return whether one does."""
        for one in self.open:
            if one.was_split:
                continue
            one.was_split = True
            if commits := sparing_harmless_files(self.commits, one.hunt, self.present_at(one.commit), self.bad):
                self.commits = commits
                self.seen = {key: seen for key, seen in self.seen.items() if one.commit not in key[1]}
                one.rewrite = first_to_rewrite(self.repository, one.commit, self.bad, commits.spared[one.commit])
                one.later_rewrites = None
                return True
        return False

    def _find_later_rewrites(self) -> bool:
        """Look up the rewrites that follow the first of each open break. Return whether any is new."""
        unexamined = [one for one in self.open if one.later_rewrites is None]
        for one in unexamined:
            rewrites = rewrites_of(self.repository, one.commit, self.bad, self.commits.spared.get(one.commit, ()))
            one.later_rewrites = list(islice(rewrites, 1, MOST_REWRITES))
        return any(one.later_rewrites for one in unexamined)

    def by_force(self) -> Commits:
        """Return the history in which the open breaks that were rewritten are undone by force."""
        return self.commits.forcing(*(one.commit for one in self.open if one.rewrite))

    def undo_by_force_at_bad_end(self) -> Seen:
        """Run the bad end with the open breaks undone, by force where they were rewritten."""
        label = f"{self.bad} without {short(*self.undone)}, by force"
        return look_at(self.first, self.by_force().without(self.undone), self.bad, label)

    def replace_all(self, hunt: Hunt, commits: Commits) -> None:
        """Forget the known breaks, as undoing the one that this search has found is enough."""
        self.all.clear()
        self.commits = replace(self.commits, spared=commits.spared)
        self.add(hunt)
