"""Follows the lines of a commit: to later commits that may have mended it, and to earlier ones that it mends."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from matrix_bisect.envs.checkouts.git import Repository, literal
from matrix_bisect.envs.checkouts.undoing import is_prose

MOST_REWRITES = 5  # of one commit that are worth a run each

_MOST_WRITERS = 3
_MOST_CHAINS = 20
_LONGEST_CHAIN = 4
_CHANGED_LINE = re.compile(r"[-+](?![-+]{2} )\s*\S")  # in a patch, and not the header of a file
_SPECIAL_IN_PATTERNS = re.compile(r"[][\\.^$*+?(){}|]")  # re.escape also escapes what git would then misread
# These keep git's command line short.
_LONGEST_LINE = 200
_MOST_LINES = 30
_MOST_FILES = 200


class _Step(NamedTuple):
    """A commit, and the parent against which its changes are read."""

    commit: str
    parent: str


def first_to_rewrite(repository: Repository, commit: str, tip: str, ignored: Sequence[str] = ()) -> str | None:
    """Return the first later commit that adds or removes a line which `commit` changed, in a file not ignored."""
    return next(rewrites_of(repository, commit, tip, ignored), None)


def rewrites_of(
    repository: Repository, commit: str, tip: str, ignored: Sequence[str] = (), *, first: str | None = None
) -> Iterator[str]:
    """
    Yield each later commit that is the first to add or remove some line which `commit` changed, oldest first.

    With `first`, the lines are those of all the commits from that one to `commit`.
    """
    step = _Step(commit, f"{first or commit}^")
    files = _files_of(repository, step, ignored)
    if not files:
        return
    later = _LaterChanges(repository, commit, tip, files)
    lines = _most_telling(_changed_lines(repository, step, files))
    while rewrite := later.first(commit, lines, files):
        yield rewrite.commit
        rewritten = "\n".join(_changed_lines(repository, rewrite, files))
        lines = [line for line in lines if line not in rewritten]
        if not lines:
            return
        commit = rewrite.commit


def chains_of_rewrites(repository: Repository, commit: str, tip: str, ignored: Sequence[str] = ()) -> list[list[str]]:
    """
    Return for each file of a commit: the first to rewrite its lines there, the first to rewrite those, and so on.

    Lines that change all the time, as a version does, are left out.
    """
    files = _files_of(repository, _step_to(commit), ignored)
    if not files:
        return []
    later = _LaterChanges(repository, commit, tip, files)
    chains = [list(islice(later.chain_in(file), _LONGEST_CHAIN + 1)) for file in files[:_MOST_CHAINS]]
    return [chain for chain in chains if 0 < len(chain) <= _LONGEST_CHAIN]


def last_to_write(repository: Repository, commit: str, *, since: str, among: str | None = None) -> list[str]:
    """
    Return the last few commits after `since` that wrote a line which `commit` takes out, newest first.

    A line that some file had at `since` has only been moved or copied, and does not count. With `among`, only the files
    that this other commit changes too are read.
    """
    files = _files_of(repository, _step_to(commit))
    if among:
        files = sorted(set(files).intersection(_files_of(repository, _step_to(among))))
    removed = _most_telling(_changed_lines(repository, _step_to(commit), files, signs="-")) if files else []

    def writers_of(lines: Sequence[str]) -> list[str]:
        if not lines:
            return []
        options = ["--format=%H", "--min-parents=1", f"--max-count={_MOST_WRITERS}", _changing(lines)]
        return (repository.ask("log", *options, f"{since}..{commit}^", "--", *map(literal, files)) or "").split()

    def is_new(line: str) -> bool:
        return repository.ask("grep", "--quiet", "--fixed-strings", "-e", line, since) is None

    if not writers_of(removed):  # as for most fixes; this spares a search of the whole tree for each line
        return []
    return writers_of(list(filter(is_new, removed)))


class _LaterChanges:
    """
    The commits between one and a tip that change some of its files.

    A merge is read against each parent that has the first commit. So it also counts if it only drops a change.
    """

    def __init__(self, repository: Repository, commit: str, tip: str, files: Sequence[str]) -> None:
        self._repository = repository
        self._commit = commit
        listed = repository.run(
            "rev-list", "--reverse", "--topo-order", "--parents", "--ancestry-path", f"{commit}..{tip}"
        )
        self._parents = {child: parents for child, *parents in map(str.split, listed.splitlines())}
        self._touching = set(self._that_change(self._steps_after(commit), (), files))

    def first(self, after: str, lines: Sequence[str], files: Sequence[str]) -> _Step | None:
        """Return the first commit after another that changes one of these lines. With none, any change counts."""
        steps = [step for step in self._steps_after(after) if step.commit in self._touching]
        changing = set(self._that_change(steps, lines, files))
        return next((step for step in steps if step.commit in changing), None)

    def chain_in(self, file: str) -> Iterator[str]:
        """Yield the commits of which each is the first to rewrite what the one before did to a file."""
        step: _Step | None = _step_to(self._commit)
        while step:
            lines = _most_telling(_changed_lines(self._repository, step, [file]))
            if step := self.first(step.commit, lines, [file]):
                yield step.commit

    def _steps_after(self, commit: str) -> list[_Step]:
        """Return the steps that lead from a commit to the tip, oldest first."""
        reached = {commit}
        steps = []
        for child, parents in self._parents.items():
            for parent in parents:
                if parent in reached:
                    steps.append(_Step(child, parent))
                    reached.add(child)
        return steps

    def _that_change(self, steps: Sequence[_Step], lines: Sequence[str], files: Sequence[str]) -> list[str]:
        options = ["--stdin", "-r", "--name-only", "-z"]
        if lines:  # there are none in empty and binary files
            options.append(_changing(lines))
        with tempfile.NamedTemporaryFile("w") as requests:
            requests.writelines(f"{step.commit} {step.parent}\n" for step in steps)
            requests.flush()
            listed = self._repository.run("diff-tree", *options, "--", *map(literal, files), stdin=Path(requests.name))
        return [entry for entry in listed.split("\0") if entry in self._parents]


def _step_to(commit: str) -> _Step:
    return _Step(commit, f"{commit}^")


def _files_of(repository: Repository, step: _Step, ignored: Sequence[str] = ()) -> list[str]:
    files = repository.listing("diff", "--name-only", "-z", step.parent, step.commit, "--")
    return [file for file in files if file not in ignored and not is_prose(file)][:_MOST_FILES]


def _changed_lines(repository: Repository, step: _Step, files: Sequence[str], signs: str = "-+") -> set[str]:
    options = ("--unified=0", "--no-ext-diff", "--no-color")
    patch = repository.run("diff", *options, step.parent, step.commit, "--", *map(literal, files))
    return {line[1:].strip() for line in patch.splitlines() if _CHANGED_LINE.match(line) and line[0] in signs}


def _most_telling(lines: set[str]) -> list[str]:
    """Return the longest lines, as those are the least likely to be elsewhere."""
    usable = sorted(line for line in lines if len(line) < _LONGEST_LINE and "\0" not in line)
    return sorted(usable, key=len, reverse=True)[:_MOST_LINES]


def _changing(lines: Sequence[str]) -> str:
    """Return git's option for the commits that add or remove one of these lines."""
    return "-G" + "|".join(_SPECIAL_IN_PATTERNS.sub(r"\\\g<0>", line) for line in lines)
