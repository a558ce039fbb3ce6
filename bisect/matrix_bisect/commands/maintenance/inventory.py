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

from matrix_bisect.envs.images.pulling import PINS
from matrix_bisect.envs.images.runtimes.bwrap import LAYERS
from matrix_bisect.envs.venv.cache import build_lock
from matrix_bisect.runtime.session import RUN_LOCK
from matrix_bisect.store.history import History
from matrix_bisect.support.errors import BisectError
from matrix_bisect.support.files import LOGS_IN_USE, LONGEST_RESERVATION, OWN_FOLDER_MARK

ENVIRONMENT = "environment"
_SECONDS_UNTIL_ABANDONED = 24 * 3600
_CACHE_ENTRIES = frozenset(
    {"base", "bytecode", "checkouts", "downloads", "empty", "envs", "fetched", "layouts", "locks", "repos", "tmp"}
    | {"images", "jobs", "uv", "warm", "wheels", "work", OWN_FOLDER_MARK}
)

# Patterns for the names that we give.
_DIGEST = r"[0-9a-f]{20}"
_WORK_FOLDER = r"[0-9a-f]{12}"
_TEMPORARY_FOLDER = r"tmp[a-z0-9_]{8}"
_ATTEMPT_FOLDER = r"\d+\.\d+"
_CHECKOUT = r"\d+"
_RUN_ID = r"\d{8}-\d{6}-[0-9a-f]{4}"
_BUILD_OUTPUT = r".*\.whl|\.gitignore|in-place"
_PURE_WHEEL = r".*-py3-none-any\.whl"
# What uv puts at the top of its cache.
_UV_CACHE_ENTRY = r"[a-z-]+-v\d+|build-tools|CACHEDIR\.TAG|\.gitignore|\.lock|\.tmp\w+"


@dataclass(frozen=True)
class Item:
    """A folder of ours, which is removed whole or not at all."""

    kind: str
    path: Path
    locks: tuple[Path, ...] = ()  # one of them is held while it is in use
    needs_quiet: bool = False  # any probe may be using it, without a lock


@dataclass(frozen=True)
class Inventory:
    """All that is ours."""

    cache: Path
    home: Path
    temporary: list[Item]  # that a killed run may have left
    work: list[Item]  # the folders of the probes that are running, or were killed
    stored: list[Item]  # what is kept from run to run, least recently used first
    logs: list[Item]  # in the order in which they may go
    uv_cache: Item | None  # None if it may be the user's own

    @classmethod
    def take(cls, cache: Path, home: Path) -> Inventory:
        """Look through the cache, and through the folder of the history."""
        # In this order: a probe's temporary files exist only while its work folder does.
        temporary = [*_temporary_folders(cache), *_forgotten_jobs(cache)]
        work = _work_folders(cache)
        stored = [*_items_with_a_lock(cache), *_items_under_our_mark(cache)]
        stored.sort(key=lambda item: _last_used(item.path))
        return cls(cache, home, temporary, work, stored, _logs(home), _uv_cache(cache))

    @property
    def in_cache(self) -> list[Item]:
        """Every item but the logs."""
        items = [*self.temporary, *self.work, *self.stored]
        if self.uv_cache:
            items.append(self.uv_cache)
        return items


def environment_leases(environment: Item) -> Iterator[Path]:
    """Yield the locks that probes hold while they use a copy of an environment."""
    return environment.path.glob("[0-9a-f]" * 8 + "/use.lock")


def _work_folders(cache: Path) -> list[Item]:
    if not _is_marked(cache / "work"):
        return []
    items = []
    for path in _folders(cache / "work", _WORK_FOLDER):
        lock = path / "use.lock"
        if lock.exists():
            items.append(Item("work folder", path, (lock,)))
    return items


def _temporary_folders(cache: Path) -> list[Item]:
    """Return the temporary folders that their contents show to be ours. Any program's have names like these."""
    items = []
    for path in _folders(cache / "tmp", _TEMPORARY_FOLDER):
        # The events of tests are not masked, so they go at once.
        has_test_events = any((attempt / "plan.json").exists() for attempt in _folders(path, _ATTEMPT_FOLDER))
        is_abandoned = time.time() - _last_used(path) > _SECONDS_UNTIL_ABANDONED
        if has_test_events or (is_abandoned and _is_our_scratch(path, cache)):
            items.append(Item("temporary folder", path, needs_quiet=True))
    return items


def _forgotten_jobs(cache: Path) -> list[Item]:
    """Return the folders of the Slurm jobs whose run was killed long ago, and never resumed."""
    if not _is_marked(cache / "jobs"):
        return []
    folders = _folders(cache / "jobs", f"{_RUN_ID}-.+")
    return [Item("job folder", path) for path in folders if time.time() - _last_used(path) > LONGEST_RESERVATION]


def _is_our_scratch(folder: Path, cache: Path) -> bool:
    """Return whether a folder holds settings for uv that name our cache, or only the output of a build."""
    try:
        return os.fsencode(cache / "uv") in (folder / "uv.toml").read_bytes()
    except OSError:
        holds_a_build = _names(folder) == ["wheel"] and _holds_only(folder / "wheel", _BUILD_OUTPUT)
        return holds_a_build and _is_all_ours(cache)


def _items_with_a_lock(cache: Path) -> list[Item]:
    """Return the stored items that are known by our lock."""
    items = []
    for path in _folders(cache / "envs", _DIGEST):
        items.append(Item(ENVIRONMENT, path, (build_lock(path.name),)))
    for path in _folders(cache / "wheels", _DIGEST):
        items.append(Item("built wheel", path, (build_lock(path.name),), needs_quiet=True))
    for of_one_repository in _folders(cache / "checkouts", _DIGEST):
        for path in _folders(of_one_repository, _CHECKOUT):
            items.append(Item("checkout", path, (path.with_suffix(".lock"),)))
    for path in _folders(cache / "repos", _DIGEST):
        items.append(Item("repository", path, (path.with_suffix(".lock"),), needs_quiet=True))
    return [item for item in items if all(lock.exists() for lock in item.locks)]


def _items_under_our_mark(cache: Path) -> Iterator[Item]:
    """Yield the stored items that have no lock."""
    for name, kind in (("layouts", "layout"), ("downloads", "download")):
        if not _is_marked(cache / name):
            continue
        for path in _folders(cache / name, _DIGEST):
            if _names(path):  # the homes of points hold links to the empty ones
                yield Item(kind, path, needs_quiet=True)
    if _is_marked(cache / "images"):
        for path in _folders(cache / "images", f"{_DIGEST}|{LAYERS}|{PINS}"):
            yield Item("image", path, needs_quiet=True)
    for path in _folders(cache / "base", _DIGEST):
        if _is_marked(cache / "work") and _holds_only(path, _PURE_WHEEL):
            yield Item("list of a base environment", path, needs_quiet=True)


def _uv_cache(cache: Path) -> Item | None:
    folder = cache / "uv"
    if not folder.is_dir():
        return None
    # Older releases did not mark it.
    is_ours_without_a_mark = _is_all_ours(cache) and _holds_only(folder, _UV_CACHE_ENTRY)
    if _is_marked(folder) or is_ours_without_a_mark:
        return Item("cache of uv", folder)
    return None


def _logs(home: Path) -> list[Item]:
    """Return each run's logs, oldest first. Those of unfinished runs come last, since `resume` reads them."""
    unfinished = _unfinished_runs(home)
    items = []
    for path in _folders(home / "logs", _RUN_ID):
        if (path / RUN_LOCK).exists():
            items.append(Item("log folder", path, (path / RUN_LOCK, path / LOGS_IN_USE)))
    items += [Item("log folder", path) for path in _folders(home / "logs", f"merged-{_DIGEST}")]
    return sorted(items, key=lambda item: (item.path.name in unfinished, _last_used(item.path)))


def _unfinished_runs(home: Path) -> set[str]:
    if (home / "history.sqlite").exists():
        with contextlib.suppress(BisectError), History(home) as history:  # gc may be the cure for a full disk
            return {run.id for run in history.runs() if not run.finished}
    return set()


def _is_all_ours(cache: Path) -> bool:
    """Return whether the cache has a folder to itself, as it has by default."""
    return _is_marked(cache / "work") and _CACHE_ENTRIES.issuperset(_names(cache))


def _is_marked(folder: Path) -> bool:
    return os.path.exists(folder / OWN_FOLDER_MARK)


def _folders(parent: Path, pattern: str) -> list[Path]:
    """Return the real folders in `parent` whose name fits a pattern."""
    paths = [parent / name for name in _names(parent) if re.fullmatch(pattern, name)]
    return [path for path in paths if path.is_dir() and not path.is_symlink()]


def _holds_only(folder: Path, pattern: str) -> bool:
    return all(re.fullmatch(pattern, name) for name in _names(folder))


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _last_used(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
