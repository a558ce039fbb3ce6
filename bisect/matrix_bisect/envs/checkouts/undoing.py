"""Reverts commits in a checkout of ours, to see whether a failure goes with them."""

from __future__ import annotations

import re
from dataclasses import replace

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.support.serial import digest

from .git import Repository
from .slots import Checkout

_PROSE = re.compile(r"(?i).*\.(md|rst)|(.*/)?(changes|changelog|history|news|authors|contributors)(\.txt)?")
_SUBMODULE_MODE = "160000"


def undo(checkout: Checkout, commits: tuple[str, ...]) -> Checkout:
    """Revert commits in this order. A merge is reverted to its first parent."""
    if not commits:
        return checkout
    repository = Repository(checkout.top)
    for commit in commits:
        _revert(repository, commit)
    modes = [line.lstrip(":").split()[:2] for line in repository.run("diff-index", "--cached", "HEAD").splitlines()]
    if any(_SUBMODULE_MODE in pair for pair in modes):
        raise SetupFailed("conflict", "a commit that moves a submodule is not reverted")
    return replace(checkout, tree=digest(checkout.tree, commits))


def _revert(repository: Repository, commit: str) -> None:
    """Revert one commit. Nearly every commit conflicts in the changelog, which is then left as it is."""
    identity = ("-c", "user.name=-", "-c", "user.email=-")
    applied = repository.ask(*identity, "revert", "--no-commit", "--mainline=1", commit) is not None
    conflicts = [] if applied else repository.listing("diff", "--name-only", "-z", "--diff-filter=U")
    repository.ask("revert", "--quit")
    if applied:
        return
    if not conflicts or not all(map(_PROSE.fullmatch, conflicts)):
        raise SetupFailed("conflict", f"{commit[:10]} cannot be reverted here")
    paths = [f":(literal){path}" for path in conflicts]
    repository.run("reset", "--quiet", "HEAD", "--", *paths)
    for path in paths:
        repository.ask("checkout", "HEAD", "--", path)  # the file may have been deleted since
