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

from matrix_bisect.support.files import cache_folder, lock, make_own_folder, remove, try_lock
from matrix_bisect.support.serial import digest

from .environment import Environment, build_environment
from matrix_bisect.envs.resolving.resolver import Resolution
from matrix_bisect.envs.uv import Job

_LAYOUT = 1
Seal = dict[str, tuple[int, int, int]]


def _survey(prefix: Path) -> Seal:
    found, todo = {}, [str(prefix)]
    while todo:
        with contextlib.suppress(OSError), os.scandir(todo.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    status = entry.stat(follow_symlinks=False)
                    found[entry.path] = (status.st_ino, status.st_size, status.st_mtime_ns)
                elif entry.name != "__pycache__":
                    todo.append(entry.path)
    found.pop(f"{prefix}/.lock", None)
    return found


@dataclass(frozen=True)
class Damage:
    paths: list[str]
    shared: bool  # written in place, so every environment with a hard link to the file has changed too


@dataclass(frozen=True)
class Lease:
    environment: Environment
    seal: Seal

    def damage(self) -> Damage | None:
        """What changed since it was built. If anything did, it is not handed out again."""
        prefix = self.environment.prefix
        now = _survey(prefix)
        if now == self.seal:
            return None
        changed = sorted(path for path in now.keys() | self.seal.keys() if now.get(path) != self.seal.get(path))
        shared = any(now[path][0] == self.seal[path][0] for path in changed if path in now and path in self.seal)
        current = Path(self.environment.folder).with_name("current")
        with contextlib.suppress(OSError):
            if os.readlink(current) == Path(self.environment.folder).name:
                current.unlink()
        return Damage([os.path.relpath(path, prefix) for path in changed], shared)


def _published(home: Path) -> Lease | None:
    try:
        folder = home / os.readlink(home / "current")
        lease = Lease(Environment.load(folder), marshal.loads((folder / "seal").read_bytes()))
    except (OSError, ValueError, EOFError, TypeError):
        return None
    return None if lease.damage() or not (lease.environment.prefix / "bin/python").exists() else lease


def _publish(resolution: Resolution, home: Path, job: Job) -> Lease:
    for stale in home.glob("*/"):
        with (
            try_lock(stale / "use.lock")
            if stale.is_dir() and not stale.is_symlink()
            else contextlib.nullcontext() as free
        ):
            if free:
                remove(stale)
    folder = home / uuid.uuid4().hex[:8]
    folder.mkdir(parents=True)
    try:
        environment = build_environment(resolution, folder, job)
        seal = _survey(environment.prefix)
        (folder / "seal").write_bytes(marshal.dumps(seal))
        (folder / "link").symlink_to(folder.name)
        (folder / "link").replace(home / "current")
    except BaseException:
        remove(folder)
        raise
    return Lease(environment, seal)


def build_lock(key: str) -> Path:
    return cache_folder() / "locks" / f"{key}.lock"


@contextlib.contextmanager
def use_environment(resolution: Resolution, job: Job) -> Iterator[Lease]:
    """Builds it unless it exists. While it is in use, `bisect gc` leaves it alone."""
    # Which package is under test decides who wins where wheels collide.
    key = digest(_LAYOUT, resolution.key, sorted(resolution.pins.keys() & set(resolution.wanted.subjects)))
    home = make_own_folder(cache_folder() / "envs") / key
    with contextlib.ExitStack() as stack:
        with lock(build_lock(key), check=job.control.check):
            lease = _published(home) or _publish(resolution, home, job)
            stack.enter_context(lock(Path(lease.environment.folder, "use.lock"), shared=True))
            os.utime(home)
        yield lease
