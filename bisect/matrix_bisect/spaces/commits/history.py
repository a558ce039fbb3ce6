"""The commits between two others."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from matrix_bisect.envs.checkouts.git import UNSHALLOW, Repository
from matrix_bisect.hunt.candidates import Candidates
from matrix_bisect.model.probe import Probe
from matrix_bisect.search.graph import Graph
from matrix_bisect.support.errors import UsageError

_History = tuple[dict[str, list[str]], dict[str, str]]


@dataclass(frozen=True)
class Commits:
    repository: Repository
    name: str
    probe: Callable[[str], Probe]
    first_parent: bool = False
    paths: Sequence[str] = ()
    dated: Callable[[str], Probe | None] = lambda commit: None  # with the dependencies of its day
    _histories: dict[tuple[str, ...], _History] = field(default_factory=dict, init=False)

    def fork(self, good: str, bad: str) -> str:
        """Their nearest common ancestor, which is one of them unless they have diverged."""
        if good == bad:
            raise UsageError(f"both ends are the same commit, {good[:10]}")
        if good in self._history(bad, [good])[1]:  # the usual case, in which the history is walked only once
            return good
        base = self.repository.ask("merge-base", good, bad)
        if not base:
            remedy = UNSHALLOW if self.repository.is_shallow else "Choose ends from one history"
            raise UsageError(f"{good[:10]} and {bad[:10]} have no common ancestor. {remedy}")
        return base

    def space(self, old: str, new: str, *, fix: bool, also_before: str | None = None) -> Candidates:
        """`old` is an ancestor of `new`. Nothing in the history of `also_before` is a candidate."""
        parents, trees = self._history(new, [old, *filter(None, [also_before])])
        same = self._equivalents(parents, trees, old, new)
        kept = {
            commit: tuple(dict.fromkeys(same.get(parent, parent) for parent in some))
            for commit, some in parents.items()
            if commit not in same
        }
        top = same.get(new, new)
        if top not in kept:
            if self.paths:
                raise UsageError(f"nothing under {', '.join(self.paths)} differs between {old[:10]} and {new[:10]}")
            top, kept = new, {new: (old,)}  # the same files at both ends: let the probes say so
        if not any(old in some for some in kept.values()):
            last = top
            while kept[last] and kept[last][0] in kept:
                last = kept[last][0]
            kept[last] = (*kept[last], old)
        graph, names = Graph.walk(top, kept)
        if old not in names:
            graph, names = Graph.walk(top, {**kept, top: (*kept[top], old)})
        before = frozenset(node for node, name in enumerate(names) if name not in kept and name != old)
        return replace(self._over(names, fix), graph=graph, old=names.index(old), before=before)

    def pair(self, old: str, new: str, *, fix: bool) -> Candidates:
        """Just two commits, whatever lies between them."""
        return self._over((old, new), fix)

    def _over(self, names: Sequence[str], fix: bool) -> Candidates:
        return Candidates(
            "commit", self.name, names, lambda node: self.probe(names[node]), Graph.line(2), fix=fix,
            dated=lambda node: self.dated(names[node]),
        )  # fmt: skip

    def without(self, undone: Sequence[str]) -> Commits:
        """Return the same history with these commits reverted, wherever they are ancestors."""

        @cache
        def behind(commit: str) -> tuple[str, ...]:
            return tuple(other for other in reversed(undone) if self.repository.is_ancestor(other, commit))

        def reverting(probe: Probe, commit: str) -> Probe:
            return replace(probe, undo=(*behind(commit), *probe.undo))

        def dated(commit: str) -> Probe | None:
            probe = self.dated(commit)
            return probe and reverting(probe, commit)

        return replace(self, probe=lambda commit: reverting(self.probe(commit), commit), dated=dated)

    def first_to_rewrite(self, commit: str, tip: str) -> str | None:
        """Return the first later commit that adds or removes a line which `commit` changed."""
        code = (f"{commit}^", commit, "--", ":(top,exclude)*.md", ":(top,exclude)*.rst")
        patch = self.repository.run("diff", "--unified=0", "--no-ext-diff", "--no-color", *code)
        lines = {line[1:].strip() for line in patch.splitlines() if re.match(r"[-+](?![-+]{2} )\s*\S", line)}
        telling = sorted((line for line in lines if len(line) < 200), key=lambda line: (-len(line), line))[:30]
        files = self.repository.listing("diff", "--name-only", "-z", *code)[:200]
        pattern = "|".join(re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", line) for line in telling)
        options = ["--reverse", "--ancestry-path", "--format=%H", "--no-patch", f"-G{pattern}"]
        paths = (f":(top,literal){file}" for file in files)
        if not pattern:  # it added or removed only empty or binary files
            options = options[:-1]
        found = files and self.repository.ask("log", *options, f"{commit}..{tip}", "--", *paths)
        return found.split()[0] if found else None

    def parent(self, commit: str, tested: str) -> str:
        """The real parent of `commit` that `tested` stood for."""
        parents = self.repository.run("rev-parse", f"{commit}^@").split()
        behind = (parent for parent in parents if self.repository.is_ancestor(tested, parent))
        return tested if tested in parents else next(behind, tested)

    def _history(self, new: str, older: Sequence[str]) -> _History:
        """The parents of each commit in the range, children first, and the trees of those around it too."""
        if known := self._histories.get((new, *older)):
            return known
        first = ["--first-parent"] if self.first_parent else []
        listed = self.repository.run(
            "rev-list", "--topo-order", "--boundary", "--no-commit-header", "--format=%m %H %T %P", *first,
            new, *(f"^{commit}" for commit in older), "--",
        )  # fmt: skip
        parents, trees = {}, {}
        for line in listed.splitlines():
            mark, commit, tree, *some = line.split()
            trees[commit] = tree
            if mark != "-":
                parents[commit] = some[:1] if self.first_parent else some
        if self.repository.is_shallow and not all(parents.values()):
            raise UsageError(f"the history between the two ends is cut off. {UNSHALLOW}")
        self._histories[(new, *older)] = parents, trees
        return parents, trees

    def _equivalents(self, parents: dict[str, list[str]], trees: dict[str, str], old: str, new: str) -> dict[str, str]:
        """A commit that changes nothing that matters stands for its parent, and shares its result."""
        touching = None
        if self.paths:
            first = ["--first-parent"] if self.first_parent else []
            listed = self.repository.run("rev-list", "--full-history", *first, new, f"^{old}", "--", *self.paths)
            touching = set(listed.split())
        same: dict[str, str] = {}
        for commit in reversed(parents):
            some = parents[commit]
            twin = next((parent for parent in some if trees.get(parent) == trees[commit]), None)
            if touching is not None and some and not twin:
                if commit not in touching:
                    twin = some[0]
                elif len(some) > 1:
                    twin = next((parent for parent in some if self._same_under_paths(parent, commit)), None)
            if twin:
                same[commit] = same.get(twin, twin)
        return same

    def _same_under_paths(self, one: str, other: str) -> bool:
        return self.repository.ask("diff-tree", "--quiet", "-r", one, other, "--", *self.paths) is not None

    def at_date(self, moment: str, tip: str = "HEAD") -> str:
        """What the branch pointed to then, as near as its first parents tell."""
        found = self.repository.run(
            "rev-list", "-1", "--first-parent", f"--before={moment}", self.repository.commit(tip), "--"
        )
        if not found:
            raise UsageError(
                f"no commit is as old as {moment}" + (f". {UNSHALLOW}" if self.repository.is_shallow else "")
            )
        return found

    def earlier(self, commit: str) -> list[str]:
        """From it back to the first commit."""
        return self.repository.run("rev-list", "--first-parent", commit, "--").split()
