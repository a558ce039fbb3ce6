"""Where things are kept, and how files are written, locked and compared."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

OWN_FOLDER_MARK = ".bisect-folder"
LOGS_IN_USE = ".in-use"  # a lock among the logs of a run, which is reserved by probes that may outlive the run
LONGEST_RESERVATION = 30 * 24 * 3600  # in seconds; by then its holder was surely lost

# Folders that hold no source are known by their names, or by something in them.
_VERSION_CONTROL = {".git", ".hg"}
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
_ENVIRONMENTS = {".nox", ".tox", "node_modules"}
_NOT_SOURCE = _VERSION_CONTROL | _CACHES | _ENVIRONMENTS
_GENERATED_MARKS = ("pyvenv.cfg", OWN_FOLDER_MARK, "conda-meta")
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys")

# A tree's digest reads this many files of up to this size. The rest count by their sizes and times.
_MOST_FILES_READ = 3000
_LARGEST_FILE_READ = 256 << 10


def home_folder() -> Path:
    """Return the folder for what must be kept: the history and its logs."""
    return Path(os.environ.get("BISECT_HOME") or platformdirs.user_data_dir("matrix-bisect")).absolute()


def cache_folder() -> Path:
    """Return the folder for what can be made again, such as environments and checkouts."""
    return Path(os.environ.get("BISECT_CACHE") or platformdirs.user_cache_dir("matrix-bisect")).absolute()


def files_folder(log: Path) -> Path:
    """Return the folder for the files that are saved with a probe's log."""
    return log.with_suffix(".files")


def saved_files(log: str | None, copies: Mapping[str, str]) -> dict[str, Path]:
    """Return the paths of an outcome's `outputs` or `kept`, by their names."""
    return {name: files_folder(Path(log)) / copy for name, copy in copies.items()} if log else {}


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
    """Write a file so that a reader sees either its old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        content = content.encode(errors="replace")
    is_special = path.exists() and not path.is_file()
    if is_special or path.is_symlink():  # such as /dev/stdout, which must be written to and not replaced
        path.write_bytes(content)
        return
    aside = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        aside.write_bytes(content)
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
    """Take a lock if it is free, and yield whether it was. The kernel drops it when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            held = False
        else:
            held = shared or not _is_reserved(path)
        yield held


def reserve(path: Path, holder: Path) -> None:
    """Have a lock count as shared by somebody for as long as the file `holder` exists, even after we have died."""
    folder = _reservations(path)
    folder.mkdir(exist_ok=True)
    for link in folder.iterdir():
        if not link.exists():
            link.unlink(missing_ok=True)
    (folder / uuid.uuid4().hex).symlink_to(holder)


def _reservations(path: Path) -> Path:
    return path.with_name(f"{path.name}.reserved")


def _is_reserved(path: Path) -> bool:
    for link in _reservations(path).glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - link.stat().st_mtime < LONGEST_RESERVATION:
                return True
    return False


def is_locked(path: Path) -> bool:
    """Return whether somebody holds a lock. Nothing is written to find out."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return False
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
    """Return whether a folder is a cache, an environment or one of ours, and so holds no source."""
    return folder.name in _NOT_SOURCE or any(os.path.exists(folder / mark) for mark in _GENERATED_MARKS)


def source_files(top: Path) -> Iterator[Path]:
    """Yield the files under `top` in a fixed order, without caches and environments."""
    if not top.is_dir():
        if top.exists():
            yield top
        return
    seen = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:  # links may lead in a circle
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_generated(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(names) if name != ".git")


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def tree_digest(top: Path, *, ignore: Collection[Path] = (), limit: int | None = None) -> str | None:
    """Return a digest of the source files under `top`, or None if there are more than `limit`."""
    hasher = hashlib.sha256()
    for number, path in enumerate(source_files(top)):
        if limit is not None and number >= limit:
            return None
        if path not in ignore:
            state = _state_of(path, may_read=number < _MOST_FILES_READ)
            hasher.update(os.fsencode(f"{os.path.relpath(path, top)}\0{state}\0"))
    return hasher.hexdigest()[:20]


def _state_of(path: Path, *, may_read: bool) -> str:
    """Return a text that changes when the file does."""
    try:
        status = path.stat()
        is_small_file = stat.S_ISREG(status.st_mode) and status.st_size < _LARGEST_FILE_READ
        if may_read and is_small_file:
            return file_digest(path)
    except OSError:
        return "unreadable"
    return f"{status.st_size} {status.st_mtime_ns}"


def relative_to(path: Path, top: Path) -> str | None:
    """Return `path` as seen from `top`, or None if it lies outside."""
    for candidate in (Path(os.path.abspath(path)), path.resolve()):
        if candidate.is_relative_to(top):
            return candidate.relative_to(top).as_posix()
    return None


def is_of_the_system(path: Path) -> bool:
    """Return whether a path is the same on any machine."""
    return len(path.parts) <= 2 or any(path.is_relative_to(folder) for folder in _SYSTEM_FOLDERS)
