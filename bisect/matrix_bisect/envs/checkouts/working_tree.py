"""Copies files from the user's working tree into a checkout of ours."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from matrix_bisect.support.files import is_generated, remove, source_files

from .git import Repository


def uncommitted_files(repository: Repository) -> list[str]:
    """Return the files that differ from HEAD, but for those in caches and environments."""
    return [path for path in repository.changed_files() if not lies_in_generated(repository.path, Path(path).parent)]


def lies_in_generated(top: Path, path: Path) -> bool:
    """Return whether a path, relative to `top`, is a cache or an environment, or lies inside one."""
    below_top = [folder for folder in (path, *path.parents) if folder.name]
    return any(is_generated(top / folder) for folder in below_top)


def copy_into(top: Path, source: Path, target: Path) -> None:
    """
    Make `target`, which lies under `top`, like the file or folder `source`. If that is missing, remove it.

    A link under `top` is replaced, and never written through.
    """
    for parent in reversed(target.relative_to(top).parents):
        folder = top / parent
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
    remove(target)
    if source.is_dir():
        target.mkdir(parents=True)
    for file in source_files(source):
        if os.path.isfile(file):  # and not a socket, a pipe or a broken link
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
