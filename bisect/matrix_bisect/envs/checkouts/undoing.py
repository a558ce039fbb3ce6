"""Reverts commits in a checkout of ours, to see whether a failure goes with them."""

from __future__ import annotations

import re
from dataclasses import replace

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.serial import digest

from .git import SUBMODULE_MODE, Repository, literal
from .slots import Checkout

# The paths of files that only people read: documentation, changelogs and lists of authors.
_PROSE = re.compile(r"(?i).*\.(md|rst)|(.*/)?(changes|changelog|history|news|authors|contributors)(\.txt)?")
_ANY_IDENTITY = ("-c", "user.name=-", "-c", "user.email=-")  # the machine may have none


def undo(checkout: Checkout, commits: tuple[str, ...]) -> Checkout:
    """Revert commits in this order. A merge is reverted to its first parent."""
    if not commits:
        return checkout
    repository = Repository(checkout.top)
    for commit in commits:
        _revert(repository, commit)
    if _has_moved_submodule(repository):
        raise SetupFailed("conflict", "a commit that moves a submodule is not reverted")
    return replace(checkout, tree=digest(checkout.tree, commits))


def _revert(repository: Repository, commit: str) -> None:
    """Revert one commit. Nearly every commit conflicts in the changelog, which is then left as it is."""
    applied = repository.ask(*_ANY_IDENTITY, "revert", "--no-commit", "--mainline=1", commit) is not None
    repository.ask("revert", "--quit")  # this ends the revert, and keeps its changes and its conflicts
    if applied:
        return
    conflicts = repository.listing("diff", "--name-only", "-z", "--diff-filter=U")
    only_prose_conflicts = bool(conflicts) and all(_PROSE.fullmatch(path) for path in conflicts)
    if not only_prose_conflicts:
        raise SetupFailed("conflict", f"{commit[:10]} cannot be reverted here")
    paths = [literal(path) for path in conflicts]
    repository.run("reset", "--quiet", "HEAD", "--", *paths)
    for path in paths:
        repository.ask("checkout", "HEAD", "--", path)  # the file may have been deleted since


def _has_moved_submodule(repository: Repository) -> bool:
    """Return whether a staged change adds, moves or removes a submodule."""
    for line in repository.run("diff-index", "--cached", "HEAD").splitlines():
        old_and_new_mode = line.lstrip(":").split()[:2]
        if SUBMODULE_MODE in old_and_new_mode:
            return True
    return False
