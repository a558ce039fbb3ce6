"""Removes what setuptools copied at an earlier commit. It would ship whatever it finds in its folders."""

from __future__ import annotations

import contextlib
from pathlib import Path

from matrix_bisect.envs.checkouts.git import Repository

_COMPILED_SUFFIXES = (".so", ".dylib")


def remove_stale_copies(project_folder: Path, checkout: Repository) -> None:
    """Empty the untracked folders of setuptools. Compiled modules stay, to save time."""
    for folder in _setuptools_folders(project_folder):
        is_tracked = checkout.ask("ls-files", "--", folder)
        if is_tracked:
            continue
        for path in sorted(folder.rglob("*"), reverse=True):  # a folder comes after what is in it
            if path.suffix not in _COMPILED_SUFFIXES:
                _remove_file_or_empty_folder(path)
        with contextlib.suppress(OSError):
            folder.rmdir()


def _setuptools_folders(project_folder: Path) -> list[Path]:
    patterns = ["build/lib.*", "build/bdist.*", "*.egg-info", "*/*.egg-info"]
    is_cmakes = (project_folder / "build/CMakeCache.txt").exists()
    if not is_cmakes:  # CMake may keep its own products in build/lib
        patterns.append("build/lib")
    folders: list[Path] = []
    for pattern in patterns:
        folders += project_folder.glob(pattern)
    return folders


def _remove_file_or_empty_folder(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()
