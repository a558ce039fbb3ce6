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

from . import inventory
from .inventory import Item

Sizes = dict[int, int]  # by inode, since environments share their files


def gc(limit: int) -> TableResult:
    """Remove what killed runs left, and then enough to bring the cache and the logs each under `limit`."""
    cache, home, cleaner = cache_folder(), home_folder(), _Cleaner()
    # In this order: a probe's temporary files exist only while its work folder does.
    temporary, work = inventory.temporary_folders(cache), inventory.work_folders(cache)
    stored, logs, uv_cache = inventory.stored_items(cache), inventory.logs(home), inventory.uv_cache(cache)
    ours = [item.path for item in (*temporary, *work, *stored, *filter(None, [uv_cache]))]
    before, logs_before = _size(ours), _size(item.path for item in logs)

    for item in work:
        cleaner.probes_running |= not cleaner.remove(item)
    for item in temporary:
        cleaner.remove(item)
    cleaner.trim(stored, limit)
    if uv_cache and _size(ours) > limit:
        cleaner.empty_uv_cache(uv_cache)
    cleaner.trim(logs, limit)

    kinds = Counter(item.kind for item, _ in cleaner.removed)
    rows = [
        ("before", format_size(before)),
        ("after", format_size(_size(ours))),
        ("limit", format_size(limit)),
        ("removed", ", ".join(f"{kind}: {number}" for kind, number in kinds.items()) or "nothing"),
        ("logs before", format_size(logs_before)),
        ("logs after", format_size(_size(item.path for item in logs))),
        *((f"removed {item.kind}", f"{item.path} ({format_size(size)})") for item, size in cleaner.removed),
    ]
    notes = [f"{count(cleaner.busy, 'item')} in use stayed"] if cleaner.busy else []
    if not uv_cache and (cache / "uv").is_dir():
        notes.append(f"{cache / 'uv'} may be your own, so it was left alone and is not counted")
    return TableResult(
        kind="gc",
        title=f"The cache in {cache}, and the logs in {home}",
        rows=tuple({"what": what, "value": value} for what, value in rows),
        notes=(*notes, *cleaner.problems),
    )


@dataclass
class _Cleaner:
    probes_running: bool = False
    busy: int = 0
    removed: list[tuple[Item, int]] = field(default_factory=list)  # each with its size
    problems: list[str] = field(default_factory=list)

    def trim(self, items: Sequence[Item], limit: int) -> None:
        """Remove items, in their order, until the rest fit in `limit`."""
        sizes = {item: _sizes(item.path) for item in items}
        links = Counter(inode for some in sizes.values() for inode in some)
        total = sum({inode: size for some in sizes.values() for inode, size in some.items()}.values())
        for item in items:
            if limit and total <= limit:
                break
            if not self.remove(item):
                self.busy += 1
                continue
            links.subtract(sizes[item].keys())
            total -= sum(size for inode, size in sizes[item].items() if not links[inode])

    def remove(self, item: Item) -> bool:
        """Remove an item. Return False if it is in use."""
        if item.needs_quiet and self.probes_running:
            return False
        if not item.path.exists():  # its owner has just removed it
            return True
        with contextlib.ExitStack() as stack:
            # The build lock comes first: while it is held, nobody can begin to use an environment.
            if not all(stack.enter_context(try_lock(path)) for path in item.locks):
                return False
            if item.kind == inventory.ENVIRONMENT:
                leases = item.path.glob("[0-9a-f]" * 8 + "/use.lock")
                if not all(stack.enter_context(try_lock(path)) for path in leases):
                    return False
                (item.path / "current").unlink(missing_ok=True)
            size = _size([item.path])
            remove(item.path)
        if item.path.exists():
            self.problems.append(f"{item.path} could not be removed whole")
        else:
            self.removed.append((item, size))
        return True

    def empty_uv_cache(self, item: Item) -> None:
        """Environments keep their files, which are hard links. uv refuses while another uv is at work."""
        size = _size([item.path])
        command = [find_uv_bin(), "cache", "clean", "--quiet", "--no-config", "--cache-dir", str(item.path)]
        ended = subprocess.run(command, env={**os.environ, "UV_LOCK_TIMEOUT": "5"}, capture_output=True, check=False)
        make_own_folder(item.path)
        if ended.returncode:
            self.problems.append(f"uv did not empty {item.path}; it may be in use")
        elif size:
            self.removed.append((item, size))


def _sizes(top: Path) -> Sizes:
    sizes = {}
    for folder, _, names in os.walk(top):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(folder, name))
                sizes[status.st_ino] = status.st_size
    return sizes


def _size(folders: Iterable[Path]) -> int:
    sizes: Sizes = {}
    for folder in folders:
        sizes |= _sizes(folder)
    return sum(sizes.values())
