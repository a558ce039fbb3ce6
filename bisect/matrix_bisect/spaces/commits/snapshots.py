"""Tells a snapshot commit, such as a nightly's, and finds the commit that it is a copy of."""

from __future__ import annotations

import re

from matrix_bisect.envs.checkouts.git import Repository

_HASH = re.compile(r"\b[0-9a-f]{7,64}\b")
_ABOUT_ONE_CHANGE = re.compile(r"cherry.?pick|backport|revert", re.IGNORECASE)
_MOST_HASHES = 5


def copied_commit(repository: Repository, commit: str) -> str | None:
    """
    Return the commit that a snapshot was taken of, or None if this is no snapshot.

    A snapshot's message names a commit from outside its own history, and its files are at least as like that commit's
    as they are like its parent's. They need not be equal, as a snapshot may have its version stamped in.
    """
    message = repository.run("log", "-1", "--format=%B", commit, "--")
    lines = [line for line in message.splitlines() if not _ABOUT_ONE_CHANGE.search(line)]
    for word in _HASH.findall("\n".join(lines))[:_MOST_HASHES]:
        named = repository.find(word)
        if not named or repository.is_ancestor(named, commit):
            continue
        from_parent = repository.listing("diff-tree", "-r", "-z", "--name-only", "--no-commit-id", "--root", commit)
        from_named = repository.listing("diff-tree", "-r", "-z", "--name-only", named, commit)
        if len(from_named) <= len(from_parent):
            return named
    return None
