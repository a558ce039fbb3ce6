"""`bisect gc`: keeps the cache and the logs under a size, least recently used first. What is in use stays."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uv import find_uv_bin

from matrix_bisect.model.results import TableResult
from matrix_bisect.support.files import cache_folder, home_folder, make_own_folder, remove, try_lock
from matrix_bisect.support.units import count, format_size

from .inventory import ENVIRONMENT, Inventory, Item, environment_leases

_SECONDS_TO_WAIT_FOR_UV = 5


@dataclass(frozen=True)
class _Usage:
    """The bytes that are ours."""

    cache: int
    logs: int

    @classmethod
    def of(cls, found: Inventory) -> _Usage:
        """Measure what is left of the items."""
        return cls(cache=_total_size(found.in_cache), logs=_total_size(found.logs))


def gc(limit: int) -> TableResult:
    """Remove what killed runs left, and then enough to bring the cache and the logs each under `limit`."""
    found = Inventory.take(cache_folder(), home_folder())
    before = _Usage.of(found)
    cleaner = _Cleaner()
    cleaner.remove_leftovers(found)
    cleaner.trim(found.stored, limit)
    if found.uv_cache and _total_size(found.in_cache) > limit:
        cleaner.empty_uv_cache(found.uv_cache)
    cleaner.trim(found.logs, limit)
    return TableResult(
        kind="gc",
        title=f"The cache in {found.cache}, and the logs in {found.home}",
        rows=_rows(before, _Usage.of(found), limit, cleaner.removed),
        notes=_notes(found, cleaner),
    )


@dataclass
class _Cleaner:
    """Removes items, and keeps count of what it did."""

    probes_running: bool = False
    in_use: int = 0
    removed: dict[Item, int] = field(default_factory=dict)  # each with its size
    problems: list[str] = field(default_factory=list)

    def remove_leftovers(self, found: Inventory) -> None:
        """Remove what killed runs left. A work folder that is in use shows that probes are running."""
        for item in found.work:
            if not self.remove(item):
                self.probes_running = True
        for item in found.temporary:
            self.remove(item)

    def trim(self, items: Sequence[Item], limit: int) -> None:
        """Remove items, in their order, until the rest fit in `limit`. A limit of 0 removes even empty ones."""
        files_of = {item: _file_sizes(item) for item in items}
        sizes: dict[int, int] = {}
        holders: Counter[int] = Counter()  # how many items have each file
        for files in files_of.values():
            sizes |= files
            holders.update(files.keys())

        total = sum(sizes.values())
        for item, files in files_of.items():
            if limit and total <= limit:
                break
            if self.remove(item):
                holders.subtract(files.keys())
                total -= sum(size for inode, size in files.items() if not holders[inode])
            else:
                self.in_use += 1

    def remove(self, item: Item) -> bool:
        """Remove an item. Return False if it is in use."""
        if item.needs_quiet and self.probes_running:
            return False
        if not item.path.exists():  # its owner has just removed it
            return True
        with contextlib.ExitStack() as held:
            # The build lock comes first: while it is held, nobody can begin to use an environment.
            if not _lock_all(item.locks, held):
                return False
            if item.kind == ENVIRONMENT:
                if not _lock_all(environment_leases(item), held):
                    return False
                (item.path / "current").unlink(missing_ok=True)  # so that half of one is never taken for whole
            size = _total_size([item])
            remove(item.path)
        if item.path.exists():
            self.problems.append(f"{item.path} could not be removed whole")
        else:
            self.removed[item] = size
        return True

    def empty_uv_cache(self, item: Item) -> None:
        """Ask uv to empty its cache, which it refuses while another uv is at work."""
        if not (item.path / "CACHEDIR.TAG").exists():
            return  # uv has never used the folder, and would refuse to clean it
        # Environments keep their files, which are hard links.
        size = _total_size([item])
        command = [find_uv_bin(), "cache", "clean", "--quiet", "--no-config", "--cache-dir", str(item.path)]
        variables = {**os.environ, "UV_LOCK_TIMEOUT": str(_SECONDS_TO_WAIT_FOR_UV)}
        ended = subprocess.run(command, env=variables, capture_output=True, check=False)
        make_own_folder(item.path)
        if ended.returncode:
            self.problems.append(f"uv did not empty {item.path}; it may be in use")
        elif size:
            self.removed[item] = size


def _lock_all(locks: Iterable[Path], held: contextlib.ExitStack) -> bool:
    """Take each lock for as long as `held` lasts. Return False as soon as one is somebody else's."""
    return all(held.enter_context(try_lock(path)) for path in locks)


def _file_sizes(item: Item) -> dict[int, int]:
    """Return the size of each file by its inode, since environments share their files."""
    sizes = {}
    for folder, _, names in os.walk(item.path):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(folder, name))
                sizes[status.st_ino] = status.st_size
    return sizes


def _total_size(items: Iterable[Item]) -> int:
    sizes: dict[int, int] = {}
    for item in items:
        sizes |= _file_sizes(item)
    return sum(sizes.values())


def _rows(before: _Usage, after: _Usage, limit: int, removed: dict[Item, int]) -> tuple[dict[str, str], ...]:
    kinds = Counter(item.kind for item in removed)
    rows = [
        ("before", format_size(before.cache)),
        ("after", format_size(after.cache)),
        ("limit", format_size(limit)),
        ("removed", ", ".join(f"{kind}: {number}" for kind, number in kinds.items()) or "nothing"),
        ("logs before", format_size(before.logs)),
        ("logs after", format_size(after.logs)),
    ]
    for item, size in removed.items():
        rows.append((f"removed {item.kind}", f"{item.path} ({format_size(size)})"))
    return tuple({"what": what, "value": value} for what, value in rows)


def _notes(found: Inventory, cleaner: _Cleaner) -> tuple[str, ...]:
    notes = []
    if cleaner.in_use:
        notes.append(f"{count(cleaner.in_use, 'item')} in use stayed")
    uv_folder = found.cache / "uv"
    if not found.uv_cache and uv_folder.is_dir():
        notes.append(f"{uv_folder} may be your own, so it was left alone and is not counted")
    return (*notes, *cleaner.problems)
