"""Reverts commits in a checkout of ours, to see whether a failure goes with them."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed

from .git import Repository, literal

# The paths of files that only people read: documentation, changelogs and lists of authors.
_PROSE = re.compile(r"(?i).*\.(md|rst)|(.*/)?(changes|changelog|history|news|authors|contributors)(\.txt)?")
_ANY_IDENTITY = ("-c", "user.name=-", "-c", "user.email=-")  # the machine may have none
_MOST_FILES = 200  # of a commit that is undone in part; each takes a few calls of git


def is_prose(path: str) -> bool:
    """Return whether a file is one that only people read."""
    return bool(_PROSE.fullmatch(path))


def undo(repository: Repository, commit: str, spared: Sequence[str] = (), *, forced: bool = False) -> None:
    """
    Revert a commit, and a merge to its first parent. A submodule that it moved is put back only in the index.

    The `spared` files are left as they are. So is the changelog if it conflicts, as it does for nearly every commit.
    If it is `forced`, lines that conflict become what they were before the commit.
    """
    options = ["--no-commit", "--mainline=1"]
    if forced:
        options.append("--strategy-option=theirs")
    applied = repository.ask(*_ANY_IDENTITY, "revert", *options, commit) is not None
    repository.ask("revert", "--quit")  # this ends the revert, and keeps its changes and its conflicts
    conflicts = [] if applied else repository.listing("diff", "--name-only", "-z", "--diff-filter=U")
    can_be_left = bool(conflicts) and all(path in spared or is_prose(path) for path in conflicts)
    if not applied and not can_be_left:
        raise SetupFailed("conflict", f"{commit[:10]} cannot be reverted here")
    for path in {*conflicts, *spared}:
        repository.run("reset", "--quiet", "HEAD", "--", literal(path))
        if repository.ask("checkout", "HEAD", "--", literal(path)) is None:  # it has been deleted since
            repository.run("clean", "--force", "--quiet", "--", literal(path))


def files_to_spare(repository: Repository, commit: str, tip: str) -> tuple[str, ...]:
    """Return the files in which a commit no longer reverts at `tip`, or none if that leaves nothing to revert."""
    changed = [path for path in _changed_files(repository, f"{commit}^", commit) if not is_prose(path)]
    if not 1 < len(changed) <= _MOST_FILES:
        return ()
    changed_since = set(_changed_files(repository, commit, tip))
    stuck = tuple(path for path in changed if path in changed_since and not _reverts(repository, commit, tip, path))
    return stuck if len(stuck) < len(changed) else ()


def _changed_files(repository: Repository, old: str, new: str) -> list[str]:
    return repository.listing("diff", "--name-only", "--no-renames", "-z", old, new, "--")


def _reverts(repository: Repository, commit: str, tip: str, path: str) -> bool:
    """Return whether a commit's change to one file can be taken back at `tip`, where the file has changed again."""
    now, after, before = (repository.read(revision, path) for revision in (tip, commit, f"{commit}^"))
    if now == before:
        return True
    if now is None or after is None or before is None:
        return False
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("now", "after", "before")]
        for file, content in zip(files, (now, after, before), strict=True):
            file.write_bytes(content)
        return repository.ask("merge-file", "--quiet", *files) is not None
