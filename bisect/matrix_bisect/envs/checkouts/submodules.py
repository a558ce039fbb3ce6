"""Reads which submodules a commit has, and finds a repository for each of them."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job

from .borrowing import Lender
from .git import SUBMODULE_MODE, GitFailed, GitSettings, Repository, is_url, mirror

_ANY_COMMIT = "1" * 40


@dataclass(frozen=True)
class Submodule:
    """A submodule, as one commit of its parent has it."""

    name: str
    path: str
    commit: str
    url: str  # as it was written, so it may be relative
    optional: bool  # `git submodule update` leaves it out


def submodules_at(parent: Lender, commit: str) -> list[Submodule]:
    """Return the submodules of a commit. The repository's own settings win over .gitmodules, as they do in git."""
    try:
        declared = dict(parent.repository.config("--blob", f"{commit}:.gitmodules"))
    except GitFailed:
        return []
    names = _names_by_path(declared)
    settings = declared | parent.config
    submodules = []
    for path, pinned in _pinned_commits(parent.repository, commit).items():
        if path not in names:
            continue
        section = f"submodule.{names[path]}"
        url = settings.get(f"{section}.url", "")
        optional = settings.get(f"{section}.update") == "none" or settings.get(f"{section}.active") == "false"
        submodules.append(Submodule(names[path], path, pinned, url, optional))
    return submodules


def _names_by_path(gitmodules: Mapping[str, str]) -> dict[str, str]:
    names = {}
    for key, path in gitmodules.items():
        if key.startswith("submodule.") and key.endswith(".path"):
            names[path] = key.removeprefix("submodule.").removesuffix(".path")
    return names


def _pinned_commits(repository: Repository, commit: str) -> dict[str, str]:
    """Return the commit that each submodule is at, by its path."""
    pinned = {}
    for entry in repository.listing("ls-tree", "-r", "-d", "-z", "--full-tree", commit):
        about, _, path = entry.partition("\t")
        mode, _, object_name = about.split()
        if mode == SUBMODULE_MODE:
            pinned[path] = object_name
    return pinned


def staged_submodules(checkout: Repository) -> dict[str, str | None]:
    """Return the commit of each submodule that differs between HEAD and the index, or None if it is gone."""
    entries = checkout.listing("diff-index", "--cached", "-z", "--ignore-submodules=none", "HEAD")
    staged: dict[str, str | None] = {}
    for about, path in zip(entries[::2], entries[1::2], strict=True):
        old_mode, new_mode, _, commit, _ = about.lstrip(":").split()
        if new_mode == SUBMODULE_MODE:
            staged[path] = commit
        elif old_mode == SUBMODULE_MODE:
            staged[path] = None
    return staged


class SubmoduleFinder:
    """Finds the commits of submodules: in the user's own clones if it can, and otherwise on their servers."""

    def __init__(self) -> None:
        self._mirrors: dict[str, Repository] = {}  # by URL, so that each is brought up to date only once

    def find(self, parent: Lender, submodule: Submodule, job: Job) -> Repository | None:
        """Return a repository that has the submodule's commit, or None where the user does without it."""
        clones = _local_clones(parent.repository, submodule)
        for clone in clones:
            if clone.find(submodule.commit):
                return clone
        if submodule.optional and not clones:
            return None

        url = absolute_url(submodule.url, parent.url)
        setting = shlex.quote(f"submodule.{submodule.name}.update")
        remedy = f"to do without it, run `git config {setting} none`"
        try:
            repository = self._open(url, submodule.commit, parent.transport, job)
        except GitFailed as failure:
            raise GitFailed(f"the submodule {submodule.path}: {failure}; {remedy}") from None
        if repository and repository.find(submodule.commit):
            return repository
        problem = f"the submodule {submodule.path} needs {submodule.commit[:10]}, which {url} does not have"
        raise SetupFailed("unbuildable", f"{problem}; {remedy}")

    def with_history(self, parent: Lender, submodule: Submodule, other: str, job: Job) -> Repository | None:
        """Return a repository that has the submodule's commit, another one, and all that leads to the two."""
        commits = (submodule.commit, other)
        for clone in _local_clones(parent.repository, submodule):
            if not clone.is_shallow and all(map(clone.find, commits)):
                return clone
        url = absolute_url(submodule.url, parent.url)
        repository = None
        for commit in commits:
            repository = self._open(url, commit, parent.transport, job)
            if not (repository and repository.find(commit)):
                return None
        return repository

    def _open(self, place: str, commit: str, transport: GitSettings, job: Job) -> Repository | None:
        """Return our mirror of the repository at a URL, or the repository in a folder if that exists."""
        if is_url(place):
            return self._mirror(place, commit, transport, job)
        if os.path.isdir(place):
            return Repository(Path(place))
        return None

    def _mirror(self, url: str, commit: str, transport: GitSettings, job: Job) -> Repository:
        """Return a mirror, which has the commit if the server is willing to send it."""
        if url not in self._mirrors:
            self._mirrors[url] = mirror(url, job, transport)
        repository = self._mirrors[url]
        if not repository.find(commit):
            # It may be on no branch, as a pull request's commit is.
            with contextlib.suppress(GitFailed):
                mirror(url, job, transport, commit=commit)
        return repository


def _local_clones(parent: Repository, submodule: Submodule) -> list[Repository]:
    """Return the clones of a submodule that the user already has."""
    clones = []
    for folder in (parent.common_folder / "modules" / submodule.name, parent.path / submodule.path):
        if (folder / "HEAD").exists() or (folder / ".git").exists():
            clones.append(Repository(folder))
    return clones


@functools.cache
def absolute_url(url: str, parent_url: str) -> str:
    """Resolve a submodule's URL. git does that only while it registers one, so it gets a small repository for it."""
    if not url.startswith(("./", "../")):
        return url
    with tempfile.TemporaryDirectory() as folder:
        example = Repository(Path(folder), settings=(("remote.origin.url", parent_url),))
        example.run("init", "--quiet", "--template=", "--object-format=sha1")
        example.run("config", "--file", ".gitmodules", "submodule.it.path", "it")
        example.run("config", "--file", ".gitmodules", "submodule.it.url", url)
        example.run("update-index", "--add", "--cacheinfo", f"{SUBMODULE_MODE},{_ANY_COMMIT},it")
        example.run("submodule", "--quiet", "init")
        return example.run("config", "submodule.it.url")
