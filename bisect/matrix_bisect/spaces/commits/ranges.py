"""Makes a graph of the commits between two others. Commits that must behave alike become one node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from matrix_bisect.envs.checkouts.git import UNSHALLOW, Repository
from matrix_bisect.search.graph import Graph
from matrix_bisect.support.errors import UsageError

_Parents = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class _Listing:
    """What git says about a range."""

    parents: _Parents  # of each commit in the range, children first
    trees: dict[str, str]  # of those, and of the commits just before the range


Listings = dict[object, _Listing]  # the ranges that have been read


@dataclass(frozen=True)
class Ranges:
    """The ranges of one repository. Each is read from git once."""

    repository: Repository
    first_parent: bool
    paths: Sequence[str]
    listings: Listings

    def leads_to(self, old: str, new: str) -> bool:
        """Return whether the history of `new` runs into `old`."""
        return old in self._list(new, [old]).trees

    def graph(self, old: str, new: str, also_before: str | None) -> tuple[Graph, Sequence[str], frozenset[int]]:
        """Return the graph from `old` to `new`, the commit of each node, and the nodes where branches forked."""
        listing = self._list(new, [old, also_before] if also_before else [old])
        stands_for = self._equivalents(listing, old, new)
        parents: _Parents = {}
        for commit, own in listing.parents.items():
            if commit not in stands_for:
                parents[commit] = tuple(dict.fromkeys(stands_for.get(parent, parent) for parent in own))

        top = stands_for.get(new, new)
        if top not in parents:
            if self.paths:
                raise UsageError(f"nothing under {', '.join(self.paths)} differs between {old[:10]} and {new[:10]}")
            top, parents = new, {new: (old,)}  # the same files at both ends: let the probes say so

        # The older end must be a node, although the first parents may pass it by.
        if not any(old in own for own in parents.values()):
            oldest = top
            while parents[oldest] and parents[oldest][0] in parents:
                oldest = parents[oldest][0]
            parents[oldest] = (*parents[oldest], old)
        graph, names = Graph.walk(top, parents)
        if old not in names:
            graph, names = Graph.walk(top, {**parents, top: (*parents[top], old)})
        forks = frozenset(node for node, name in enumerate(names) if name not in parents and name != old)
        return graph, names, forks

    def _rev_list(self, *arguments: str) -> str:
        first_parent = ["--first-parent"] if self.first_parent else []
        return self.repository.run("rev-list", *first_parent, *arguments)

    def _list(self, new: str, older: Sequence[str]) -> _Listing:
        key = (self.repository, self.first_parent, new, *older)
        if key in self.listings:
            return self.listings[key]
        layout = ("--topo-order", "--boundary", "--no-commit-header", "--format=%m %H %T %P")
        listing = _Listing({}, {})
        for line in self._rev_list(*layout, new, *(f"^{commit}" for commit in older), "--").splitlines():
            mark, commit, tree, *parents = line.split()
            listing.trees[commit] = tree
            is_in_range = mark != "-"
            if is_in_range:
                listing.parents[commit] = tuple(parents[:1] if self.first_parent else parents)
        if self.repository.is_shallow and not all(listing.parents.values()):
            raise UsageError(f"the history between the two ends is cut off. {UNSHALLOW}")
        self.listings[key] = listing
        return listing

    def _equivalents(self, listing: _Listing, old: str, new: str) -> dict[str, str]:
        """Return, for each commit that changes nothing that matters, the ancestor whose result it shares."""
        touching: set[str] = set()
        if self.paths:
            touching = set(self._rev_list("--full-history", new, f"^{old}", "--", *self.paths).split())
        stands_for: dict[str, str] = {}
        for commit in reversed(listing.parents):
            if twin := self._parent_alike(commit, listing, touches_paths=commit in touching):
                stands_for[commit] = stands_for.get(twin, twin)
        return stands_for

    def _parent_alike(self, commit: str, listing: _Listing, *, touches_paths: bool) -> str | None:
        """Return a parent that has the same files as a commit, or the same under `paths`."""
        parents = listing.parents[commit]
        for parent in parents:
            if listing.trees.get(parent) == listing.trees[commit]:
                return parent
        if not self.paths or not parents:
            return None
        if not touches_paths:
            return parents[0]
        if len(parents) > 1:
            for parent in parents:
                if self.repository.ask("diff-tree", "--quiet", "-r", parent, commit, "--", *self.paths) is not None:
                    return parent
        return None
