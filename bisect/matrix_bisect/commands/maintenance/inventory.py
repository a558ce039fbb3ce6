"""
Lists what we made in the cache and among the logs.

Both may lie in a folder that holds other things too. So a folder counts as ours only if it has a name that we
would give it, and something more proves it: our lock beside it, our mark above it, or what it holds.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.venv.cache import build_lock
from matrix_bisect.runtime.session import RUN_LOCK
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.files import OWN_FOLDER_MARK

ENVIRONMENT = "environment"
_KEY = r"[0-9a-f]{20}"
_ABANDONED = 24 * 3600
_CACHE_ENTRIES = frozenset(
    {"base", "bytecode", "checkouts", "downloads", "empty", "envs", "fetched", "layouts", "locks", "repos", "tmp"}
    | {"uv", "warm", "wheels", "work", OWN_FOLDER_MARK}
)


@dataclass(frozen=True)
class Item:
    kind: str
    path: Path
    locks: tuple[Path, ...] = ()  # one of them is held while it is in use
    needs_quiet: bool = False  # any probe may be using it, without a lock


def _folders(parent: Path, name: str) -> list[Path]:
    """Return the real folders in `parent` whose name fits a pattern."""
    paths = [parent / entry for entry in _names(parent) if re.fullmatch(name, entry)]
    return [path for path in paths if path.is_dir() and not path.is_symlink()]


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _is_marked(folder: Path) -> bool:
    return os.path.exists(folder / OWN_FOLDER_MARK)


def _holds_only(folder: Path, name: str) -> bool:
    return all(re.fullmatch(name, entry) for entry in _names(folder))


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _is_all_ours(cache: Path) -> bool:
    """Return whether the cache has a folder to itself, as it has by default."""
    return _is_marked(cache / "work") and _CACHE_ENTRIES.issuperset(_names(cache))


def work_folders(cache: Path) -> list[Item]:
    """Return the folders of the probes that are running, or were killed."""
    folders = _folders(cache / "work", r"[0-9a-f]{12}") if _is_marked(cache / "work") else []
    return [Item("work folder", path, (path / "use.lock",)) for path in folders if (path / "use.lock").exists()]


def temporary_folders(cache: Path) -> list[Item]:
    """Return the temporary folders that a killed run may have left. Any program's have names like these."""
    items = []
    for path in _folders(cache / "tmp", r"tmp[a-z0-9_]{8}"):
        if any((attempt / "plan.json").exists() for attempt in _folders(path, r"\d+\.\d+")):
            items.append(Item("temporary folder", path, needs_quiet=True))  # test events, which are not masked
        elif time.time() - _last_used(path) > _ABANDONED and _is_our_scratch(path, cache):
            items.append(Item("temporary folder", path, needs_quiet=True))
    return items


def _is_our_scratch(folder: Path, cache: Path) -> bool:
    try:
        return os.fsencode(cache / "uv") in (folder / "uv.toml").read_bytes()
    except OSError:
        built = _names(folder) == ["wheel"] and _holds_only(folder / "wheel", r".*\.whl|\.gitignore|in-place")
        return built and _is_all_ours(cache)


def stored_items(cache: Path) -> list[Item]:
    """Return what is kept from run to run, least recently used first."""
    return sorted(_stored_items(cache), key=lambda item: _last_used(item.path))


def _stored_items(cache: Path) -> Iterator[Item]:
    for path in _folders(cache / "envs", _KEY):
        if build_lock(path.name).exists():
            yield Item(ENVIRONMENT, path, (build_lock(path.name),))
    for path in _folders(cache / "wheels", _KEY):
        if build_lock(path.name).exists():
            yield Item("built wheel", path, (build_lock(path.name),), needs_quiet=True)
    for home in _folders(cache / "checkouts", _KEY):
        for path in _folders(home, r"\d+"):
            if path.with_suffix(".lock").exists():
                yield Item("checkout", path, (path.with_suffix(".lock"),))
    for path in _folders(cache / "repos", _KEY):
        if path.with_suffix(".lock").exists():
            yield Item("repository", path, (path.with_suffix(".lock"),), needs_quiet=True)
    for name, kind in (("layouts", "layout"), ("downloads", "download")):
        for path in _folders(cache / name, _KEY) if _is_marked(cache / name) else []:
            if _names(path):  # the homes of points hold links to the empty ones
                yield Item(kind, path, needs_quiet=True)
    for path in _folders(cache / "base", _KEY):
        if _is_marked(cache / "work") and _holds_only(path, r".*-py3-none-any\.whl"):
            yield Item("list of a base environment", path, needs_quiet=True)


def uv_cache(cache: Path) -> Item | None:
    """Return uv's cache, unless it may be the user's own. Older releases did not mark it."""
    folder = cache / "uv"
    only_uvs_files = _holds_only(folder, r"[a-z-]+-v\d+|build-tools|CACHEDIR\.TAG|\.gitignore|\.lock|\.tmp\w+")
    if folder.is_dir() and (_is_marked(folder) or (_is_all_ours(cache) and only_uvs_files)):
        return Item("cache of uv", folder)
    return None


def logs(home: Path) -> list[Item]:
    """Return each run's logs, oldest first. Those of unfinished runs come last, since `resume` reads them."""
    finished = {}
    if (home / "history.sqlite").exists():
        with contextlib.suppress(BisectError), History(home) as history:  # gc may be the cure for a full disk
            finished = {run.id: run.finished for run in history.runs()}
    items = []
    for path in _folders(home / "logs", r"\d{8}-\d{6}-[0-9a-f]{4}"):
        if (path / RUN_LOCK).exists():
            items.append(Item("log folder", path, (path / RUN_LOCK,)))
    items += [Item("log folder", path) for path in _folders(home / "logs", f"merged-{_KEY}")]
    return sorted(items, key=lambda item: (not finished.get(item.path.name, True), _last_used(item.path)))
