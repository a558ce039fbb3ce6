"""Follows the lines of a commit: to later commits that may have mended it, and to earlier ones that it mends."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from matrix_bisect.envs.checkouts.git import Repository, literal

MOST_REWRITES = 5  # of one commit that are worth a run each
_MOST_WRITERS = 3

_NOT_PROSE = (":(top,exclude)*.md", ":(top,exclude)*.rst")
_CHANGED_LINE = re.compile(r"[-+](?![-+]{2} )\s*\S")  # in a patch, and not the header of a file
_SPECIAL_IN_PATTERNS = re.compile(r"[][\\.^$*+?(){}|]")  # re.escape also escapes what git would then misread
# These keep git's command line short.
_LONGEST_LINE = 200
_MOST_LINES = 30
_MOST_FILES = 200


def first_to_rewrite(repository: Repository, commit: str, tip: str, ignored: Sequence[str] = ()) -> str | None:
    """Return the first later commit that adds or removes a line which `commit` changed, in a file not ignored."""
    return next(rewrites_of(repository, commit, tip, ignored), None)


def rewrites_of(repository: Repository, commit: str, tip: str, ignored: Sequence[str] = ()) -> Iterator[str]:
    """Yield each later commit that is the first to add or remove some line which `commit` changed, oldest first."""
    left_out = [*_NOT_PROSE, *(f":(top,exclude,literal){path}" for path in ignored)]
    files = repository.listing("diff", "--name-only", "-z", f"{commit}^", commit, "--", *left_out)[:_MOST_FILES]
    if not files:
        return
    paths = [literal(file) for file in files]
    lines = _most_telling(_changed_lines(repository, f"{commit}^", commit, left_out))
    while rewrite := _next_to_change(repository, lines, paths, f"{commit}..{tip}"):
        yield rewrite
        parents = repository.run("rev-parse", f"{rewrite}^@").split()  # a merge's own changes differ from each
        changes = [_changed_lines(repository, parent, rewrite, paths) for parent in parents]
        rewritten = "\n".join(set.intersection(*changes))
        lines = [line for line in lines if line not in rewritten]
        if not lines:
            return
        commit = rewrite


def rewrites_of_rewrites(repository: Repository, commit: str, tip: str, ignored: Sequence[str] = ()) -> Iterator[str]:
    """Yield the first commit to rewrite a commit's lines, then the first to rewrite that one's, and so on."""
    own = repository.listing("diff", "--name-only", "-z", f"{commit}^", commit)
    while rewrite := first_to_rewrite(repository, commit, tip, ignored):
        yield rewrite
        changed = repository.listing("diff", "--name-only", "-z", f"{rewrite}^", rewrite)
        commit, ignored = rewrite, [*ignored, *(path for path in changed if path not in own)]


def last_to_write(repository: Repository, commit: str, *, since: str) -> list[str]:
    """Return the last few commits after `since` that wrote a line which `commit` takes out, newest first."""
    files = repository.listing("diff", "--name-only", "-z", f"{commit}^", commit, "--", *_NOT_PROSE)[:_MOST_FILES]
    lines = _most_telling(_changed_lines(repository, f"{commit}^", commit, _NOT_PROSE, signs="-"))
    if not lines:
        return []
    options = ["--format=%H", f"--max-count={_MOST_WRITERS}", _changing(lines)]
    return (repository.ask("log", *options, f"{since}..{commit}^", "--", *map(literal, files)) or "").split()


def _changed_lines(
    repository: Repository, parent: str, commit: str, paths: Sequence[str], signs: str = "-+"
) -> set[str]:
    patch = repository.run("diff", "--unified=0", "--no-ext-diff", "--no-color", parent, commit, "--", *paths)
    return {line[1:].strip() for line in patch.splitlines() if _CHANGED_LINE.match(line) and line[0] in signs}


def _changing(lines: Sequence[str]) -> str:
    """Return git's option for the commits that add or remove one of these lines."""
    return "-G" + "|".join(_SPECIAL_IN_PATTERNS.sub(r"\\\g<0>", line) for line in lines)


def _most_telling(lines: set[str]) -> list[str]:
    """Return the longest lines, as those are the least likely to be elsewhere."""
    usable = sorted(line for line in lines if len(line) < _LONGEST_LINE)
    return sorted(usable, key=len, reverse=True)[:_MOST_LINES]


def _next_to_change(repository: Repository, lines: Sequence[str], paths: Sequence[str], commits: str) -> str | None:
    """Return the first of some commits that changes one of these lines. With no lines, any change to a path counts."""
    # Every merge is listed, but with files only if it changes them itself, against each of its parents.
    options = ["--reverse", "--ancestry-path", "--diff-merges=combined", "--format=%x00%H", "--name-only"]
    if lines:  # there are none in empty and binary files
        options.append(_changing(lines))
    listed = repository.ask("log", *options, commits, "--", *paths) or ""
    for entry in listed.split("\0"):
        commit, _, files = entry.partition("\n")
        if files.strip():
            return commit
    return None
