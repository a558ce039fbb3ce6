"""Where things are kept, and how files are written, locked and compared."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

_NOT_SOURCE = frozenset(
    {".git", ".hg", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".nox"}
    | {".tox", "node_modules"}
)
OWN_FOLDER_MARK = ".bisect-folder"


def home_folder() -> Path:
    return Path(os.environ.get("BISECT_HOME") or platformdirs.user_data_dir("matrix-bisect")).absolute()


def cache_folder() -> Path:
    return Path(os.environ.get("BISECT_CACHE") or platformdirs.user_cache_dir("matrix-bisect")).absolute()


def make_own_folder(path: Path) -> Path:
    """Create a folder that is never mistaken for the user's source, even inside their tree."""
    path.mkdir(parents=True, exist_ok=True)
    (path / OWN_FOLDER_MARK).touch()
    return path


def claim_if_empty(path: Path) -> None:
    """Create a folder, and mark it as ours unless it already holds something."""
    path.mkdir(parents=True, exist_ok=True)
    if not any(path.iterdir()):
        make_own_folder(path)


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
        path.write_bytes(data)
        return
    aside = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        aside.write_bytes(data)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder. What a link points to is never touched."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # tests and some tools leave read-only folders
        _make_folders_writable(path)
        shutil.rmtree(path, ignore_errors=True)


def _make_folders_writable(folder: Path) -> None:
    with suppress(OSError):
        folder.chmod(0o700)
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                _make_folders_writable(entry)


@contextmanager
def try_lock(path: Path, *, shared: bool = False) -> Iterator[bool]:
    """Whether the lock was free. The kernel drops it when the holder dies, however that happens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            held = False
        else:
            held = True
        yield held


def is_locked(path: Path) -> bool:
    """Return whether somebody holds a lock. Nothing is written to find out."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def lock(path: Path, *, shared: bool = False, check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for the lock. `check` is called meanwhile, and may raise to give up."""
    while True:
        with try_lock(path, shared=shared) as held:
            if held:
                yield
                return
        check()
        time.sleep(0.02)


def is_generated(folder: Path) -> bool:
    marks = ("pyvenv.cfg", OWN_FOLDER_MARK, "conda-meta")
    return folder.name in _NOT_SOURCE or any(os.path.exists(folder / mark) for mark in marks)


def source_files(top: Path) -> Iterator[Path]:
    """Files under `top` in a fixed order, without caches and environments."""
    if not top.is_dir():
        yield from [top] if top.exists() else []
        return
    seen = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_generated(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if name != ".git")


def file_digest(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def tree_digest(top: Path, *, ignore: Collection[Path] = (), limit: int | None = None) -> str | None:
    """Changes when any source file under `top` does. None if there are more than `limit`."""
    hasher = hashlib.sha256()
    for number, path in enumerate(source_files(top)):
        if limit is not None and number >= limit:
            return None
        if path in ignore:
            continue
        try:
            status = path.stat()
            small = stat.S_ISREG(status.st_mode) and status.st_size < 256 << 10 and number < 3000
            mark = file_digest(path) if small else f"{status.st_size} {status.st_mtime_ns}"
        except OSError:
            mark = "unreadable"
        hasher.update(os.fsencode(f"{os.path.relpath(path, top)}\0{mark}\0"))
    return hasher.hexdigest()[:20]


def relative_to(path: Path, top: Path) -> str | None:
    """`path` as seen from `top`, or None if it lies outside."""
    for candidate in (Path(os.path.abspath(path)), path.resolve()):
        if candidate.is_relative_to(top):
            return candidate.relative_to(top).as_posix()
    return None
