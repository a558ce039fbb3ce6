"""Lists the driver's files for sending."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.checkouts.git import Repository
from matrix_bisect.support.files import cache_folder, home_folder, is_generated

MOST_BYTES = 1 << 30
MOST_FILES = 200_000


@dataclass(frozen=True)
class Entry:
    path: str  # absolute, on the driver
    mode: int
    size: int = 0
    modified: int = 0
    link: str = ""


def walk(path: Path, top: Path, above: frozenset[str] = frozenset(), *, deep: bool = True) -> Iterator[Entry]:
    """
    `path` and what is under it, without environments and caches. A link within `top` stays a link; any other is
    followed, as its target would not be there.
    """
    try:
        link = os.readlink(path) if path != top and path.is_symlink() else ""
        if link and not os.path.isabs(link) and Path(os.path.normpath(path.parent / link)).is_relative_to(top):
            yield Entry(str(path), stat.S_IFLNK, link=link)
            return
        status, real = path.stat(), os.path.realpath(path)
        names = sorted(os.listdir(path)) if deep and stat.S_ISDIR(status.st_mode) and real not in above else []
    except OSError:
        return  # what cannot be read here could not be read by a local probe either
    if stat.S_ISDIR(status.st_mode):
        yield Entry(str(path), stat.S_IFDIR)
    elif stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
        yield Entry(str(path), status.st_mode, status.st_size, status.st_mtime_ns)
    ours = (cache_folder(), home_folder()) if names else ()
    for child in (path / name for name in names if name != ".git"):
        if child not in ours and not (child.is_dir() and is_generated(child)):
            yield from walk(child, top, above | {real})


def unignored(repository: Repository, top: Path, *, submodules: bool) -> Iterator[Entry]:
    """What git would see under `top`. Without `submodules`, one that is unchanged is an empty folder."""
    yield from walk(top, top, deep=False)
    changed = set(repository.changed_files())
    for name in repository.listing("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", top):
        path = repository.path / name
        if name not in changed or not in_generated(path.parent, top):
            yield from walk(path, top, deep=submodules or name in changed or path.is_symlink())


def in_generated(path: Path, top: Path) -> bool:
    """Whether it lies in an environment or a cache below `top`."""
    return any(is_generated(folder) for folder in (path, *path.parents) if top in folder.parents)


def within_limits(entries: Iterable[Entry]) -> list[Entry] | None:
    found, size = [], 0
    for entry in entries:
        found.append(entry)
        size += entry.size
        if size > MOST_BYTES or len(found) > MOST_FILES:
            return None
    return found
