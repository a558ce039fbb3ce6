"""A repository's commits, and the probe for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from matrix_bisect.envs.checkouts.git import UNSHALLOW, Repository
from matrix_bisect.failures.rewording import Rewording
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.model.probe import Probe
from matrix_bisect.model.recipe import Edit, Source
from matrix_bisect.search.graph import Graph
from matrix_bisect.spaces.dependency_days import OwnDay
from matrix_bisect.support.errors import UsageError

from .compiling import CommitBuilds
from .hints import CommitHints
from .ranges import Listings, Ranges
from .rewordings import rewordings_between

_SHORT = 10  # the digits of a commit that a message shows


def short(*commits: str) -> str:
    """Return commits as a message names them."""
    return " and ".join(commit[:_SHORT] for commit in commits)


@dataclass(frozen=True)
class Commits:
    """The commits of one project or dependency."""

    repository: Repository
    name: str
    probe: Callable[[str], Probe]
    first_parent: bool = False
    paths: Sequence[str] = ()  # a commit that changes nothing under these is taken to behave like its parent
    dated: Callable[[str], Probe | None] = lambda commit: None  # with the dependencies of its day
    # Where they are checked out: a submodule's folder, or the top. None if the project fetches them by itself.
    folder: str | None = "."
    spared: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by commit: files that undoing it leaves alone
    forced: frozenset[str] = frozenset()  # commits that are undone together with later changes to their lines
    undone_at: Callable[[str], tuple[str, ...]] = lambda commit: ()  # what a commit's probe reverts
    listings: Listings = field(default_factory=dict, compare=False, repr=False)  # shared with each changed copy

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(self.repository, self.first_parent, self.paths, self.listings)

    def probe_with(self, commit: str, *, dated: bool) -> Probe:
        """Return a commit's probe: with the dependencies of its day, if they are wanted and it has any."""
        if dated:
            return self.dated(commit) or self.probe(commit)
        return self.probe(commit)

    def fork(self, good: str, bad: str) -> str:
        """Return the nearest common ancestor of two ends, which is one of them unless they have diverged."""
        if good == bad:
            raise UsageError(f"both ends are the same commit, {short(good)}")
        if self._ranges.leads_to(good, bad):  # the usual case, in which the history is walked only once
            return good
        base = self.repository.ask("merge-base", good, bad)
        if not base:
            remedy = UNSHALLOW if self.repository.is_shallow else "Choose ends from one history"
            raise UsageError(f"{short(good, bad)} have no common ancestor. {remedy}")
        return base

    def has_branches_beside(self, old: str, new: str) -> bool:
        """Return whether some of the commits that are searched between two others do not descend from the older."""
        if self.first_parent:
            return False
        counting = ("rev-list", "--count", f"{old}..{new}")
        return self.repository.run(*counting) != self.repository.run(*counting, "--ancestry-path")

    def between(self, old: str, new: str, *, fix: bool, also_before: str | None = None) -> Candidates:
        """Return the commits from `old` to its descendant `new`. None in the history of `also_before` is blamed."""
        graph, names, forks = self._ranges.graph(old, new, also_before)

        @cache
        def rewordings(older: int, newer: int, message: str) -> frozenset[Rewording]:
            return rewordings_between(self.repository, names[older], names[newer], message)

        return replace(self._candidates(names, graph, fix), old=names.index(old), before=forks, rewordings=rewordings)

    def pair(self, old: str, new: str, *, fix: bool) -> Candidates:
        """Return just two commits, whatever lies between them."""
        return self._candidates((old, new), Graph.line(2), fix)

    def project_at(self, commit: str) -> Source:
        """Return how a commit is set up. Only for the commits of the user's project."""
        source = self.probe(commit).recipe.project
        assert source
        return source

    def with_project(self, **fields: Any) -> Commits:
        """Return the same commits, with some fields of the project's `Source` replaced."""

        def probe(commit: str) -> Probe:
            original = self.probe(commit)
            assert original.recipe.project
            source = replace(original.recipe.project, **fields)
            return replace(original, recipe=replace(original.recipe, project=source))

        return replace(self, probe=probe)

    def oldest_first(self, good: str, bad: str) -> tuple[str, str]:
        """Return two ends with the bad one first if it is an ancestor of the good one, and else as they are."""
        if not self._ranges.leads_to(good, bad) and self.repository.is_ancestor(bad, good):
            return bad, good
        return good, bad

    def without(self, undone: Sequence[str], mended_by: Mapping[str, str] | None = None) -> Commits:
        """
        Return the same history with some commits reverted, wherever they are ancestors. They are given oldest first.

        One that was mended is left alone from the commit that mended it onwards.
        """

        @cache
        def to_undo(commit: str) -> tuple[str, ...]:
            return self.open_at(commit, undone, mended_by or {})[::-1]

        def reverting(probe: Probe, commit: str) -> Probe:
            are_plain_reverts = self.spared.keys().isdisjoint(undone) and self.forced.isdisjoint(undone)
            if self.folder == "." and are_plain_reverts:
                return replace(probe, undo=(*to_undo(commit), *probe.undo))
            return probe.with_edits(*map(self._undoing, to_undo(commit)))

        def dated(commit: str) -> Probe | None:
            probe = self.dated(commit)
            return probe and reverting(probe, commit)

        return replace(
            self,
            probe=lambda commit: reverting(self.probe(commit), commit),
            dated=dated,
            undone_at=lambda commit: (*self.undone_at(commit), *to_undo(commit)[::-1]),
        )

    def _undoing(self, commit: str) -> Edit:
        repository = "" if self.folder in (".", None) else str(self.repository.path)
        edit = Edit("undo", self.folder or "", commit, repository)
        return replace(edit, spared=self.spared.get(commit, ()), forced=commit in self.forced)

    def forcing(self, *commits: str) -> Commits:
        """Return the same history, in which `without` will undo these commits whole, and by force."""
        spared = {other: files for other, files in self.spared.items() if other not in commits}
        return replace(self, spared=spared, forced=self.forced.union(commits))

    def without_by_force(self, undone: Sequence[str], mended_by: Mapping[str, str] | None = None) -> Commits:
        """Return the same history with some commits undone by force."""
        return self.forcing(*undone).without(undone, mended_by)

    def open_at(self, commit: str, breaks: Sequence[str], mended_by: Mapping[str, str]) -> tuple[str, ...]:
        """Return the breaks that a commit has in its history, without those whose mending it has too."""
        is_ancestor = self.repository.is_ancestor
        present = [other for other in breaks if is_ancestor(other, commit)]
        return tuple(other for other in present if other not in mended_by or not is_ancestor(mended_by[other], commit))

    def parent(self, commit: str, tested: str) -> str:
        """Return the real parent of a commit that `tested` stood for."""
        parents = self.repository.run("rev-parse", f"{commit}^@").split()
        if tested in parents:
            return tested
        for parent in parents:
            if self.repository.is_ancestor(tested, parent):
                return parent
        return tested

    def at_date(self, moment: str, tip: str = "HEAD") -> str:
        """Return what a branch pointed to at a moment, as near as its first parents tell."""
        repository = self.repository
        found = repository.run("rev-list", "-1", "--first-parent", f"--before={moment}", repository.commit(tip), "--")
        if not found:
            remedy = f". {UNSHALLOW}" if repository.is_shallow else ""
            raise UsageError(f"no commit is as old as {moment}{remedy}")
        return found

    def earlier(self, commit: str) -> list[str]:
        """Return the commits from this one back to the first, along first parents."""
        return self.repository.run("rev-list", "--first-parent", commit, "--").split()

    def _candidates(self, names: Sequence[str], graph: Graph, fix: bool) -> Candidates:
        builds = None
        if self.folder == ".":  # the commits inside a submodule or a hash are not what gets built
            builds = CommitBuilds(self.repository, names, graph, self.probe(names[-1]).recipe)
        return Candidates(
            kind="commit",
            name=self.name,
            names=names,
            probe=lambda node: self.probe(names[node]),
            graph=graph,
            fix=fix,
            fallback=OwnDay(lambda node: self.dated(names[node]), "commit's date"),
            declare_their_environment=True,
            if_ends_disagree="Built from source, it does not behave as it did before.",
            hints=CommitHints(self.repository, names, graph).circles,
            builds=builds,
            detail=lambda node: self.repository.describe(names[node]),
        )
