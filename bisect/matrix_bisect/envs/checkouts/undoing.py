"""Reverts commits in a checkout of ours, to see whether a failure goes with them."""

from __future__ import annotations

import re

from matrix_bisect.envs.errors import SetupFailed

from .git import Repository, literal

# The paths of files that only people read: documentation, changelogs and lists of authors.
_PROSE = re.compile(r"(?i).*\.(md|rst)|(.*/)?(changes|changelog|history|news|authors|contributors)(\.txt)?")
_ANY_IDENTITY = ("-c", "user.name=-", "-c", "user.email=-")  # the machine may have none


def is_prose(path: str) -> bool:
    """Return whether a file is one that only people read."""
    return bool(_PROSE.fullmatch(path))


def undo(repository: Repository, commit: str) -> None:
    """
    Revert a commit, and a merge to its first parent. A submodule that it moved is put back only in the index.

    Nearly every commit conflicts in the changelog, which is then left as it is.
    """
    applied = repository.ask(*_ANY_IDENTITY, "revert", "--no-commit", "--mainline=1", commit) is not None
    repository.ask("revert", "--quit")  # this ends the revert, and keeps its changes and its conflicts
    if applied:
        return
    conflicts = repository.listing("diff", "--name-only", "-z", "--diff-filter=U")
    only_prose_conflicts = bool(conflicts) and all(map(is_prose, conflicts))
    if not only_prose_conflicts:
        raise SetupFailed("conflict", f"{commit[:10]} cannot be reverted here")
    paths = [literal(path) for path in conflicts]
    repository.run("reset", "--quiet", "HEAD", "--", *paths)
    for path in paths:
        repository.ask("checkout", "HEAD", "--", path)  # the file may have been deleted since
