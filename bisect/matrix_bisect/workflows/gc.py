"""`bisect gc`: keeps the cache under a size, least recently used first. What is in use stays."""

from __future__ import annotations

import contextlib
import os
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from matrix_bisect.envs.cache import build_lock
from matrix_bisect.model.results import TableResult
from matrix_bisect.support.files import cache_folder, remove, try_lock
from matrix_bisect.support.units import count, format_size

_ABANDONED = 24 * 3600


@dataclass(frozen=True)
class _Item:
    kind: str
    path: Path
    locks: tuple[Path, ...]


def _sizes(top: Path) -> dict[int, int]:
    """By inode, since environments share their files."""
    sizes = {}
    for folder, _, names in os.walk(top):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(folder, name))
                sizes[status.st_ino] = status.st_size
    return sizes


def _items(cache: Path) -> Iterator[_Item]:
    for path in cache.glob("envs/[0-9a-f]*"):
        yield _Item("environment", path, (build_lock(path.name),))
    for path in cache.glob("wheels/*"):
        yield _Item("built wheel", path, (build_lock(path.name),))
    for path in filter(Path.is_dir, cache.glob("checkouts/*/*")):
        yield _Item("checkout", path, (path.with_suffix(".lock"),))
    for path in filter(Path.is_dir, cache.glob("repos/*")):
        yield _Item("repository", path, (path.with_suffix(".lock"),))


def _remove_if_free(item: _Item) -> bool:
    with contextlib.ExitStack() as stack:
        # The build lock first: while it is held, nobody can begin to use the environment.
        if not all(stack.enter_context(try_lock(path)) for path in item.locks):
            return False
        if item.kind == "environment":
            if not all(stack.enter_context(try_lock(path)) for path in item.path.glob("[0-9a-f]" * 8 + "/use.lock")):
                return False
            (item.path / "current").unlink(missing_ok=True)
        remove(item.path)
        return True


def gc(limit: int) -> TableResult:
    cache, removed, busy = cache_folder(), Counter[str](), 0
    before = sum(_sizes(cache).values())
    working = [
        path for path in cache.glob("work/[0-9a-f]*") if not _remove_if_free(_Item("work", path, (path / "use.lock",)))
    ]
    for path in cache.glob("tmp/*"):
        if time.time() - path.stat().st_mtime > _ABANDONED:
            remove(path)
    items = sorted(_items(cache), key=lambda item: item.path.stat().st_mtime)
    sizes = {item: _sizes(item.path) for item in items}
    links = Counter(inode for some in sizes.values() for inode in some)
    total = sum({inode: size for some in sizes.values() for inode, size in some.items()}.values())
    for item in items:
        # A probe that is being prepared holds no lock on the wheel or the repository that it is about to use.
        if total <= limit and limit:
            break
        if (working and item.kind in ("built wheel", "repository")) or not _remove_if_free(item):
            busy += 1
            continue
        removed[item.kind] += 1
        links.subtract(sizes[item].keys())
        total -= sum(size for inode, size in sizes[item].items() if not links[inode])
    if sum(_sizes(cache).values()) > limit and (cache / "uv").exists():
        # Environments keep their files, which are hard links. uv refuses while another uv is at work.
        command = [find_uv_bin(), "cache", "clean", "--quiet", "--no-config", "--cache-dir", str(cache / "uv")]
        subprocess.run(command, env={**os.environ, "UV_LOCK_TIMEOUT": "5"}, capture_output=True, check=False)
    after = sum(_sizes(cache).values())
    rows = {
        "before": format_size(before),
        "after": format_size(after),
        "limit": format_size(limit),
        "removed": ", ".join(f"{kind}: {number}" for kind, number in removed.items()) or "nothing",
    }
    notes = (f"{count(busy, 'item')} in use stayed",) if busy else ()
    return TableResult(
        kind="gc",
        title=f"The cache in {cache}",
        rows=tuple({"what": k, "value": v} for k, v in rows.items()),
        notes=notes,
    )
