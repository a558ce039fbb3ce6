"""Reads which submodules a commit has, and where git would fetch them from."""

from __future__ import annotations

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .borrowing import Lender
from .git import GitFailed, Repository

_GITLINK = "160000"


@dataclass(frozen=True)
class Submodule:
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
    names = {
        path: key.removeprefix("submodule.").removesuffix(".path")
        for key, path in declared.items()
        if key.startswith("submodule.") and key.endswith(".path")
    }
    settings = declared | dict(parent.config)
    found = []
    for entry in parent.repository.listing("ls-tree", "-r", "-d", "-z", "--full-tree", commit):
        about, _, path = entry.partition("\t")
        mode, _, pinned = about.split()
        if mode == _GITLINK and path in names:
            key = f"submodule.{names[path]}"
            optional = settings.get(f"{key}.update") == "none" or settings.get(f"{key}.active") == "false"
            found.append(Submodule(names[path], path, pinned, settings.get(f"{key}.url", ""), optional))
    return found


def local_copies(parent: Repository, submodule: Submodule) -> list[Repository]:
    """Return the clones of a submodule that the user already has."""
    folders = (parent.common_folder / "modules" / submodule.name, parent.path / submodule.path)
    return [Repository(folder) for folder in folders if (folder / "HEAD").exists() or (folder / ".git").exists()]


@functools.cache
def absolute_url(url: str, parent_url: str) -> str:
    """Resolve a submodule's URL. git does that only while it registers one, so it gets a small repository for it."""
    if not url.startswith(("./", "../")):
        return url
    with tempfile.TemporaryDirectory() as folder:
        example = Repository(Path(folder), (("remote.origin.url", parent_url),))
        example.run("init", "--quiet", "--template=", "--object-format=sha1")
        example.run("config", "--file", ".gitmodules", "submodule.it.path", "it")
        example.run("config", "--file", ".gitmodules", "submodule.it.url", url)
        example.run("update-index", "--add", "--cacheinfo", f"{_GITLINK},{'1' * 40},it")
        example.run("submodule", "--quiet", "init")
        return example.run("config", "submodule.it.url")
