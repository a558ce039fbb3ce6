"""Clears a checkout of what earlier runs left in it, but for the bytecode that is still right."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from matrix_bisect.support.errors import InfraError
from matrix_bisect.support.files import remove

from .git import Repository

_FLAGS = slice(4, 8)  # where the header of a bytecode file has them
_UNCHECKED_HASH = b"\x01\0\0\0"  # the flags of bytecode that Python never compares with its source (PEP 552)


def clear_untracked(checkout: Repository, *, keep_build_products: bool) -> bool:
    """Remove the untracked files of a checkout. Return whether anything but bytecode was kept."""
    kept = False
    bytecode_folders = []
    for name in checkout.listing("ls-files", "--others", "--directory", "-z"):
        path = checkout.path / name
        if _is_bytecode_folder(path):
            bytecode_folders.append(path)
        elif keep_build_products:
            _remove_bytecode(path)
            if os.path.lexists(path):
                kept = True
        else:
            remove_or_fail(path)
    # These come last, so that the bytecode of an untracked module goes with it.
    now = _current_second(checkout.path / ".git")
    for folder in bytecode_folders:
        _remove_doubtful_bytecode(folder, now)
    return kept


def remove_or_fail(path: Path) -> None:
    """Remove something that would falsify the next run if it stayed."""
    remove(path)
    if os.path.lexists(path):
        raise InfraError(f"cannot remove {path}, which an earlier run left behind; remove it and try again")


def _current_second(folder: Path) -> int:
    """Return the time by the file system's clock, which on a network is not this machine's."""
    os.utime(folder)
    return int(folder.stat().st_mtime)


def _is_bytecode_folder(path: Path) -> bool:
    return path.name == "__pycache__" and path.is_dir() and not path.is_symlink()


def _remove_doubtful_bytecode(folder: Path, now: int) -> None:
    """Remove the files of a __pycache__ that might mislead, and the folder itself if none is left."""
    for file in folder.iterdir():
        if not _stays_right(file, now):
            remove_or_fail(file)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _stays_right(bytecode: Path, now: int) -> bool:
    """
    Return whether a bytecode file matches its source, and Python would notice any later change to that.

    Python and pytest compare only the source's size and the second in which it was written.
    """
    if bytecode.suffix != ".pyc":
        return False
    module = bytecode.name.partition(".")[0]
    try:
        source = os.lstat(bytecode.parent.parent / f"{module}.py")
        compiled = bytecode.lstat()
        if not (stat.S_ISREG(source.st_mode) and stat.S_ISREG(compiled.st_mode)):
            return False
        with bytecode.open("rb", buffering=0) as file:
            flags = file.read(_FLAGS.stop)[_FLAGS]
    except OSError:
        return False
    untouched_since_compiled = source.st_ctime_ns < compiled.st_mtime_ns
    next_write_changes_the_second = int(source.st_mtime) < now
    return untouched_since_compiled and next_write_changes_the_second and flags != _UNCHECKED_HASH


def _remove_bytecode(path: Path) -> None:
    """Remove the bytecode under an untracked path, with the folders that held nothing else."""
    if path.is_symlink() or not path.is_dir():
        if path.suffix == ".pyc":
            remove_or_fail(path)
        return
    for name, _, files in os.walk(path, topdown=False):
        folder = Path(name)
        for file in files:
            if file.endswith(".pyc"):
                remove_or_fail(folder / file)
        if folder.name == "__pycache__":
            remove_or_fail(folder)
            # An empty folder would still import, as a namespace package. The checkout itself is never empty.
            with contextlib.suppress(OSError):
                os.removedirs(folder.parent)
