"""Holds the clues of a failure against what each commit changes, to tell which commits are likely."""

from __future__ import annotations

import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from matrix_bisect.envs.checkouts.git import GitFailed, Repository
from matrix_bisect.hunt.candidates import MOST_EXAMINED
from matrix_bisect.hunt.clues import Clues, Functions, Suspects
from matrix_bisect.search.graph import Graph
from matrix_bisect.search.prior import Circles, Hint

from .diffs import Changed, Comparisons, changed_files, changed_functions

_NATIVE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".f", ".f90")
_PROSE = (".md", ".rst")


@dataclass(frozen=True)
class CommitHints:
    """The commits of one search."""

    repository: Repository
    commits: Sequence[str]  # one for each node
    graph: Graph

    def circles(self, clues: Clues, nodes: Sequence[int]) -> Circles:
        """Return those of the nodes that each hint points to. The diffs of very many are not read."""
        node_of = {self.commits[node]: node for node in nodes}
        files: dict[str, list[str]] = {}
        circles: dict[Hint, set[str]] = defaultdict(set)
        if len(nodes) <= MOST_EXAMINED:
            comparisons = {commit: self._only_parent(node) for commit, node in node_of.items()}
            with contextlib.suppress(GitFailed):  # a search can do without hints, as when an old object is damaged
                files = changed_files(self.repository, comparisons)
                for commit, hint in self._by_the_runs(clues, comparisons, files):
                    circles[hint].add(commit)
        circles[Hint.NAMED] = self._named(clues.suspects, node_of, files)
        return {hint: [node_of[commit] for commit in commits] for hint, commits in circles.items()}

    def _only_parent(self, node: int) -> str | None:
        parents = self.graph.parents[node]
        return self.commits[parents[0]] if len(parents) == 1 else None

    def _by_the_runs(
        self, clues: Clues, comparisons: Comparisons, files: Mapping[str, Sequence[str]]
    ) -> Iterator[tuple[str, Hint]]:
        """Yield each commit with each hint that points to it."""
        has_native_code = clues.used.has_suffix(".so")

        @cache
        def has_functions(file: str) -> bool:
            return bool(clues.used.in_file(file) or clues.traceback.in_file(file))

        closer = {commit: comparisons[commit] for commit in files if any(map(has_functions, files[commit]))}
        to_read = {file for commit in closer for file in files[commit] if has_functions(file)}
        functions = changed_functions(self.repository, closer, sorted(to_read))
        for commit, changed in files.items():
            if clues.used and any(clues.used.has_file(file) or _may_be_used_unseen(file) for file in changed):
                yield commit, Hint.LOADED
            changes_native_code = has_native_code and any(file.endswith(_NATIVE) for file in changed)
            if changes_native_code or _overlap(functions.get(commit, {}), clues.used):
                yield commit, Hint.EXECUTED
            if _overlap(functions.get(commit, {}), clues.traceback):
                yield commit, Hint.IN_TRACEBACK

    def _named(self, suspects: Suspects, commits: Collection[str], files: Mapping[str, Sequence[str]]) -> set[str]:
        """Return the commits that the user suspects, or that change a path which the user suspects."""
        named = set()
        for suspect in suspects.names:
            path = posixpath.normpath(suspect).removeprefix(f"{self.repository.path}/")
            meant = {commit for commit in files if any(_is_under(file, path) for file in files[commit])}
            commit = self.repository.find(suspect)
            if commit and commit in commits:
                meant.add(commit)
            if meant:
                suspects.met.add(suspect)
            named |= meant
        return named


def _overlap(changed: Changed, known: Functions) -> bool:
    return any(functions & known.in_file(file) for file, functions in changed.items())


def _may_be_used_unseen(file: str) -> bool:
    """Return whether a run may depend on a file that no footprint lists, such as data, a lock or a build's settings."""
    is_hidden = file.startswith(".")  # such as the settings of CI
    return not file.endswith((".py", *_PROSE)) and not is_hidden


def _is_under(file: str, path: str) -> bool:
    """Return whether a file is at a path or in its folder. The path may be a pattern, and may start in any folder."""
    return f"/{path}/" in f"/{file}/" or fnmatchcase(file, path)
