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
    """A file, a folder or a link, without its content."""

    path: str  # absolute, on the driver
    mode: int
    size: int = 0
    modified: int = 0  # in nanoseconds
    link: str = ""


def walk(path: Path, top: Path, above: frozenset[str] = frozenset(), *, deep: bool = True) -> Iterator[Entry]:
    """
    Yield `path` and what is under it, without environments and caches.

    A link within `top` stays a link. Any other is followed, as its target would not be on the node. `above` has the
    real paths of the folders that led here, so that a loop of links ends.
    """
    try:
        if link := _link_within(path, top):
            yield Entry(str(path), stat.S_IFLNK, link=link)
            return
        status = path.stat()
        real_path = os.path.realpath(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        names = sorted(os.listdir(path)) if is_folder and deep and real_path not in above else []
    except OSError:
        return  # what cannot be read here could not be read by a local probe either

    if is_folder:
        yield Entry(str(path), stat.S_IFDIR)
        our_folders = (cache_folder(), home_folder())
        for name in names:
            child = path / name
            stays_behind = name == ".git" or child in our_folders or (child.is_dir() and is_generated(child))
            if not stays_behind:
                yield from walk(child, top, above | {real_path})
    elif stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
        yield Entry(str(path), status.st_mode, status.st_size, status.st_mtime_ns)


def _link_within(path: Path, top: Path) -> str | None:
    """Return the target of a relative link that stays under `top`, or None for any other path."""
    if path == top or not path.is_symlink():
        return None
    link = os.readlink(path)
    target = Path(os.path.normpath(path.parent / link))
    if os.path.isabs(link) or not target.is_relative_to(top):
        return None
    return link


def unignored(repository: Repository, top: Path, *, submodules: bool) -> Iterator[Entry]:
    """Yield what git would see under `top`. Without `submodules`, one that is unchanged is an empty folder."""
    yield from walk(top, top, deep=False)
    changed = set(repository.changed_files())
    for name in repository.listing("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", top):
        path = repository.path / name
        if name in changed and in_generated(path.parent, top):
            continue  # such as an environment that .gitignore does not list
        yield from walk(path, top, deep=submodules or name in changed or path.is_symlink())


def in_generated(path: Path, top: Path) -> bool:
    """Return whether a path lies in an environment or a cache below `top`."""
    below_top = [folder for folder in (path, *path.parents) if top in folder.parents]
    return any(is_generated(folder) for folder in below_top)


def within_limits(entries: Iterable[Entry]) -> list[Entry] | None:
    """Return the entries, or None as soon as they turn out to be too much to send."""
    found = []
    size = 0
    for entry in entries:
        found.append(entry)
        size += entry.size
        if size > MOST_BYTES or len(found) > MOST_FILES:
            return None
    return found
