"""The cache of wheels. Each remembers the shortcuts that went into it, and goes only to a probe that allows them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.envs.venv.cache import build_lock
from matrix_bisect.model.probe import Shortcut
from matrix_bisect.support.files import cache_folder, lock, make_own_folder, remove
from matrix_bisect.support.serial import digest

from .memory import BuildMemory

IN_PLACE = "in-place"  # a file beside a cached wheel: a command built something that is not in the wheel
_SHORTCUTS = "shortcuts"  # another, which lists them

# Leaves a wheel in a folder, and returns the shortcuts that it took. It is also given any wheel that is cached already.
Make = Callable[[Path, Path | None], Iterable[Shortcut]]


@dataclass(frozen=True)
class StoredWheels:
    """The cache, as one probe may use it."""

    built: BuildMemory
    avoid: Collection[Shortcut]
    job: Job

    def get(self, key: str, make: Make) -> tuple[Path | None, tuple[Shortcut, ...]]:
        """Return the wheel with this key and its shortcuts. It is made unless it is cached. There may be none."""
        while True:
            entry = make_own_folder(cache_folder() / "wheels") / key
            with lock(build_lock(key), check=self.job.control.check):
                shortcuts = self._shortcuts_of(entry)
                if not any(shortcut in self.avoid for shortcut in shortcuts):
                    return self._use(entry, shortcuts, make)
            key = digest(key, self.built.token)  # another probe may be using that wheel, so it stays

    def _shortcuts_of(self, entry: Path) -> list[Shortcut]:
        if not _wheel_in(entry):
            return []
        shortcuts = []
        if (entry / _SHORTCUTS).exists():
            shortcuts = cast(list[Shortcut], (entry / _SHORTCUTS).read_text().split())
        if entry.name not in self.built.keys:
            shortcuts.append("stored-wheel")
        return shortcuts

    def _use(self, entry: Path, shortcuts: list[Shortcut], make: Make) -> tuple[Path | None, tuple[Shortcut, ...]]:
        cached = _wheel_in(entry)
        # What a command built in place is not in the wheel, so it must run again in this checkout.
        if not cached or (entry / IN_PLACE).exists():
            with scratch() as folder:
                out = folder / "wheel"
                out.mkdir()
                shortcuts = [*shortcuts, *make(out, cached)]
                if _wheel_in(out):
                    (out / _SHORTCUTS).write_text("\n".join(dict.fromkeys(shortcuts)))
                    remove(entry)
                    out.replace(entry)
        wheel = _wheel_in(entry)
        if wheel:
            os.utime(entry)  # its time now says when it was last used
            if not cached:
                self.built.keys.add(entry.name)
        return wheel, tuple(dict.fromkeys(shortcuts))


def _wheel_in(folder: Path) -> Path | None:
    return next(folder.glob("*.whl"), None)
