"""
Environments, named by their content and never changed.

`envs/<key>/<generation>/` is built aside, and exists for others only once `current` points to it. One that
a test has written into is unpublished, not repaired, so that nobody who is using it is disturbed.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from matrix_bisect.envs.jobs import Job
from matrix_bisect.envs.resolving.resolution import Resolution
from matrix_bisect.support.files import cache_folder, lock, make_own_folder, remove, try_lock
from matrix_bisect.support.serial import digest

from .environment import Environment, build_environment

_LAYOUT = 1  # raise it when environments from before can no longer be used

# The inode, size and time of each file, by its path. These are plain tuples, as marshal loads them fastest.
Seal = dict[str, tuple[int, int, int]]


@dataclass(frozen=True)
class Damage:
    """The files of an environment that have changed since it was built."""

    paths: list[str]
    shared: bool  # written in place, so every environment with a hard link to the file has changed too


@dataclass(frozen=True)
class Lease:
    """An environment that is in use, and the state in which it was built."""

    environment: Environment
    seal: Seal

    def damage(self) -> Damage | None:
        """Return what has changed since it was built. If anything has, it is not handed out again."""
        prefix = self.environment.prefix
        now = _survey(prefix)
        if now == self.seal:
            return None
        self._unpublish()
        every_path = now.keys() | self.seal.keys()
        changed = sorted(path for path in every_path if now.get(path) != self.seal.get(path))
        shared = any(_is_same_inode(path, now, self.seal) for path in changed)
        return Damage([os.path.relpath(path, prefix) for path in changed], shared)

    def _unpublish(self) -> None:
        generation = Path(self.environment.folder)
        current = generation.with_name("current")
        with contextlib.suppress(OSError):
            if os.readlink(current) == generation.name:  # it may have been replaced already
                current.unlink()


@contextlib.contextmanager
def use_environment(resolution: Resolution, job: Job) -> Iterator[Lease]:
    """Lend the environment for a resolution, which is built unless it exists. Meanwhile `bisect gc` leaves it alone."""
    # Which package is under test decides who wins where wheels collide.
    subjects = sorted(name for name in resolution.pins if name in resolution.wanted.subjects)
    key = digest(_LAYOUT, resolution.key, subjects)
    home = make_own_folder(cache_folder() / "envs") / key
    with contextlib.ExitStack() as while_in_use:
        with lock(build_lock(key), check=job.control.check):
            lease = _published(home, is_in_an_image=bool(resolution.python.container)) or _publish(resolution, home, job)
            while_in_use.enter_context(lock(Path(lease.environment.folder, "use.lock"), shared=True))
            os.utime(home)  # `bisect gc` goes by the time of the last use
        yield lease


def build_lock(key: str) -> Path:
    """Return the lock that is held while the thing with this key is built."""
    return cache_folder() / "locks" / f"{key}.lock"


def _published(home: Path, *, is_in_an_image: bool) -> Lease | None:
    """Return the current generation, if there is one and it is whole."""
    try:
        generation = home / os.readlink(home / "current")
        environment = Environment.load(generation)
        seal = marshal.loads((generation / "seal").read_bytes())
    except (OSError, ValueError, EOFError, TypeError):
        return None
    lease = Lease(environment, seal)
    # That is a link, to a Python that may have been removed. One in an image cannot be seen from here, and stays.
    has_its_python = is_in_an_image or (environment.prefix / "bin/python").exists()
    if lease.damage() or not has_its_python:
        return None
    return lease


def _publish(resolution: Resolution, home: Path, job: Job) -> Lease:
    """Build a new generation, and make it the current one."""
    _remove_unused_generations(home)
    generation = home / uuid.uuid4().hex[:8]
    generation.mkdir(parents=True)
    try:
        environment = build_environment(resolution, generation, job)
        seal = _survey(environment.prefix)
        (generation / "seal").write_bytes(marshal.dumps(seal))
        link = generation / "link"
        link.symlink_to(generation.name)
        link.replace(home / "current")
    except BaseException:
        remove(generation)
        raise
    return Lease(environment, seal)


def _remove_unused_generations(home: Path) -> None:
    for generation in home.glob("*"):
        if generation.is_symlink() or not generation.is_dir():
            continue
        with try_lock(generation / "use.lock") as is_unused:
            if is_unused:
                remove(generation)


def _survey(prefix: Path) -> Seal:
    """Return the present state of an environment's files, apart from bytecode."""
    seal = {}
    folders = [str(prefix)]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    seal[entry.path] = (status.st_ino, status.st_size, status.st_mtime_ns)
                elif entry.name != "__pycache__":
                    folders.append(entry.path)
    seal.pop(f"{prefix}/.lock", None)  # uv's own, and no part of any package
    return seal


def _is_same_inode(path: str, now: Seal, before: Seal) -> bool:
    if path not in now or path not in before:
        return False
    inode, _size, _time = now[path]
    old_inode, _size, _time = before[path]
    return inode == old_inode
