"""
Installs pins, downloading and unpacking each of them once.

From an index that sends no caching headers, uv would fetch a wheel again for every environment, and no two
would share its files. So what has been fetched before is installed offline.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from matrix_bisect.envs.errors import SetupFailed
from matrix_bisect.envs.jobs import Job, scratch
from matrix_bisect.envs.resolving.pylock import Pin, write_lock
from matrix_bisect.envs.uv import Uv
from matrix_bisect.support.files import cache_folder, lock

from .pythons import Python

_MOST_LOCKS = 50  # each is an open file


@dataclass(frozen=True)
class Installer:
    """Has uv create one environment and install into it."""

    uv: Uv
    prefix: Path
    copy: bool = False  # copy files from uv's cache, where they would be hard links

    def create_environment(self, python: Python) -> Path:
        """Create the empty environment, and return its site-packages."""
        self.uv.with_default_tools().run("venv", "--quiet", "--no-project", "--python", python.base, self.prefix)
        return next(self.prefix.glob("lib/*/site-packages"))

    def install(self, pins: Sequence[Pin], *options: str) -> None:
        """Install exactly these pins."""
        if not self.uv.build_tools:
            self._fetch_and_install(self.uv, pins, options)
            return
        # Each set of build tools has its own cache. Wheels stay in the shared one, so that they are fetched once.
        wheels = [pin for pin in pins if not pin.is_built]
        sources = [pin for pin in pins if pin.is_built]
        self._fetch_and_install(self.uv.with_default_tools(), wheels, options)
        self._fetch_and_install(self.uv, sources, options)

    def reinstall(self, pin: Pin) -> None:
        """Install a pin again, so that its files replace any others."""
        self.install([pin], f"--reinstall-package={pin.name}")

    def forget(self, packages: Sequence[str]) -> None:
        """Remove these packages from uv's caches, so that they are fetched and unpacked anew."""
        self.uv.with_default_tools().run("cache", "clean", "--quiet", *packages)
        if self.uv.build_tools:
            self.uv.run("cache", "clean", "--quiet", *packages)

    def _fetch_and_install(self, uv: Uv, pins: Sequence[Pin], options: Sequence[str]) -> None:
        remote = [pin for pin in pins if _is_remote_wheel(pin)]
        (cache_folder() / "fetched").mkdir(exist_ok=True)
        with _right_to_fetch(remote, uv.job):
            fetched = [pin for pin in remote if _fetched_mark(pin).exists()]
            if fetched and self._try_offline(uv, fetched, options):
                pins = [pin for pin in pins if pin not in fetched]
            if pins:
                # uv does not notice most changes to a folder, and would reuse the wheel that it built before.
                refresh = [f"--refresh-package={pin.name}" for pin in pins if "directory" in pin.entry]
                self._pip_install(uv, pins, [*options, *refresh])
            for pin in remote:
                _fetched_mark(pin).touch()

    def _try_offline(self, uv: Uv, pins: Sequence[Pin], options: Sequence[str]) -> bool:
        """Install from uv's cache alone, and return whether that worked. The cache may have been cleaned since."""
        try:
            self._pip_install(replace(uv, job=uv.job.without_log()), pins, [*options, "--offline"])
        except SetupFailed:
            return False
        return True

    def _pip_install(self, uv: Uv, pins: Sequence[Pin], options: Sequence[str]) -> None:
        if self.copy:
            options = ["--link-mode=copy", *options]
        with scratch() as folder:
            uv.run("pip", "install", "--quiet", "--python", self.prefix, "-r", write_lock(pins, folder), *options)


@contextlib.contextmanager
def _right_to_fetch(pins: Sequence[Pin], job: Job) -> Iterator[None]:
    """Wait until no other probe is fetching the largest of these, and keep others from fetching them meanwhile."""
    missing = [pin for pin in pins if not _fetched_mark(pin).exists()]
    largest = sorted(missing, key=_size)[-_MOST_LOCKS:]
    marks = sorted(_fetched_mark(pin) for pin in largest)  # all probes lock in one order, so none waits for ever
    with contextlib.ExitStack() as locks:
        for mark in marks:
            locks.enter_context(lock(mark.with_suffix(".lock"), check=job.control.check))
        yield


def _fetched_mark(pin: Pin) -> Path:
    """Return the file that exists once this pin has been fetched."""
    return cache_folder() / "fetched" / pin.identity


def _is_remote_wheel(pin: Pin) -> bool:
    return any("://" in wheel.get("url", "") for wheel in pin.wheels)


def _size(pin: Pin) -> int:
    return max((wheel.get("size", 0) for wheel in pin.wheels), default=0)
